//! Blocking calls to a broker.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Write};
use std::net::IpAddr;
use std::time::Duration;

use reqwest::blocking::{Body, RequestBuilder, Response};
use reqwest::{Method, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::token::Token;
use crate::wire::{
    INSTANCE_HEADER, LONGEST_SILENCE, LONGEST_WAIT, Problem, TIME_ZONE_HEADER, VERSION,
};

/// Time for a transfer of the largest files over a slow link.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// A connection to one broker, as one user or site. Clones share it.
///
/// A `path` is what follows `/api/v1`, with its query: `/jobs?all=true`.
#[derive(Clone)]
pub struct Client {
    http: reqwest::blocking::Client,
    url: String,
    token: String,
    /// Sent with every call.
    headers: BTreeMap<&'static str, String>,
}

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The address or the token is unusable, so nothing was sent.
    #[error("{0}")]
    Setup(String),
    /// No answer came. The broker may or may not have acted.
    #[error("cannot reach the broker at {url}: {cause}")]
    #[non_exhaustive]
    Unreachable { url: String, cause: String },
    /// The broker answered with an error. `kind` is its `error` field.
    #[error("{message}")]
    #[non_exhaustive]
    Rejected {
        status: u16,
        kind: String,
        message: String,
    },
    /// The answer was not the JSON that was asked for.
    #[error("cannot read the answer of {url}: {cause}")]
    #[non_exhaustive]
    Unreadable { url: String, cause: String },
}

impl Error {
    /// Whether the same call may succeed later. A proxy answers 408 when it has waited too long,
    /// and 429 when it is busy.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Unreachable { .. }
                | Self::Rejected {
                    status: 408 | 429 | 500..,
                    ..
                }
        )
    }
}

impl Client {
    /// Refuses plain HTTP off loopback, where the token would travel in the clear.
    pub fn new(url: &str, token: &str) -> Result<Self, Error> {
        Self::through(None, url, token)
    }

    /// Internal to Feira. With a socket, every connection goes there.
    #[doc(hidden)]
    pub fn through(
        socket: Option<&std::path::Path>,
        url: &str,
        token: &str,
    ) -> Result<Self, Error> {
        let token: Token = token
            .parse()
            .map_err(|error| Error::Setup(format!("{error}")))?;
        let address = Url::parse(url)
            .ok()
            .filter(|address| matches!(address.scheme(), "http" | "https"));
        let address = address.ok_or_else(|| {
            Error::Setup(format!(
                "`{url}` is no broker's address; write it as https://HOST:PORT"
            ))
        })?;
        let host = address
            .host_str()
            .unwrap_or_default()
            .trim_matches(['[', ']']);
        let loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let plain = address.scheme() == "http";
        if plain && !loopback {
            return Err(Error::Setup(format!(
                "{url} is not on loopback, so it needs https://"
            )));
        }

        let mut builder = reqwest::blocking::Client::builder()
            .user_agent(format!("feira/{VERSION}"))
            .connect_timeout(Duration::from_secs(10))
            .timeout(Duration::from(LONGEST_WAIT) * 2)
            // A request must not set out on a connection that the broker is just closing.
            .pool_idle_timeout(Duration::from(LONGEST_SILENCE) - Duration::from_secs(5))
            .redirect(reqwest::redirect::Policy::none());
        if loopback {
            builder = builder.no_proxy();
        }
        if let Some(socket) = socket {
            builder = builder.unix_socket(socket.to_owned());
        }
        // Plain HTTP takes this way too, which saves reading the system's certificates at each
        // start.
        if plain || token.fingerprint.is_some() {
            let fingerprint = token.fingerprint.as_deref().unwrap_or_default();
            let tls =
                crate::tls::pinned(fingerprint).map_err(|error| Error::Setup(error.to_string()))?;
            builder = builder.tls_backend_preconfigured(tls);
        }
        let http = builder
            .build()
            .map_err(|error| Error::Setup(root_cause(&error)))?;
        Ok(Self {
            http,
            url: url.trim_end_matches('/').to_owned(),
            token: token.to_string(),
            headers: BTreeMap::new(),
        })
    }

