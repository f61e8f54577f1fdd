//! A client's connection, and the requests that come on it.

mod activity;
mod connection;
mod framing;
mod service;
mod splice;
mod stream;

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;

use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use self::activity::Activity;
pub use self::activity::Clients;
pub use self::splice::{Pipes, Splice};
use super::headers::Origin;
use super::upstream::Download;
use super::worker::Worker;
use crate::Limits;
use crate::access_log::{Entry, Line};
use crate::routing::Lease;

pub struct Client {
    pub worker: Rc<Worker>,
    pub origin: Origin,
    pub activity: Rc<Activity>,
    pub handover: RefCell<Option<Box<Handover>>>,
    /// Whether it has sent a head with ambiguous framing.
    ambiguous: Cell<bool>,
    /// Whether the connection ends after the current reply.
    last_reply: Cell<bool>,
    key: usize,
}

/// A reply whose body bypasses hyper, once hyper has sent its head.
pub struct Handover {
    pub bypass: Bypass,
    pub download: Download,
    pub lease: Lease,
    pub busy: Busy,
}

pub enum Bypass {
    /// Another protocol, both ways, to the end of the connection.
    Tunnel,
    Splice(Splice),
}

pub fn spawn(worker: &Rc<Worker>, socket: TcpStream, peer: SocketAddr, tls: Option<TlsAcceptor>) {
    let (key, activity) = worker.clients.add();
    let client = Rc::new(Client {
        worker: worker.clone(),
        origin: Origin::new(peer.ip().to_canonical(), tls.is_some(), &worker.shared.trusted_proxies),
        activity,
        handover: RefCell::default(),
        ambiguous: Cell::new(false),
        last_reply: Cell::new(false),
        key,
    });
    tokio::task::spawn_local(connection::serve(client, socket, tls));
}

impl Client {
    pub fn limits(&self) -> &Limits {
        self.worker.shared.routes.limits()
    }

    /// Whether all that is left is to write the end of the last reply.
    fn is_closing(&self) -> bool {
        self.last_reply.get() && !self.activity.has_requests()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.worker.clients.remove(self.key);
    }
}

/// One request, from its head to the end of its reply. It keeps the connection from counting as idle.
pub struct Busy {
    pub client: Rc<Client>,
    entry: Option<Box<Entry>>,
}

impl Busy {
    pub fn new(client: &Rc<Client>, entry: Option<Box<Entry>>) -> Self {
        client.activity.request_began();
        Self { client: client.clone(), entry }
    }

    /// Its line in the access log, if there is a log.
    pub fn line(&mut self) -> Option<&mut Line> {
        self.entry.as_mut()?.line()
    }

    pub fn count_bytes(&mut self, bytes: usize) {
        if let Some(line) = self.line() {
            line.bytes += bytes as u64;
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.client.activity.request_ended();
    }
}
