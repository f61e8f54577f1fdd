//! A client of one dispatcher.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::{HeaderMap, Method, Request, StatusCode, header};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::time::{Instant, timeout, timeout_at};

use crate::Outcome;

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
const NO_REPLY: &str = "no reply in time";

#[derive(Debug)]
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: String,
}

/// Keeps its connections open, and never repeats a request.
#[derive(Clone)]
pub struct Browser {
    address: SocketAddr,
    client: Client<HttpConnector, Full<Bytes>>,
}

impl Browser {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, client: Client::builder(TokioExecutor::new()).build_http() }
    }

    pub async fn get(&self, host: &str, path: &str) -> Result<Reply> {
        self.send(Method::GET, host, path).await
    }

    pub async fn send(&self, method: Method, host: &str, path: &str) -> Result<Reply> {
        timeout(PATIENCE, self.exchange(method, host, path)).await.context(NO_REPLY)?
    }

    /// Counts from when the request was `due`, so that a sender that has fallen behind hides no delay.
    pub(crate) async fn time(
        &self,
        method: Method,
        host: &str,
        path: &str,
        due: Instant,
        give_up: Duration,
    ) -> Outcome {
        match timeout_at(due + give_up, self.exchange(method, host, path)).await {
            Ok(Ok(reply)) => Outcome::of(reply.status, due.elapsed()),
            Ok(Err(error)) => Outcome::Failed(format!("{error:#}")),
            Err(_) => Outcome::Failed(NO_REPLY.to_owned()),
        }
    }

    async fn exchange(&self, method: Method, host: &str, path: &str) -> Result<Reply> {
        let request = Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        let request = request.header(header::HOST, host).body(Full::default())?;
        let (head, body) = self.client.request(request).await?.into_parts();
        let body = String::from_utf8_lossy(&body.collect().await?.to_bytes()).into_owned();
        Ok(Reply { status: head.status, headers: head.headers, body })
    }
}

/// Each request in flight takes a descriptor. One that finds none fails, and is counted, so an error here can pass.
pub(crate) fn raise_descriptor_limit() {
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
}
