//! From a request to offers and refusals. Quoting changes nothing that lasts.

mod eligibility;
pub mod lanes;
pub(crate) mod offering;
pub mod prospects;
pub mod quote;
pub(crate) mod routing;
pub(crate) mod vetting;
