//! The commands that show machines: their readings, links, pools and signatures.

pub mod pools;
pub mod readings;
pub mod signature;

use feira_api::{Client, Error};
use serde::de::DeserializeOwned;

/// Every row of a route that takes `skip`. The path has its `?`.
fn all_pages<T: DeserializeOwned>(client: &Client, path: &str) -> Result<Vec<T>, Error> {
    let mut rows = Vec::new();
    loop {
        match client.get::<Vec<T>>(&format!("{path}&skip={}", rows.len()))? {
            page if page.is_empty() => return Ok(rows),
            page => rows.extend(page),
        }
    }
}
