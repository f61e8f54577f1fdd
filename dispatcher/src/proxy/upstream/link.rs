//! An HTTP/1 connection to an instance, driven by whichever request is using it.
//!
//! With no task of its own it costs no scheduling, and its socket can be taken back at any point.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use bytes::Bytes;
use futures::task::AtomicWaker;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::Fault;
use crate::limits::MAX_HEAD;
use crate::proxy::upload::Upload;

const MAX_BUFFER: usize = 256 * 1024;

pub struct Link {
    sender: http1::SendRequest<Upload>,
    /// Dropped when it fails, which is how hyper tells the request and the body.
    connection: Option<http1::Connection<TokioIo<TcpStream>, Upload>>,
    /// What is left once the connection has ended cleanly, as it does to switch protocols.
    remains: Option<(TcpStream, Bytes)>,
    bell: Arc<Bell>,
    ring: Waker,
}

/// Notes that the connection has work to do, and wakes the request that waits on it, if one does.
struct Bell {
    rung: AtomicBool,
    listener: AtomicWaker,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // Only the worker's own thread ever rings or listens.
        if !self.rung.load(Ordering::Relaxed) {
            self.rung.store(true, Ordering::Relaxed);
            self.listener.wake();
        }
    }
}

impl Link {
    pub async fn new(stream: TcpStream) -> hyper::Result<Box<Self>> {
        let mut builder = http1::Builder::new();
        builder.max_header_size(MAX_HEAD).max_buf_size(MAX_BUFFER).writev(false);
        let (sender, connection) = builder.handshake(TokioIo::new(stream)).await?;
        let bell = Arc::new(Bell { rung: AtomicBool::new(true), listener: AtomicWaker::new() });
        Ok(Box::new(Self { sender, connection: Some(connection), remains: None, ring: bell.clone().into(), bell }))
    }

    pub fn send(&mut self, request: Request<Upload>) -> impl Future<Output = Result<Response<Incoming>, Fault>> {
        // Unconstrained, as `drive_until` would miss a wake-up that tokio put off.
        let response = tokio::task::unconstrained(self.sender.try_send_request(request));
        async move {
            let mut response = pin!(response);
            Ok(poll_fn(|cx| self.drive_until(cx, |cx| response.as_mut().poll(cx))).await?)
        }
    }

    /// Runs the connection until `wanted`, which must depend on nothing else, is ready.
    pub fn drive_until<T>(&mut self, cx: &Context<'_>, mut wanted: impl FnMut(&mut Context<'_>) -> Poll<T>) -> Poll<T> {
        loop {
            if let Poll::Ready(value) = wanted(&mut Context::from_waker(Waker::noop())) {
                return Poll::Ready(value);
            }
            if !self.drive() {
                self.bell.listener.register(cx.waker());
                return Poll::Pending;
            }
        }
    }

    /// Returns whether there was anything to do.
    fn drive(&mut self) -> bool {
        let Some(connection) = self.connection.as_mut().filter(|_| self.bell.rung.load(Ordering::Relaxed)) else {
            return false;
        };
        self.bell.rung.store(false, Ordering::Relaxed);
        if let Poll::Ready(ending) = connection.poll_without_shutdown(&mut Context::from_waker(&self.ring)) {
            self.remains = self.take_socket().filter(|_| ending.is_ok());
        }
        true
    }

    /// Whether it can take a request. If it turns out to be closed, hyper gives the request back unsent.
    pub fn is_ready(&mut self) -> bool {
        self.sender.is_ready() || self.is_open()
    }

    /// The same, after taking in what has happened on the socket.
    pub fn is_open(&mut self) -> bool {
        self.drive();
        self.sender.is_ready()
    }

    /// The socket, and what has been read from it and not yet delivered.
    pub fn take_socket(&mut self) -> Option<(TcpStream, Bytes)> {
        let parts = self.connection.take().map(http1::Connection::into_parts);
        parts.map(|parts| (parts.io.into_inner(), parts.read_buf)).or_else(|| self.remains.take())
    }
}
