use std::path::PathBuf;

use anyhow::Result;
use bourse_console::{Certificate, Config};
use bourse_mesh::{AdminKey, Error};
use bourse_protocol::Role;
use futures::FutureExt;

use crate::host::home;
use crate::options::{Membership, resolve};
use crate::signals;

/// Serve the web console, its JSON API and the cluster's metrics
///
/// It makes its passwords at its first start, and logs which files they are in.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    membership: Membership,
    /// Where browsers reach it: by HTTP on loopback, and by HTTPS on any other address
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8081")]
    http: String,
    /// A certificate chain in PEM [default: self-signed]
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let ending = signals::ending()?;
        let config = Config {
            mesh: self.membership.config(Role::Console).await?,
            http: resolve(&self.http).await?,
            certificate: self.tls_cert.zip(self.tls_key).map(|(chain, key)| Certificate { chain, key }),
            admin_key: match AdminKey::load(&home()?) {
                Err(Error::NoCredential { .. }) => None,
                loaded => Some(loaded?),
            },
        };
        bourse_console::run(config, ending.map(drop)).await
    }
}
