use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use bourse_dispatcher::{AcmeConfig, BalancerLimits, Config, Limits, ProxyConfig};
use bourse_protocol::{Mib, Role};
use futures::FutureExt;
use ipnet::IpNet;

use crate::options::{Membership, duration, resolve, resolve_if_given};
use crate::signals;

const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";

/// Route clients' requests to the cluster's applications
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("certificate_source").multiple(true).requires("https"))]
pub struct Args {
    #[command(flatten)]
    membership: Membership,
    /// Where clients reach it; 0.0.0.0:80 faces the public
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    http: String,
    /// Threads that carry traffic [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// A proxy in front of this one, whose forwarded headers are believed; an address or a network; may be repeated
    #[arg(long, value_name = "NETWORK", value_delimiter = ',', value_parser = network)]
    trusted_proxy: Vec<IpNet>,
    /// Append a line of JSON for each request; - is standard output
    #[arg(long, value_name = "FILE")]
    access_log: Option<PathBuf>,
    /// Where Prometheus can read its metrics
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,

    /// Where clients reach it by TLS
    #[arg(long, value_name = "ADDR", requires = "certificate_source", help_heading = "TLS")]
    https: Option<String>,
    /// A folder of PEM certificates and keys, read again when they change; may be repeated
    #[arg(long, value_name = "DIR", group = "certificate_source", help_heading = "TLS")]
    certificates: Vec<PathBuf>,
    /// Obtain certificates from this ACME directory, accepting its terms [without a URL: Let's Encrypt]
    #[arg(long, value_name = "URL", num_args = 0..=1, default_missing_value = LETS_ENCRYPT)]
    #[arg(group = "certificate_source", help_heading = "TLS")]
    acme: Option<String>,
    /// Where the certificate authority can reach you
    #[arg(long, value_name = "EMAIL", requires = "acme", help_heading = "TLS")]
    acme_email: Option<String>,
    /// The root certificate of a private authority's directory
    #[arg(long, value_name = "FILE", requires = "acme", help_heading = "TLS")]
    acme_root: Option<PathBuf>,
    /// Answer plain requests with a redirect to HTTPS
    #[arg(long, requires = "https", help_heading = "TLS")]
    redirect_to_https: bool,

    /// Open connections from clients [default: 100000]
    #[arg(long, value_name = "N", help_heading = "Limits")]
    max_connections: Option<NonZeroUsize>,
    /// Memory for open requests and replies; past it, the connections that hold most are closed [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = memory_limit, help_heading = "Limits")]
    max_memory: Option<usize>,
    /// How long an instance may take to begin its reply [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = time_limit, help_heading = "Limits")]
    reply_timeout: Option<Duration>,
    /// How long after its last request a sticky session is over [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = time_limit, help_heading = "Limits")]
    session_timeout: Option<Duration>,
    /// How long open requests get to end after SIGTERM [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = time_limit, help_heading = "Limits")]
    drain_timeout: Option<Duration>,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let ending = signals::ending()?;
        let proxy = ProxyConfig {
            https: resolve_if_given(self.https).await?,
            metrics: resolve_if_given(self.metrics).await?,
            threads: self.threads.map_or_else(std::thread::available_parallelism, Ok)?,
            redirect_to_https: self.redirect_to_https,
            trusted_proxies: self.trusted_proxy,
            access_log: self.access_log,
            ..ProxyConfig::new(resolve(&self.http).await?)
        };
        let defaults = Limits::default();
        let limits = Limits {
            connections: self.max_connections.map_or(defaults.connections, NonZeroUsize::get),
            memory: self.max_memory.unwrap_or(defaults.memory),
            reply: self.reply_timeout.unwrap_or(defaults.reply),
            balancer: BalancerLimits {
                session: self.session_timeout.unwrap_or(defaults.balancer.session),
                ..defaults.balancer
            },
            drain: self.drain_timeout.unwrap_or(defaults.drain),
            ..defaults
        };
        let acme = self.acme.map(|directory| AcmeConfig { directory, email: self.acme_email, root: self.acme_root });
        let mesh = self.membership.config(Role::Dispatcher).await?;
        let config = Config { mesh, proxy, limits, certificate_folders: self.certificates, acme };
        bourse_dispatcher::run(config, ending.map(drop)).await
    }
}

fn network(text: &str) -> Result<IpNet> {
    let text = text.trim();
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    network.map_err(|_| anyhow!("write an address or a network, such as 10.0.0.0/8"))
}

fn memory_limit(text: &str) -> Result<usize> {
    const LEAST: Mib = Mib(16);
    let memory: Mib = text.parse()?;
    ensure!(memory >= LEAST, "it must be at least {LEAST}");
    Ok(memory.bytes().try_into()?)
}

fn time_limit(text: &str) -> Result<Duration> {
    let limit = duration(text)?;
    ensure!(!limit.is_zero(), "it must be above zero");
    Ok(limit)
}
