//! One thread's share of the traffic.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::LocalOptions;
use tokio::sync::{Notify, watch};
use tokio::time::{MissedTickBehavior, sleep, timeout};

use super::client::{self, Clients, Pipes};
use super::listener::Listener;
use super::upstream::Pool;
use crate::access_log::AccessLog;
use crate::metrics::Metrics;
use crate::{Certificates, Routes};

/// Every timeout is checked on this beat, so that no request needs a timer of its own.
pub const PULSE: Duration = Duration::from_millis(200);
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

pub struct Shared {
    pub routes: Arc<Routes>,
    pub certificates: Arc<Certificates>,
    /// Where HTTPS is served, if plain requests are sent there.
    pub redirect_port: Option<u16>,
    pub access_log: Option<AccessLog>,
    pub metrics: Metrics,
    pub trusted_proxies: Vec<IpNet>,
    /// For each worker.
    pub max_clients: usize,
    pub max_memory: usize,
}

pub struct Worker {
    pub shared: Arc<Shared>,
    pub pool: Pool,
    pub clients: Clients,
    pub pipes: Rc<Pipes>,
    pub pulse: Notify,
    pub draining: Cell<bool>,
}

/// Runs HTTP/2 streams on the worker's own thread.
#[derive(Clone, Copy)]
pub struct LocalExecutor;

impl<F: Future + 'static> hyper::rt::Executor<F> for LocalExecutor {
    fn execute(&self, future: F) {
        tokio::task::spawn_local(future);
    }
}

pub fn spawn(shared: Arc<Shared>, listeners: Vec<Listener>, mut draining: watch::Receiver<bool>) -> io::Result<()> {
    let (started, start) = std::sync::mpsc::channel();
    std::thread::Builder::new().name("worker".into()).spawn(move || {
        let prepare = || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build_local(LocalOptions::default())?;
            let register = |Listener { socket, tls }| Ok(Listener { socket: TcpListener::from_std(socket)?, tls });
            let listeners =
                runtime.block_on(async { listeners.into_iter().map(register).collect::<io::Result<_>>() })?;
            Ok((runtime, listeners))
        };
        match prepare() {
            Ok((runtime, listeners)) => {
                drop(started);
                runtime.block_on(Worker::new(shared).run(listeners, &mut draining));
            }
            Err(error) => drop(started.send(error)),
        }
    })?;
    start.recv().map_or(Ok(()), Err)
}

impl Worker {
    fn new(shared: Arc<Shared>) -> Rc<Self> {
        let (pool, clients, pipes) = Default::default();
        Rc::new(Self { shared, pool, clients, pipes, pulse: Notify::new(), draining: Cell::new(false) })
    }

    async fn run(self: Rc<Self>, listeners: Vec<Listener<TcpListener>>, draining: &mut watch::Receiver<bool>) {
        tokio::task::spawn_local(self.clone().beat());
        for listener in listeners {
            tokio::task::spawn_local(self.clone().accept(listener, draining.clone()));
        }
        drop(draining.changed().await);
        self.draining.set(true);
        let finished = async {
            self.pulse.notified().await;
            while self.clients.len() > 0 {
                self.pulse.notified().await;
            }
        };
        if timeout(self.shared.routes.limits().drain, finished).await.is_err() {
            tracing::warn!("closing {} connections that did not end in time", self.clients.len());
        }
    }

    async fn beat(self: Rc<Self>) {
        let mut ticks = tokio::time::interval(PULSE);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut reported = 0;
        loop {
            ticks.tick().await;
            let open = self.clients.len() as i64;
            self.shared.metrics.connections.inc_by(open - std::mem::replace(&mut reported, open));
            self.pulse.notify_waiters();
            self.pool.sweep();
            self.clients.sweep(self.shared.routes.limits(), self.draining.get());
            self.clients.shed_to(self.shared.max_memory);
        }
    }

    async fn accept(self: Rc<Self>, listener: Listener<TcpListener>, mut draining: watch::Receiver<bool>) {
        let Listener { socket: listener, tls } = listener;
        let accepting = async {
            loop {
                match listener.accept().await {
                    Ok((stream, peer)) => client::spawn(&self, stream, peer, tls.clone()),
                    Err(error) if super::is_local_shortage(&error) => self.make_room().await,
                    Err(error) => tracing::debug!("a connection was lost before it was accepted: {error}"),
                }
                while self.clients.len() > self.shared.max_clients {
                    self.clients.evict();
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        };
        tokio::select! {
            biased;
            _ = accepting => {}
            _ = draining.changed() => {}
        }
        // Closing the listener would reset the connections that the kernel has already accepted.
        let Ok(listener) = listener.into_std() else { return };
        while let Ok((stream, peer)) = listener.accept() {
            if let Ok(stream) = stream.set_nonblocking(true).and_then(|()| TcpStream::from_std(stream)) {
                client::spawn(&self, stream, peer, tls.clone());
            }
        }
    }

    /// Frees descriptors by closing what is idle. New clients wait in the kernel's backlog meanwhile.
    pub async fn make_room(&self) {
        self.pool.clear();
        self.pipes.close_empty();
        self.clients.evict();
        sleep(ACCEPT_PAUSE).await;
    }
}