    /// Has the broker write the times in its sentences in this zone (`Europe/Lisbon`) instead of
    /// UTC.
    #[must_use]
    pub fn with_time_zone(mut self, zone: &str) -> Self {
        self.headers.insert(TIME_ZONE_HEADER, zone.to_owned());
        self
    }

    /// Internal to Feira.
    #[doc(hidden)]
    #[must_use]
    pub fn with_instance(mut self, instance: &str) -> Self {
        self.headers.insert(INSTANCE_HEADER, instance.to_owned());
        self
    }

    /// The broker's address.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Reads a route's JSON.
    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.json(self.request(Method::GET, path))
    }

    /// Sends JSON to a route and reads its answer.
    pub fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, Error> {
        self.json(self.request(Method::POST, path).json(body))
    }

    /// Sends a file, which must be positioned at its start, and reads the answer.
    pub fn upload<T: DeserializeOwned>(&self, path: &str, file: File) -> Result<T, Error> {
        self.json(
            self.request(Method::POST, path)
                .timeout(TRANSFER_TIMEOUT)
                .body(file),
        )
    }

    /// Writes a route's bytes to `sink`.
    pub fn download(&self, path: &str, sink: &mut dyn Write) -> Result<(), Error> {
        let mut response = self.send(self.request(Method::GET, path).timeout(TRANSFER_TIMEOUT))?;
        response
            .copy_to(sink)
            .map(drop)
            .map_err(|error| self.unreachable(&error))
    }

    /// Internal to Feira. Sends a body of any length, and reads the answer.
    #[doc(hidden)]
    pub fn send_stream<T: DeserializeOwned>(
        &self,
        path: &str,
        body: impl Read + Send + 'static,
    ) -> Result<T, Error> {
        self.json(
            self.request(Method::POST, path)
                .timeout(TRANSFER_TIMEOUT)
                .body(Body::new(body)),
        )
    }

    /// Internal to Feira. Sends JSON, and gives the answer's bytes as they come.
    #[doc(hidden)]
    pub fn post_for_stream<B: Serialize>(
        &self,
        path: &str,
        body: &B,
    ) -> Result<impl Read + use<B>, Error> {
        self.send(
            self.request(Method::POST, path)
                .timeout(TRANSFER_TIMEOUT)
                .json(body),
        )
    }

    /// Internal to Feira. The error of an answer that broke off.
    #[doc(hidden)]
    pub fn cut(&self, cause: &dyn std::fmt::Display) -> Error {
        Error::Unreachable {
            url: self.url.clone(),
            cause: cause.to_string(),
        }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self
            .http
            .request(method, format!("{}/api/v1{path}", self.url))
            .bearer_auth(&self.token);
        self.headers.iter().fold(request, |request, (name, value)| {
            request.header(*name, value)
        })
    }

    fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Error> {
        let body = self
            .send(request)?
            .bytes()
            .map_err(|error| self.unreachable(&error))?;
        serde_json::from_slice(&body).map_err(|error| Error::Unreadable {
            url: self.url.clone(),
            cause: error.to_string(),
        })
    }

    fn send(&self, request: RequestBuilder) -> Result<Response, Error> {
        let response = request.send().map_err(|error| self.unreachable(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let problem = response.json().unwrap_or_else(|_| Problem {
            error: "unknown".into(),
            message: format!("{} answered {status}; is it a Feira broker?", self.url),
        });
        Err(Error::Rejected {
            status: status.as_u16(),
            kind: problem.error,
            message: problem.message,
        })
    }

    fn unreachable(&self, error: &reqwest::Error) -> Error {
        Error::Unreachable {
            url: self.url.clone(),
            cause: root_cause(error),
        }
    }
}

/// A text as the value of a query.
pub fn encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
