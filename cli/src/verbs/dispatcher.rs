use std::num::NonZeroUsize;

use anyhow::Result;
use bourse_dispatcher::{Config, Limits, ProxyConfig};
use bourse_protocol::Role;
use futures::FutureExt;

use crate::options::{Membership, resolve};
use crate::signals;

/// Route clients' requests to the cluster's applications
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    membership: Membership,
    /// Where clients reach it; 0.0.0.0:80 faces the public
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    http: String,
    /// Threads that carry traffic [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let ending = signals::ending()?;
        let proxy = ProxyConfig {
            threads: self.threads.map_or_else(std::thread::available_parallelism, Ok)?,
            ..ProxyConfig::new(resolve(&self.http).await?)
        };
        let mesh = self.membership.config(Role::Dispatcher).await?;
        bourse_dispatcher::run(Config { mesh, proxy, limits: Limits::default() }, ending.map(drop)).await
    }
}
