//! A client's socket, which reports its progress and can take back bytes that were read too early.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::Client;

pub struct Stream {
    transport: TcpStream,
    unread: Bytes,
    client: Rc<Client>,
}

impl Stream {
    pub fn new(transport: TcpStream, client: Rc<Client>) -> Self {
        Self { transport, unread: Bytes::new(), client }
    }

    /// Copies the bytes, so as not to keep the large buffer that they lie in.
    pub fn put_back(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.unread = [bytes, &self.unread].concat().into();
        }
    }

    /// Waits for input without holding a buffer for it.
    pub async fn wait_for_input(&mut self) -> io::Result<()> {
        let mut first = [0];
        let count = tokio::io::AsyncReadExt::read(self, &mut first).await?;
        self.put_back(&first[..count]);
        Ok(())
    }

    fn wrote<T>(&self, polled: Poll<T>) -> Poll<T> {
        self.client.activity.awaiting_write(polled.is_pending());
        polled
    }
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.unread.is_empty() {
            ready!(Pin::new(&mut this.transport).poll_read(cx, buf))?;
        } else {
            buf.put_slice(&this.unread.split_to(this.unread.len().min(buf.remaining())));
        }
        this.client.activity.received();
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.transport).poll_write_vectored(cx, bufs);
        self.wrote(polled)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_shutdown(cx)
    }
}
