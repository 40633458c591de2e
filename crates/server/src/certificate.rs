//! The broker's TLS certificate: a given one, or one that it generates and that tokens pin.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

pub(crate) const GENERATED_FILE: &str = "certificate.pem";

/// A certificate chain and its key, in PEM.
pub struct CertificateFiles {
    pub chain: PathBuf,
    pub key: PathBuf,
}

pub(crate) struct Tls {
    config: Arc<ServerConfig>,
    /// The fingerprint of a generated certificate. Clients check a given one against their own
    /// authorities.
    pub fingerprint: Option<String>,
}

pub(crate) fn load(given: Option<&CertificateFiles>, dir: &Path) -> anyhow::Result<Tls> {
    let own = dir.join(GENERATED_FILE);
    if given.is_none() && !own.exists() {
        let made = rcgen::generate_simple_self_signed(["feira".to_owned()])?;
        feira_api::host::write_private(
            &own,
            (made.cert.pem() + &made.signing_key.serialize_pem()).as_bytes(),
        )?;
    }
    let (chain, key) = given.map_or((&own, &own), |files| (&files.chain, &files.key));
    let certificates =
        CertificateDer::pem_file_iter(chain).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = certificates
        .with_context(|| format!("cannot read a certificate from {}", chain.display()))?;
    let key = PrivateKeyDer::from_pem_file(key)
        .with_context(|| format!("cannot read a key from {}", key.display()))?;
    let fingerprint = certificates
        .first()
        .filter(|_| given.is_none())
        .map(|der| feira_api::token::fingerprint(der));
    let config = ServerConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ))
    .with_safe_default_protocol_versions()?
    .with_no_client_auth()
    .with_single_cert(certificates, key)
    .with_context(|| format!("cannot use the certificate in {}", chain.display()))?;
    Ok(Tls {
        config: Arc::new(config),
        fingerprint,
    })
}

impl Tls {
    pub fn acceptor(&self) -> RustlsAcceptor {
        RustlsAcceptor::new(RustlsConfig::from_config(self.config.clone()))
    }
}
