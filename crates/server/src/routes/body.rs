//! Bodies that are read into memory, within their caller's share of it.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::JsonRejection;
use axum::extract::{FromRequest, Request};
use axum::http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use serde::de::DeserializeOwned;

use super::App;
use crate::error::Error;
use crate::turns;

/// What a body that does not state its length counts as.
const UNSTATED_BYTES: u64 = 16 << 20;
/// Three bytes of JSON can become hundreds in memory, so its size alone bounds too little.
const MOST_VALUES: usize = 10_000_000;
const VALUES_OF_AN_OBJECT: usize = 8;

/// JSON. It fails with a [`Problem`](feira_api::wire::Problem).
pub struct Body<T>(pub T);

/// Bytes.
pub struct Whole(pub Bytes);

impl FromRequest<Arc<App>> for Whole {
    type Rejection = Error;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Error> {
        let stated = request
            .headers()
            .get(CONTENT_LENGTH)
            .and_then(|length| length.to_str().ok()?.parse().ok());
        let is_chunked = request.headers().contains_key(TRANSFER_ENCODING);
        turns::make_room(if is_chunked {
            UNSTATED_BYTES
        } else {
            stated.unwrap_or(0)
        })
        .await;
        Ok(Self(
            Bytes::from_request(request, app)
                .await
                .map_err(JsonRejection::from)?,
        ))
    }
}

impl<T: DeserializeOwned> FromRequest<Arc<App>> for Body<T> {
    type Rejection = Error;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Error> {
        let Whole(json) = Whole::from_request(request, app).await?;
        if json.len() > MOST_VALUES / VALUES_OF_AN_OBJECT && values(&json) > MOST_VALUES {
            return Err(Error::TooLarge(format!(
                "a request may have at most {MOST_VALUES} values, where an object or list counts as {VALUES_OF_AN_OBJECT}"
            )));
        }
        Ok(Self(Json::from_bytes(&json)?.0))
    }
}

fn values(json: &[u8]) -> usize {
    let (mut count, mut in_text, mut bytes) = (0, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_text = !in_text,
            b'\\' => _ = bytes.next(),
            b',' if !in_text => count += 1,
            // A struct may be written as a list, too.
            b'{' | b'[' if !in_text => count += VALUES_OF_AN_OBJECT,
            _ => {}
        }
    }
    count
}
