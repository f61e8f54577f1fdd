//! A connection that has switched to another protocol, such as WebSocket.

use std::io;
use std::pin::pin;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::Stream;
use crate::limits::LINGER;
use crate::proxy::reply::Delivery;

pub async fn run(stream: &mut Stream, mut delivery: Delivery) -> io::Result<()> {
    let (link, busy) = delivery.link().ok_or(io::ErrorKind::ConnectionReset)?;
    let early = link.wire.take_unread();
    stream.write_all(&early).await?;
    stream.flush().await?;
    busy.count_bytes(early.len());
    drop(early);

    let (from_instance, to_instance) = link.wire.io.split();
    let mut inward = pin!(relay(stream.clone(), to_instance));
    let mut outward = pin!(relay(from_instance, stream));
    tokio::select! {
        received = &mut inward => {
            received?;
            busy.count_bytes(outward.await? as usize);
        }
        sent = &mut outward => {
            busy.count_bytes(sent? as usize);
            // A client that never closes its side would keep the instance in use for ever.
            timeout(LINGER, inward).await??;
        }
    }
    Ok(())
}

/// Passes on the bytes and then their end, and returns how many there were.
async fn relay(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<u64> {
    let bytes = tokio::io::copy(&mut from, &mut to).await?;
    to.shutdown().await?;
    Ok(bytes)
}
