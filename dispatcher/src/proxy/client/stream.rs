//! A client's socket, which reports its progress and can take back bytes that were read too early.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use nix::libc::{MSG_MORE, MSG_NOSIGNAL};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;

use super::Client;
use super::framing::Framing;

pub enum Transport {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

pub struct Stream {
    pub transport: Transport,
    /// For as long as the bytes are HTTP/1.
    pub framing: Option<Framing>,
    unread: Bytes,
    client: Rc<Client>,
}

impl Stream {
    pub fn new(transport: Transport, client: Rc<Client>) -> Self {
        Self { transport, framing: Some(Framing::default()), unread: Bytes::new(), client }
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
        let count = self.read(&mut first).await?;
        self.put_back(&first[..count]);
        Ok(())
    }
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.unread.is_empty() {
            let before = buf.filled().len();
            ready!(match &mut this.transport {
                Transport::Plain(socket) => Pin::new(socket).poll_read(cx, buf),
                Transport::Tls(tls) => Pin::new(tls).poll_read(cx, buf),
            })?;
            if this.framing.as_mut().is_some_and(|framing| framing.finds_ambiguity(&buf.filled()[before..])) {
                this.client.ambiguous.set(true);
            }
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
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { transport, client, .. } = self.get_mut();
        let polled = match transport {
            // Held back for the close that follows, the last bytes share a packet with it.
            Transport::Plain(socket) => poll_send(socket, cx, bufs, if client.is_closing() { MSG_MORE } else { 0 }),
            Transport::Tls(tls) => Pin::new(tls).poll_write_vectored(cx, bufs),
        };
        client.activity.awaiting_write(polled.is_pending());
        polled
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let polled = match &mut self.transport {
            Transport::Plain(_) => Poll::Ready(Ok(())),
            Transport::Tls(tls) => Pin::new(tls).poll_flush(cx),
        };
        self.client.activity.awaiting_flush(polled.is_pending());
        polled
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.transport {
            Transport::Plain(socket) => Pin::new(socket).poll_shutdown(cx),
            Transport::Tls(tls) => Pin::new(tls).poll_shutdown(cx),
        }
    }
}

fn poll_send(socket: &TcpStream, cx: &mut Context<'_>, bufs: &[IoSlice<'_>], flags: i32) -> Poll<io::Result<usize>> {
    loop {
        ready!(socket.poll_write_ready(cx))?;
        let send = || SockRef::from(socket).send_vectored_with_flags(bufs, flags | MSG_NOSIGNAL);
        match socket.try_io(Interest::WRITABLE, send) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            sent => return Poll::Ready(sent),
        }
    }
}
