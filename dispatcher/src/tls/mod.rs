//! The certificates that a dispatcher presents.

mod certificate;
mod folders;

use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;
use parking_lot::RwLock;
use rustls::ServerConfig;
use rustls::crypto::ring;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

pub(crate) use self::certificate::Certificate;
pub use self::folders::CertificateFolders;

const CHALLENGE_PATH: &str = "/.well-known/acme-challenge/";

/// Certificates by name, from files and from ACME, and the answers to ACME's challenges.
#[derive(Debug, Default)]
pub struct Certificates {
    files: RwLock<Files>,
    issued: RwLock<HashMap<String, Arc<CertifiedKey>>>,
    challenges: RwLock<HashMap<String, String>>,
}

#[derive(Debug, Default)]
struct Files {
    by_name: HashMap<String, Arc<CertifiedKey>>,
    /// For a client that names no host.
    first: Option<Arc<CertifiedKey>>,
}

impl Certificates {
    pub(crate) fn server_config(self: &Arc<Self>) -> Result<Arc<ServerConfig>> {
        #[expect(deprecated, reason = "the provider with post-quantum key exchange adds minutes of C to every build")]
        let mut config = ServerConfig::builder_with_provider(Arc::new(ring::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(self.clone());
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        config.ticketer = ring::Ticketer::new()?;
        Ok(Arc::new(config))
    }

    /// Where several have a name, the one that lasts longest wins, and then the one with the fullest chain.
    fn set_files(&self, mut certificates: Vec<&Certificate>) {
        let first = certificates.first().map(|certificate| certificate.key.clone());
        certificates.sort_by_key(|certificate| (certificate.expires, certificate.key.cert.len()));
        let by_name = certificates.iter().flat_map(|it| it.names.iter().map(|name| (name.clone(), it.key.clone())));
        *self.files.write() = Files { by_name: by_name.collect(), first };
    }

    pub(crate) fn file_for(&self, host: &str) -> Option<Arc<CertifiedKey>> {
        let files = self.files.read();
        files.by_name.get(host).or_else(|| files.by_name.get(&format!("*.{}", host.split_once('.')?.1))).cloned()
    }

    pub(crate) fn set_issued(&self, host: &str, certificate: &Certificate) {
        self.issued.write().insert(host.to_owned(), certificate.key.clone());
    }

    pub(crate) fn set_challenge(&self, token: String, answer: String) {
        self.challenges.write().insert(token, answer);
    }

    pub(crate) fn remove_challenge(&self, token: &str) {
        self.challenges.write().remove(token);
    }

    pub(crate) fn challenge_at(&self, path: &str) -> Option<String> {
        let token = path.strip_prefix(CHALLENGE_PATH)?;
        self.challenges.read().get(token).cloned()
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        match hello.server_name().map(|host| host.trim_end_matches('.')) {
            Some(host) => self.file_for(host).or_else(|| self.issued.read().get(host).cloned()),
            None => self.files.read().first.clone(),
        }
    }
}
