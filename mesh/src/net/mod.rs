//! Encrypted, multiplexed connections: libp2p's Noise and Yamux over TCP.
//!
//! There is no libp2p `Swarm`. Each connection is a task and each stream a plain `AsyncRead + AsyncWrite`, so a slow
//! peer holds up only its own streams, and the listener can be bound without `SO_REUSEPORT`.

mod direct;
pub mod frame;
mod handshake;
mod link;
mod pipe;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

pub use self::direct::{Channel, Switch};
pub use self::handshake::{Arrival, Endpoint, Rejection};
pub use self::link::{Incoming, Link, Stream};
use crate::Error;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);

/// Gives `work` a deadline.
pub async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {limit:?}"));
    tokio::time::timeout(limit, work).await.map_err(late)?
}

/// The addresses of `host:port`, of which there is at least one.
pub async fn resolve(peer: &str) -> Result<Vec<SocketAddr>, Error> {
    let lookup = async {
        let addresses: Vec<_> = tokio::net::lookup_host(peer.trim()).await?.collect();
        if addresses.is_empty() { Err(io::ErrorKind::NotFound.into()) } else { Ok(addresses) }
    };
    within(LOOKUP_TIMEOUT, lookup).await.map_err(|cause| match cause.kind() {
        io::ErrorKind::InvalidInput => Error::BadAddress(peer.to_owned()),
        _ => Error::Unreachable { peer: peer.to_owned(), cause },
    })
}
