//! A site's side of Feira: drivers, the runner, the sandbox and staging.
//!
//! Internal to Feira: nothing here is a stable interface.

pub mod drivers;
