//! What a grid's operator decides: how prices come about, and what users are granted.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::sites::placement::Placement;
use crate::{Credits, Span};

/// The rules of one grid.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rules {
    pub market: Market,
    /// Granted to each new user.
    pub welcome: Credits,
    /// Granted to every user once in each such period.
    pub allowance: Option<(Credits, Span)>,
    pub placement: Placement,
}

/// How the sites' prices become a job's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Market {
    /// A job pays its site's price.
    #[default]
    Posted,
    /// The lowest bid that meets the deadline wins, and is paid the second lowest.
    Tender,
    /// Jobs without a promise wait in the order of their bids, and pay the highest losing one.
    Auction,
}
