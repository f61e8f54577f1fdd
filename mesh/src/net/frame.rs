//! A frame is a length of four bytes and that much CBOR.

use std::io;

use bourse_protocol::cbor;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// For a stranger's first words.
pub const MAX_GREETING: usize = 4 << 10;
/// For a message or gossip.
pub const MAX_MESSAGE: usize = 8 << 20;
/// For a request or its reply.
pub const MAX_CALL: usize = 64 << 20;
/// For the reply to a survey, which has about 10 KiB for each node.
pub const MAX_SURVEY: usize = 512 << 20;

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let body = cbor::encode(value);
    let length = u32::try_from(body.len()).unwrap_or(u32::MAX);
    [&length.to_be_bytes()[..], &body].concat()
}

pub async fn write(to: &mut (impl AsyncWrite + Unpin), value: &impl Serialize) -> io::Result<()> {
    to.write_all(&encode(value)).await?;
    to.flush().await
}

/// The next frame's CBOR. Memory is taken as the bytes arrive, not as the length promises.
pub async fn read_bytes(from: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<Vec<u8>> {
    let length = from.read_u32().await? as usize;
    if length > limit {
        return Err(io::Error::other(format!("a frame of {length} bytes is over the limit of {limit}")));
    }
    let mut body = Vec::with_capacity(length.min(64 << 10));
    match from.take(length as u64).read_to_end(&mut body).await? {
        read if read == length => Ok(body),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

pub async fn read<T: DeserializeOwned>(from: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<T> {
    cbor::decode(&read_bytes(from, limit).await?).map_err(io::Error::other)
}
