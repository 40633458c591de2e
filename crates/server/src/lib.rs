//! The broker's store and routes.
//!
//! Internal to Feira: nothing here is a stable interface.

use std::net::SocketAddr;
use std::path::PathBuf;

use feira_core::limits::Limits;

pub struct Options {
    pub dir: PathBuf,
    pub listen: SocketAddr,
    pub url: Option<String>,
    pub certificate: Option<CertificateFiles>,
    pub limits: Limits,
}
pub struct CertificateFiles {
    pub chain: PathBuf,
    pub key: PathBuf,
}
pub struct Ready {
    pub address: SocketAddr,
    pub url: String,
    pub local_url: String,
    pub admin_token: String,
}
pub fn serve(_options: Options, _ready: impl FnOnce(&Ready) -> anyhow::Result<()>) -> anyhow::Result<()> {
    anyhow::bail!("the server is being written")
}
