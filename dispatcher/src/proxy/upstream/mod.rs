//! Connections to instances.

mod link;
mod pool;

use std::error::Error as _;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bourse_market::balancer::Instance;
use bourse_protocol::HttpVersion;
use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming};
use hyper::client::conn::{TrySendError, http2};
use hyper_util::rt::TokioIo;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

pub use self::link::Link;
pub use self::pool::{Pool, Reuse};
use super::head::{Head, ReplyHead, fields_of};
use super::is_local_shortage;
use super::upload::Upload;
use super::worker::{LocalExecutor, Worker};
use crate::limits::MAX_HEAD;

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
    HungUp(io::Error),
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
            Self::HungUp(io::Error::other(error.into_error()))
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
            return Ok(Connection::Http1(Link::new(stream)));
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
    /// A link stays in `awaited` until the head of its reply, so that it outlives this future if that is dropped.
    pub async fn send(
        self,
        head: &Head,
        upload: Upload,
        awaited: &mut Option<Box<Link>>,
    ) -> Result<(ReplyHead, Download), Fault> {
        match self {
            Self::Http1(link) => {
                let reply = awaited.insert(link).send(head, upload).await;
                let link = awaited.take().expect("it was just put there");
                Ok((reply.map_err(Fault::HungUp)?, Download::Http1(link)))
            }
            Self::Http2(multiplex) => Box::pin(multiplex.send(head, upload)).await,
        }
    }
}

impl Multiplex {
    async fn send(mut self, head: &Head, upload: Upload) -> Result<(ReplyHead, Download), Fault> {
        let malformed = || Fault::HungUp(io::Error::other("a head is malformed"));
        let request = head.to_http2(upload).ok_or_else(malformed)?;
        let (parts, body) = self.sender.try_send_request(request).await?.into_parts();
        let reply = ReplyHead::new(parts.status, parts.version, &fields_of(&parts.headers), &head.method);
        Ok((reply.ok_or_else(malformed)?, Download::Http2(Box::new((body, self)))))
    }
}

/// The body of an instance's reply, with the connection that it comes on.
pub enum Download {
    Http1(Box<Link>),
    Http2(Box<(Incoming, Multiplex)>),
}

impl Download {
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match self {
            Self::Http1(link) => link.poll_body(cx),
            Self::Http2(stream) => Pin::new(&mut stream.0).poll_frame(cx).map_err(io::Error::other),
        }
    }

    pub fn is_end_stream(&self) -> bool {
        match self {
            Self::Http1(link) => link.wire.has_whole_body(),
            Self::Http2(stream) => stream.0.is_end_stream(),
        }
    }

    pub fn read_ahead(&self) -> usize {
        match self {
            Self::Http1(link) => link.wire.unread(),
            Self::Http2(stream) => stream.0.size_hint().upper().unwrap_or(u64::MAX).min(STREAM_WINDOW.into()) as usize,
        }
    }
}
