//! From a request to offers and refusals. Quoting changes nothing that lasts.

pub mod lanes;
pub(crate) mod offering;
pub mod quote;
pub(crate) mod routing;
pub(crate) mod vetting;
