//! Joining two streams into one connection.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};
use tokio::sync::Notify;
use tokio::time::sleep;
use tokio_util::io::{InspectReader, InspectWriter};

const BUFFER: usize = 32 << 10;
/// How long a connection that one end has finished with may pass nothing.
const LINGER: Duration = Duration::from_secs(300);

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// `stream`, with the bytes that pass either way added to `count`.
pub fn counted(stream: impl Stream, count: Arc<AtomicU64>) -> impl Stream {
    let add = move |bytes: &[u8]| _ = count.fetch_add(bytes.len() as u64, Ordering::Relaxed);
    InspectWriter::new(InspectReader::new(stream, add.clone()), add)
}

/// Carries bytes both ways until both ends have finished, or one has and the other has fallen silent.
pub async fn join(one: impl Stream, other: impl Stream) -> Result<()> {
    join_lingering(one, other, LINGER).await
}

async fn join_lingering(one: impl Stream, other: impl Stream, linger: Duration) -> Result<()> {
    let (passed, half_closed) = (Arc::<AtomicU64>::default(), Notify::new());
    let (one, other) = (split(counted(one, passed.clone())), split(other));
    let both = async { tokio::try_join!(pour(one.0, other.1, &half_closed), pour(other.0, one.1, &half_closed)) };
    let silence = async {
        half_closed.notified().await;
        passed.store(1, Ordering::Relaxed);
        while passed.swap(0, Ordering::Relaxed) > 0 {
            sleep(linger).await;
        }
    };
    tokio::select! {
        biased;
        finished = both => Ok(finished.map(drop)?),
        () = silence => bail!("one end closed it, and the other did not"),
    }
}

async fn pour(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin, ended: &Notify) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER];
    while let read @ 1.. = from.read(&mut buffer).await? {
        to.write_all(&buffer[..read]).await?;
        to.flush().await?;
    }
    ended.notify_one();
    to.shutdown().await
}

#[cfg(test)]
mod tests {
    use tokio::io::duplex;

    use super::*;

    #[tokio::test]
    async fn a_half_closed_connection_carries_its_answer_but_does_not_wait_for_ever() {
        for (linger, answers) in [(LINGER, true), (Duration::from_millis(1), false)] {
            let ((mut client, near), (far, mut server)) = (duplex(64), duplex(64));
            let joined = tokio::spawn(join_lingering(near, far, linger));
            client.write_all(b"question, ").await.unwrap();
            client.shutdown().await.unwrap();
            let mut heard = String::new();
            server.read_to_string(&mut heard).await.unwrap();
            if answers {
                server.write_all(b"answer").await.unwrap();
                server.shutdown().await.unwrap();
            }
            client.read_to_string(&mut heard).await.unwrap();
            assert_eq!(heard, if answers { "question, answer" } else { "question, " });
            assert_eq!(joined.await.unwrap().is_ok(), answers);
        }
    }
}
