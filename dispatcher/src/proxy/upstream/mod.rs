//! Connections to instances.

mod link;
mod pool;

use std::error::Error as _;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bourse_protocol::HttpVersion;
use bytes::Bytes;
use http::{Request, Response};
use hyper::body::{Body, Frame, Incoming};
use hyper::client::conn::{TrySendError, http2};
use hyper_util::rt::TokioIo;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

pub use self::link::Link;
pub use self::pool::{Pool, Reuse};
use super::is_local_shortage;
use super::upload::Upload;
use super::worker::{LocalExecutor, Worker};
use crate::limits::MAX_HEAD;
use crate::routing::Instance;

/// Ends a quiet stream within a minute of its peer's disappearing.
pub const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10)).with_retries(3);
const SHORTAGE_RETRIES: u32 = 50;
const STREAM_WINDOW: u32 = 256 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("cannot open a connection: {0}")]
    Shortage(io::Error),
    #[error("cannot connect: {0}")]
    Unreachable(io::Error),
    #[error("it did not take the request: {0}")]
    Unsent(hyper::Error),
    #[error("no reply: {0}")]
    HungUp(hyper::Error),
    #[error("it was ejected")]
    Ejected,
    #[error("too much of the body has gone to send it again")]
    Spent,
    #[error("no reply in time")]
    TimedOut,
}

impl<T> From<TrySendError<T>> for Fault {
    fn from(error: TrySendError<T>) -> Self {
        // Both of these promise that the request was not processed (RFC 9113, section 8.7).
        let declined =
            error.error().source().and_then(|source| source.downcast_ref::<h2::Error>()).is_some_and(|h2| {
                h2.is_remote() && (h2.is_go_away() || h2.reason() == Some(h2::Reason::REFUSED_STREAM))
            });
        if declined || error.message().is_some() {
            Self::Unsent(error.into_error())
        } else {
            Self::HungUp(error.into_error())
        }
    }
}

pub enum Connection {
    Http1(Box<Link>),
    Http2(Multiplex),
}

/// A handle on a shared HTTP/2 connection.
#[derive(Clone)]
pub struct Multiplex {
    sender: http2::SendRequest<Upload>,
    /// Each open stream holds a reference.
    streams: std::rc::Rc<()>,
}

impl Worker {
    pub async fn connect(&self, instance: &Arc<Instance>) -> Result<Connection, Fault> {
        let _turn = match instance.interface.protocol {
            HttpVersion::Http1 => None,
            HttpVersion::Http2 => {
                let turn = self.pool.turn_to_connect(instance).await;
                if let Some(connection) = self.pool.take(instance, Reuse::Any) {
                    return Ok(connection);
                }
                Some(turn)
            }
        };
        let stream = self.dial(instance).await?;
        if instance.interface.protocol == HttpVersion::Http1 {
            return Ok(Connection::Http1(Link::new(stream).await.map_err(Fault::Unsent)?));
        }
        let (sender, connection) = http2::Builder::new(LocalExecutor)
            .max_header_list_size(MAX_HEAD as u32)
            .initial_stream_window_size(STREAM_WINDOW)
            // Room for every stream, so that clients who read nothing cannot hold up the others.
            .initial_connection_window_size(STREAM_WINDOW * pool::STREAMS_PER_CONNECTION as u32)
            .handshake(TokioIo::new(stream))
            .await
            .map_err(Fault::Unsent)?;
        tokio::task::spawn_local(connection);
        let multiplex = Multiplex { sender, streams: Default::default() };
        self.pool.share(instance, multiplex.clone());
        Ok(Connection::Http2(multiplex))
    }

    async fn dial(&self, instance: &Instance) -> Result<TcpStream, Fault> {
        let mut retries = 0..SHORTAGE_RETRIES;
        let stream = loop {
            match TcpStream::connect(instance.address).await {
                Ok(stream) => break stream,
                Err(error) if !is_local_shortage(&error) => return Err(Fault::Unreachable(error)),
                Err(error) if retries.next().is_none() => return Err(Fault::Shortage(error)),
                Err(_) => self.make_room().await,
            }
        };
        stream
            .set_nodelay(true)
            .and(SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE))
            .map_err(Fault::Unreachable)?;
        Ok(stream)
    }
}

impl Connection {
    pub async fn send(self, request: Request<Upload>) -> Result<Response<Download>, Fault> {
        match self {
            Self::Http1(mut link) => {
                let response = link.send(request).await?;
                Ok(response.map(|body| Download { body, connection: Some(Self::Http1(link)), ended: false }))
            }
            Self::Http2(mut multiplex) => {
                let response = multiplex.sender.try_send_request(request).await?;
                Ok(response.map(|body| Download { body, connection: Some(Self::Http2(multiplex)), ended: false }))
            }
        }
    }
}

/// The body of an instance's reply, with the connection that it comes on.
pub struct Download {
    pub body: Incoming,
    connection: Option<Connection>,
    ended: bool,
}

impl Download {
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let mut next = |cx: &mut Context<'_>| Pin::new(&mut self.body).poll_frame(cx);
        let frame = ready!(match &mut self.connection {
            Some(Connection::Http1(link)) => link.drive_until(cx, next),
            _ => next(cx),
        });
        self.ended = frame.as_ref().is_none_or(|frame| frame.as_ref().is_ok_and(Frame::is_trailers));
        Poll::Ready(frame)
    }

    /// The length of a body that comes as plain bytes on a socket of its own.
    pub fn length_on_link(&self) -> Option<u64> {
        self.body.size_hint().exact().filter(|_| matches!(self.connection, Some(Connection::Http1(_))))
    }

    /// Takes the socket from hyper, with all that was read from it after the head of the reply.
    pub fn into_socket(mut self) -> Option<(TcpStream, Vec<Bytes>)> {
        let mut early = Vec::new();
        while let Poll::Ready(Some(frame)) =
            Pin::new(&mut self.body).poll_frame(&mut Context::from_waker(Waker::noop()))
        {
            early.push(frame.ok()?.into_data().ok()?);
        }
        let (socket, buffered) = self.take_link()?.take_socket()?;
        early.push(buffered);
        Some((socket, early))
    }

    pub fn take_reusable_link(&mut self) -> Option<Box<Link>> {
        let mut link = self.take_link()?;
        ((self.ended || self.body.is_end_stream()) && link.is_ready()).then_some(link)
    }

    fn take_link(&mut self) -> Option<Box<Link>> {
        match self.connection.take()? {
            Connection::Http1(link) => Some(link),
            Connection::Http2(_) => None,
        }
    }
}
