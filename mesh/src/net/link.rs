//! An admitted connection, on which either end can open streams.

use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use libp2p::core::muxing::StreamMuxerExt;
use libp2p::{noise, yamux};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt};
use tokio_util::sync::CancellationToken;

use super::pipe::Pipe;
use crate::gate::Visitor;

type Muxer = yamux::Muxer<noise::Output<Compat<TcpStream>>>;

/// The streams that the other end opens. It ends with the link.
pub type Incoming = mpsc::Receiver<Stream>;

const MAX_WAITING_STREAMS: usize = 256;

#[derive(Clone)]
pub struct Link {
    pub peer: Arc<Visitor>,
    /// This machine's address on the way to the peer.
    pub here: IpAddr,
    pub there: SocketAddr,
    orders: mpsc::Sender<oneshot::Sender<Stream>>,
    closed: CancellationToken,
}

impl Link {
    /// How long a link outlives its last stream, at least. The dialler hangs up first, so that a client's request does
    /// not cross with the member's hanging up.
    pub(super) const DIALLER_IDLE: Duration = Duration::from_secs(4);
    pub(super) const LISTENER_IDLE: Duration = Duration::from_secs(15);

    pub(super) fn start(
        muxer: Muxer,
        peer: Visitor,
        (here, there): (IpAddr, SocketAddr),
        idle: Duration,
    ) -> (Self, Incoming) {
        let (orders, ordered) = mpsc::channel(MAX_WAITING_STREAMS);
        let (arrivals, incoming) = mpsc::channel(MAX_WAITING_STREAMS);
        let closed = CancellationToken::new();
        let driver = Driver { muxer, ordered, opening: None, arrivals, streams: Arc::default(), used: false };
        tokio::spawn(driver.run(closed.clone(), idle));
        (Self { peer: Arc::new(peer), here, there, orders, closed }, incoming)
    }

    pub async fn open(&self) -> io::Result<Stream> {
        let (order, stream) = oneshot::channel();
        _ = self.orders.send(order).await;
        stream.await.map_err(|_| io::ErrorKind::ConnectionReset.into())
    }

    pub fn close(&self) {
        self.closed.cancel();
    }

    pub fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }
}

struct Driver {
    muxer: Muxer,
    ordered: mpsc::Receiver<oneshot::Sender<Stream>>,
    opening: Option<oneshot::Sender<Stream>>,
    arrivals: mpsc::Sender<Stream>,
    /// Each open stream holds a clone.
    streams: Arc<()>,
    used: bool,
}

impl Driver {
    async fn run(mut self, closed: CancellationToken, idle: Duration) {
        let _closes = closed.drop_guard_ref();
        loop {
            tokio::select! {
                _ = poll_fn(|cx| self.poll(cx)) => return,
                () = closed.cancelled() => return,
                () = tokio::time::sleep(idle) => {}
            }
            let busy = Arc::strong_count(&self.streams) > 1;
            if !std::mem::replace(&mut self.used, busy) && !busy {
                return;
            }
        }
    }

    /// Ready when the connection has failed.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), yamux::Error>> {
        loop {
            if self.opening.is_none()
                && let Poll::Ready(order) = self.ordered.poll_recv(cx)
            {
                self.opening = order;
            }
            if self.opening.is_some()
                && let Poll::Ready(stream) = self.muxer.poll_outbound_unpin(cx)?
                && let Some(order) = self.opening.take()
            {
                _ = order.send(self.count(stream));
                continue;
            }
            let stream = ready!(self.muxer.poll_inbound_unpin(cx))?;
            let stream = self.count(stream);
            _ = self.arrivals.try_send(stream);
        }
    }

    fn count(&mut self, stream: yamux::Stream) -> Stream {
        self.used = true;
        Stream { io: stream.compat(), tether: self.streams.clone() }
    }
}

/// An ordered stream of bytes with flow control of its own. It keeps its link open.
pub type Stream = Pipe<Compat<yamux::Stream>, ()>;
