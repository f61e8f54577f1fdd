//! Plain HTTP on loopback, and TLS anywhere else.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use sha2::{Digest, Sha256};
use tokio_rustls::TlsAcceptor;
use tracing::info;

/// PEM files.
pub struct Certificate {
    pub chain: PathBuf,
    pub key: PathBuf,
}

pub fn acceptor(given: Option<Certificate>, host: IpAddr, data_dir: &Path) -> Result<Option<TlsAcceptor>> {
    let certificate = match given {
        Some(given) => given,
        None if host.is_loopback() => return Ok(None),
        None => self_signed(host, data_dir)?,
    };
    let unreadable = |path: &Path, what| format!("{} does not hold {what} in PEM", path.display());
    let chain: Vec<_> = CertificateDer::pem_file_iter(&certificate.chain)
        .and_then(Iterator::collect)
        .with_context(|| unreadable(&certificate.chain, "a certificate"))?;
    ensure!(!chain.is_empty(), unreadable(&certificate.chain, "a certificate"));
    let key = PrivateKeyDer::from_pem_file(&certificate.key).with_context(|| unreadable(&certificate.key, "a key"))?;
    info!("its certificate has the SHA-256 fingerprint {}", data_encoding::HEXUPPER.encode(&Sha256::digest(&chain[0])));

    #[expect(deprecated, reason = "ring has no post-quantum key exchange; the dispatcher makes the same choice")]
    let config = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = config.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key);
    Ok(Some(Arc::new(config.context("the certificate and its key cannot be used together")?).into()))
}

fn self_signed(host: IpAddr, data_dir: &Path) -> Result<Certificate> {
    let path = data_dir.join("tls.pem");
    if !path.exists() {
        let made = rcgen::generate_simple_self_signed([host.to_string(), "localhost".to_owned()])?;
        bourse_mesh::create_private_file(&path, (made.cert.pem() + &made.signing_key.serialize_pem()).as_bytes())?;
    }
    info!("the console signs its own certificate; --tls-cert and --tls-key give it one that browsers trust");
    Ok(Certificate { chain: path.clone(), key: path })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_goes_without_tls_and_the_certificate_is_kept() -> Result<()> {
        let dir = tempfile::tempdir()?;
        assert!(acceptor(None, "127.0.0.1".parse()?, dir.path())?.is_none());
        assert!(acceptor(None, "0.0.0.0".parse()?, dir.path())?.is_some());
        let first = std::fs::read(dir.path().join("tls.pem"))?;
        assert!(acceptor(None, "192.0.2.1".parse()?, dir.path())?.is_some());
        assert_eq!(std::fs::read(dir.path().join("tls.pem"))?, first);
        Ok(())
    }
}
