//! A connection that carries one stream and nothing else, so that bulk data never queues ahead of a bid or a beat.

use std::io;
use std::net::Shutdown;
use std::sync::{Arc, Weak};
use std::time::Duration;

use libp2p::noise;
use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::{SockRef, Socket, TcpKeepalive};
use tokio::net::TcpStream;
use tokio_util::compat::Compat;

use super::frame;
use super::pipe::Pipe;

const PROBE_AFTER: Duration = Duration::from_secs(10);

pub(super) type Secured = Compat<noise::Output<Compat<TcpStream>>>;

/// Encrypted, ordered bytes between two ends that have each shown the join token. What is written must be flushed.
pub type Channel = Pipe<Box<Secured>, Socket>;

/// A second handle on a socket, since Noise keeps the first to itself.
pub(super) fn duplicate(socket: &TcpStream) -> io::Result<Socket> {
    SockRef::from(socket).try_clone()
}

impl Channel {
    pub(super) fn new(io: Secured, socket: Socket) -> io::Result<Self> {
        // A reader may pause for as long as it likes; only a peer that has vanished ends the channel.
        #[cfg(target_os = "linux")]
        socket.set_tcp_user_timeout(None)?;
        socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(PROBE_AFTER).with_interval(PROBE_AFTER))?;
        Ok(Self { io: Box::new(io), tether: Arc::new(socket) })
    }

    /// Writes one frame, and flushes.
    pub async fn send(&mut self, value: &impl Serialize) -> io::Result<()> {
        frame::write(self, value).await
    }

    /// Reads one frame, of up to 64 MiB.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        frame::read(self, frame::MAX_CALL).await
    }

    pub(crate) fn switch(&self) -> Switch {
        Switch(Arc::downgrade(&self.tether))
    }
}

/// Cuts a channel that someone else owns.
pub struct Switch(Weak<Socket>);

impl Switch {
    pub fn is_live(&self) -> bool {
        self.0.strong_count() > 0
    }

    pub fn is_for(&self, channel: &Channel) -> bool {
        self.0.as_ptr() == Arc::as_ptr(&channel.tether)
    }

    pub fn cut(&self) {
        _ = self.0.upgrade().map(|socket| socket.shutdown(Shutdown::Both));
    }
}
