//! Bodies that are read into memory, within their caller's share of it.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::JsonRejection;
use axum::extract::{FromRequest, Request};
use axum::http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use feira_api::fields;
use serde::de::DeserializeOwned;

use crate::error::Error;
use crate::operations::App;
use crate::turns;

/// What a body that does not state its length counts as.
const UNSTATED_BYTES: u64 = 16 << 20;
/// Three bytes of JSON can become hundreds in memory, so its size alone bounds too little.
const MOST_VALUES: usize = 10_000_000;
const VALUES_OF_AN_OBJECT: usize = 8;

/// A user's JSON, which must be understood whole. It fails with a
/// [`Problem`](feira_api::wire::Problem).
pub struct Body<T>(pub T);

/// JSON in which unknown fields are passed over, since an agent may be of a later release and tell
/// more.
pub struct OpenBody<T>(pub T);

/// A body as it was sent.
pub struct Whole(pub Bytes);

impl FromRequest<Arc<App>> for Whole {
    type Rejection = Error;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Error> {
        let stated = request
            .headers()
            .get(CONTENT_LENGTH)
            .and_then(|length| length.to_str().ok()?.parse().ok());
        let is_chunked = request.headers().contains_key(TRANSFER_ENCODING);
        turns::reserve_memory(if is_chunked {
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
        let (body, unknown) = read(request, app).await?;
        match unknown {
            Some(field) => Err(Error::not_understood(format!(
                "unknown field `{field:.200}`"
            ))),
            None => Ok(Self(body)),
        }
    }
}

impl<T: DeserializeOwned> FromRequest<Arc<App>> for OpenBody<T> {
    type Rejection = Error;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Error> {
        Ok(Self(Json::from_bytes(&bounded(request, app).await?)?.0))
    }
}

/// Returns the body, and the path of the first field in it that is unknown.
async fn read<T: DeserializeOwned>(
    request: Request,
    app: &Arc<App>,
) -> Result<(T, Option<String>), Error> {
    let (json, mut unknown) = (bounded(request, app).await?, None);
    let mut reader = serde_json::Deserializer::from_slice(&json);
    let mut note = |path: serde_ignored::Path<'_>| {
        _ = unknown.get_or_insert_with(|| fields::names(&path).join("."))
    };
    let body =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&mut reader, &mut note))?;

    reader
        .end()
        .map_err(|error| Error::Invalid(format!("the request is not JSON: {error}")))?;
    Ok((body, unknown))
}

async fn bounded(request: Request, app: &Arc<App>) -> Result<Bytes, Error> {
    let Whole(json) = Whole::from_request(request, app).await?;
    if json.len() > MOST_VALUES / VALUES_OF_AN_OBJECT && values(&json) > MOST_VALUES {
        return Err(Error::TooLarge(format!(
            "a request may have at most {MOST_VALUES} values, where an object or list counts as {VALUES_OF_AN_OBJECT}"
        )));
    }
    Ok(json)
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
