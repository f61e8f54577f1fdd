//! A client's connection, and the requests that come on it.

mod activity;
mod connection;
mod stream;

use std::cell::Cell;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::rc::Rc;

use futures::future::LocalBoxFuture;
use http::{HeaderValue, Request, Response, header};
use hyper::body::Incoming;
use tokio::net::TcpStream;

use self::activity::Activity;
pub use self::activity::Clients;
use super::failure::Failure;
use super::forward::Exchange;
use super::headers::{Head, Origin};
use super::reply::Reply;
use super::upload::Upload;
use super::upstream::Link;
use super::worker::Worker;
use crate::Limits;
use crate::routing::Lease;

pub struct Client {
    pub worker: Rc<Worker>,
    pub origin: Origin,
    pub activity: Rc<Activity>,
    pub handover: Cell<Option<Box<Handover>>>,
    key: usize,
}

/// What takes over the socket once hyper has sent the head of a reply.
pub enum Handover {
    Tunnel(Box<Link>, Lease),
}

pub fn spawn(worker: &Rc<Worker>, socket: TcpStream, peer: SocketAddr) {
    let address = peer.ip().to_canonical();
    let trusted = worker.shared.trusted_proxies.iter().any(|network| network.contains(&address));
    let (key, activity) = worker.clients.add();
    let origin = Origin::new(address, false, trusted);
    let client = Rc::new(Client { worker: worker.clone(), origin, activity, handover: Cell::new(None), key });
    tokio::task::spawn_local(connection::serve(client, socket));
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

/// Keeps a connection from counting as idle.
pub struct Busy {
    pub client: Rc<Client>,
}

impl Busy {
    fn new(client: &Rc<Client>) -> Self {
        client.activity.request_began();
        Self { client: client.clone() }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.client.activity.request_ended();
    }
}

struct Service(Rc<Client>);

impl hyper::service::Service<Request<Incoming>> for Service {
    type Response = Response<Reply>;
    type Error = Infallible;
    type Future = LocalBoxFuture<'static, Result<Response<Reply>, Infallible>>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        let busy = Busy::new(&self.0);
        let (parts, body) = request.into_parts();
        let upload = Upload::new(body, &self.0);
        let head = Head::new(parts, &self.0.origin);
        Box::pin(async move {
            let client = &busy.client;
            let answer = match &head {
                Ok(head) => answer(client, head, upload).await,
                Err(failure) => Err(*failure),
            };
            let mut response = answer.unwrap_or_else(Failure::response);
            if client.worker.draining.get() && !client.activity.multiplexed.get() {
                response.headers_mut().entry(header::CONNECTION).or_insert(HeaderValue::from_static("close"));
            }
            response.body_mut().busy = Some(busy);
            Ok(response)
        })
    }
}

async fn answer(client: &Rc<Client>, head: &Head, upload: Upload) -> Result<Response<Reply>, Failure> {
    let routes = &client.worker.shared.routes;
    match routes.find(head.host.as_bytes(), head.target.path()) {
        Some(application) => Exchange::new(client, head, upload).forward(&application).await,
        None if routes.is_known() => Err(Failure::UnknownHost),
        None => Err(Failure::NoRoutesYet),
    }
}
