//! The data plane: a thread for each worker, with its own runtime, listeners and connections.

mod client;
mod failure;
mod forward;
mod headers;
mod listener;
mod reply;
mod upload;
mod upstream;
mod worker;

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;

use anyhow::{Context, Result};
use ipnet::IpNet;
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use self::worker::Shared;
use crate::{Routes, health};

pub struct ProxyConfig {
    /// Port 0 picks a free one.
    pub http: SocketAddr,
    pub threads: NonZeroUsize,
    /// Proxies in front of this one, whose forwarded headers are believed.
    pub trusted_proxies: Vec<IpNet>,
}

impl ProxyConfig {
    /// Plain HTTP on one thread.
    pub fn new(http: SocketAddr) -> Self {
        Self { http, threads: NonZeroUsize::MIN, trusted_proxies: Vec::new() }
    }
}

/// The running workers. Dropping it drains them in the background.
pub struct Proxy {
    http: SocketAddr,
    /// Each worker holds a receiver until it has finished.
    draining: watch::Sender<bool>,
    _health: AbortOnDropHandle<()>,
}

impl Proxy {
    /// Binds and starts serving. Health checks run on the caller's runtime.
    pub fn start(config: ProxyConfig, routes: Arc<Routes>) -> Result<Self> {
        let (_, descriptors) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, descriptors, descriptors)?;
        // Each client may need a second descriptor for its instance, and the mesh needs some too.
        let connections = routes.limits().connections.min((descriptors - descriptors.min(1024) / 4) as usize / 2);

        let listeners = listener::bind(config.http, config.threads)?;
        let http = listeners[0].local_addr()?;
        let shared = Arc::new(Shared {
            routes: routes.clone(),
            trusted_proxies: config.trusted_proxies,
            max_clients: connections.div_ceil(config.threads.get()),
        });
        let draining = watch::Sender::new(false);
        for listener in listeners {
            worker::spawn(shared.clone(), listener, draining.subscribe()).context("cannot start a worker")?;
        }
        Ok(Self { http, draining, _health: AbortOnDropHandle::new(tokio::spawn(health::watch(routes))) })
    }

    pub fn http(&self) -> SocketAddr {
        self.http
    }

    /// Stops listening, and returns once open requests have ended or run out of time.
    pub async fn drain(self) {
        self.draining.send_replace(true);
        self.draining.closed().await;
    }
}

/// Whether this machine ran out of something, which says nothing about the other end.
pub fn is_local_shortage(error: &io::Error) -> bool {
    let errno = error.raw_os_error().map(Errno::from_raw);
    matches!(errno, Some(Errno::EMFILE | Errno::ENFILE | Errno::ENOBUFS | Errno::ENOMEM | Errno::EADDRNOTAVAIL))
}
