//! What the past says of the future: histories, forecasts of run times and waits, and machines'
//! signatures.

pub mod forecast;
pub mod history;
pub mod signature;
