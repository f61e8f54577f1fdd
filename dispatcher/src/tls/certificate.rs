//! Reads certificates and keys from PEM.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SigningKey};
use x509_parser::extensions::GeneralName;

pub struct Certificate {
    pub key: Arc<CertifiedKey>,
    pub names: Vec<String>,
    pub begins: Timestamp,
    pub expires: Timestamp,
}

/// What one PEM text holds.
pub struct Pem {
    pub chain: Vec<CertificateDer<'static>>,
    pub keys: Vec<Arc<dyn SigningKey>>,
}

impl Pem {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        // This sees through byte-order marks, UTF-16, indentation and any kind of line end.
        let text: String = bytes.iter().filter(|byte| matches!(byte, 1..128)).map(|&byte| char::from(byte)).collect();
        let text: String = text.split(['\r', '\n']).flat_map(|line| [line.trim(), "\n"]).collect();
        ensure!(!text.contains("ENCRYPTED PRIVATE") && !text.contains("4,ENCRYPTED"), "its key has a passphrase");
        let chain = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>()?;
        let keys = PrivateKeyDer::pem_slice_iter(text.as_bytes()).map(|key| Ok(any_supported_type(&key?)?));
        Ok(Self { chain, keys: keys.collect::<Result<_>>()? })
    }
}

impl Certificate {
    /// `None` if the chain names no host, as an authority's own does not.
    pub fn pair(chain: &[CertificateDer<'static>], keys: &[Arc<dyn SigningKey>]) -> Result<Option<Self>> {
        let Some(leaf) = chain.first() else { return Ok(None) };
        let (_, leaf) = x509_parser::parse_x509_certificate(leaf)?;
        let names: Vec<_> = (leaf.subject_alternative_name()?.iter().flat_map(|names| &names.value.general_names))
            .filter_map(|name| if let GeneralName::DNSName(name) = name { Some(name.to_lowercase()) } else { None })
            .collect();
        if names.is_empty() {
            return Ok(None);
        }
        let key = keys.iter().find(|key| key.public_key().is_some_and(|public| *public == *leaf.public_key().raw));
        Ok(Some(Self {
            key: Arc::new(CertifiedKey::new(chain.to_vec(), key.context("no private key matches it")?.clone())),
            names,
            begins: Timestamp::from_second(leaf.validity().not_before.timestamp())?,
            expires: Timestamp::from_second(leaf.validity().not_after.timestamp())?,
        }))
    }

    /// Reads a chain and its key from one text.
    pub fn parse(text: &str) -> Result<Self> {
        let pem = Pem::parse(text.as_bytes())?;
        Self::pair(&pem.chain, &pem.keys)?.context("it names no host")
    }

    /// Two thirds into its life, which leaves time to repair whatever makes a renewal fail.
    pub fn renew_at(&self) -> Timestamp {
        self.expires - self.expires.duration_since(self.begins) / 3
    }
}
