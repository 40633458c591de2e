//! Charts as SVG, and reports as one HTML file that loads nothing. All text is escaped.
//!
//! Internal to Feira: nothing here is a stable interface.

mod axis;
mod frame;
mod gantt;
mod graph;
mod heat;
mod page;
mod plots;

pub use axis::{Axis, Unit, brief_duration, grouped};
pub use frame::Chart;
pub use gantt::{Booking, gantt};
pub use graph::{Node, graph};
pub use heat::HeatMap;
pub use page::{Block, Page, Table};
pub use plots::{Series, bars, density, lines};
