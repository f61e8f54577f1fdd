//! The data plane: a thread for each worker, with its own runtime, listeners and connections.

mod client;
mod failure;
mod forward;
mod head;
mod http1;
mod listener;
mod reply;
mod upload;
mod upstream;
mod worker;

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use ipnet::IpNet;
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::worker::Shared;
use crate::access_log::AccessLog;
use crate::metrics::Metrics;
use crate::{Certificates, Routes, health};

const LAST_WRITES: Duration = Duration::from_secs(10);

/// In each address, port 0 picks a free one.
pub struct ProxyConfig {
    pub http: SocketAddr,
    pub https: Option<SocketAddr>,
    pub metrics: Option<SocketAddr>,
    pub threads: NonZeroUsize,
    pub certificates: Arc<Certificates>,
    pub redirect_to_https: bool,
    /// Proxies in front of this one, whose forwarded headers are believed.
    pub trusted_proxies: Vec<IpNet>,
    pub access_log: Option<PathBuf>,
}

impl ProxyConfig {
    /// Plain HTTP on one thread.
    pub fn new(http: SocketAddr) -> Self {
        Self {
            http,
            https: None,
            metrics: None,
            threads: NonZeroUsize::MIN,
            certificates: Arc::default(),
            redirect_to_https: false,
            trusted_proxies: Vec::new(),
            access_log: None,
        }
    }
}

/// The running workers, with the addresses that they are bound to. Dropping it drains them in the background.
pub struct Proxy {
    pub http: SocketAddr,
    pub https: Option<SocketAddr>,
    pub metrics: Option<SocketAddr>,
    /// Each thread holds a receiver until it has finished.
    draining: watch::Sender<bool>,
    drain_limit: Duration,
    _chores: JoinSet<()>,
}

impl Proxy {
    /// Binds and starts serving. Health checks and metrics run on the caller's runtime.
    pub fn start(config: ProxyConfig, routes: Arc<Routes>) -> Result<Self> {
        let draining = watch::Sender::new(false);
        let mut listeners: Vec<_> = (0..config.threads.get()).map(|_| Vec::new()).collect();
        let http = listener::bind(config.http, None, &mut listeners)?;
        let tls = config.certificates.server_config()?;
        let https = config.https.map(|https| listener::bind(https, Some(tls.into()), &mut listeners)).transpose()?;
        let access_log = config.access_log.map(|path| AccessLog::open(path, draining.subscribe())).transpose()?;
        let dropped_log_lines = access_log.as_ref().map(AccessLog::dropped).unwrap_or_default();

        let shared = Arc::new(Shared {
            max_clients: max_connections(routes.limits().connections)?.div_ceil(config.threads.get()),
            max_memory: routes.limits().memory / config.threads,
            routes: routes.clone(),
            certificates: config.certificates,
            redirect_port: https.filter(|_| config.redirect_to_https).map(|https| https.port()),
            trusted_proxies: config.trusted_proxies,
            access_log,
            metrics: Metrics { dropped_log_lines, ..Metrics::default() },
        });
        let mut chores = JoinSet::new();
        chores.spawn(health::watch(routes.clone()));
        let metrics = config.metrics.map(|address| {
            let listener = tokio::net::TcpListener::from_std(listener::listen(address, true)?)?;
            let bound = listener.local_addr()?;
            chores.spawn(bourse_metrics::serve(listener, shared.metrics.registry(routes)));
            anyhow::Ok(bound)
        });
        let metrics = metrics.transpose()?;
        for listeners in listeners {
            worker::spawn(shared.clone(), listeners, draining.subscribe()).context("cannot start a worker")?;
        }
        Ok(Self { http, https, metrics, draining, drain_limit: shared.routes.limits().drain, _chores: chores })
    }

    /// Stops listening, and returns once open requests have ended or run out of time.
    pub async fn drain(self) {
        self.draining.send_replace(true);
        // The workers keep their own deadline, but a log that cannot be written has none.
        drop(tokio::time::timeout(self.drain_limit + LAST_WRITES, self.draining.closed()).await);
    }
}

/// Takes all the descriptors that the process may have, and leaves some for the mesh and for instances.
fn max_connections(wanted: usize) -> Result<usize> {
    let (_, descriptors) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, descriptors, descriptors)?;
    let reserve = (descriptors * 5 / 8).min(descriptors / 8 + 2048);
    Ok(wanted.min((descriptors - reserve) as usize))
}

/// Whether this machine ran out of something, which says nothing about the other end.
pub fn is_local_shortage(error: &io::Error) -> bool {
    let errno = error.raw_os_error().map(Errno::from_raw);
    matches!(errno, Some(Errno::EMFILE | Errno::ENFILE | Errno::ENOBUFS | Errno::ENOMEM | Errno::EADDRNOTAVAIL))
}
