//! A client's connection, and the requests that come on it.

mod activity;
mod clients;
mod connection;
mod http1;
mod http2;
mod service;
mod splice;
mod stream;
mod tunnel;

use std::net::SocketAddr;
use std::rc::Rc;

use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

pub use self::activity::Uploading;
use self::activity::{Activity, Held};
pub use self::clients::Clients;
pub use self::splice::Pipes;
pub use self::stream::Stream;
use super::head::Origin;
use super::worker::Worker;
use crate::Limits;
use crate::access_log::{Entry, Line};

pub struct Client {
    pub worker: Rc<Worker>,
    pub origin: Origin,
    pub activity: Rc<Activity>,
    key: usize,
}

pub fn spawn(worker: &Rc<Worker>, socket: TcpStream, peer: SocketAddr, tls: Option<TlsAcceptor>) {
    let (key, activity) = worker.clients.add();
    let client = Rc::new(Client {
        worker: worker.clone(),
        origin: Origin::new(peer.ip().to_canonical(), tls.is_some(), &worker.shared.trusted_proxies),
        activity,
        key,
    });
    tokio::task::spawn_local(connection::serve(client, socket, tls));
}

impl Client {
    pub fn limits(&self) -> &Limits {
        self.worker.shared.routes.limits()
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
    pub held: Held,
    entry: Option<Box<Entry>>,
}

impl Busy {
    pub fn new(client: &Rc<Client>, entry: Option<Box<Entry>>) -> Self {
        client.activity.request_began();
        Self { client: client.clone(), held: Held::new(&client.activity, 0), entry }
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
