//! A client's socket, which its connection and the body of its request share, and which reports its progress.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use nix::libc::{MSG_MORE, MSG_NOSIGNAL};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use super::activity::Activity;
use crate::proxy::http1::{Outlet, Wire};

pub type Transport = Either<TcpStream, Box<TlsStream<TcpStream>>>;

#[derive(Clone)]
pub struct Stream {
    wire: Rc<RefCell<Wire<Transport>>>,
    activity: Rc<Activity>,
    /// Whether the connection ends after the current reply.
    pub closing: bool,
    /// Held back for the close that follows, the last bytes share a packet with it.
    corked: bool,
}

impl Stream {
    pub fn new(transport: Transport, activity: Rc<Activity>) -> Self {
        Self { wire: Rc::new(RefCell::new(Wire::new(transport))), activity, closing: false, corked: false }
    }

    pub fn with<T>(&self, act: impl FnOnce(&mut Wire<Transport>) -> T) -> T {
        let mut wire = self.wire.borrow_mut();
        let result = act(&mut wire);
        self.activity.unread.set(wire.unread());
        result
    }

    /// Writes by a system call of the caller's choice, which TLS leaves no room for.
    pub fn poll_write_by(
        &self,
        cx: &mut Context<'_>,
        mut call: impl FnMut(&TcpStream) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        self.write(|transport| {
            let Either::Left(socket) = transport else { return Poll::Ready(Err(io::ErrorKind::Unsupported.into())) };
            loop {
                ready!(socket.poll_write_ready(cx))?;
                match socket.try_io(Interest::WRITABLE, || call(socket)) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    sent => return Poll::Ready(sent),
                }
            }
        })
    }

    /// Ends the connection although the body of a request may still hold the socket.
    pub fn close(self) {
        if Rc::strong_count(&self.wire) > 1 {
            let wire = self.wire.borrow();
            let socket = match &wire.io {
                Either::Left(socket) => socket,
                Either::Right(tls) => tls.get_ref().0,
            };
            drop(SockRef::from(socket).shutdown(Shutdown::Both));
        }
    }

    fn write<T>(&self, write: impl FnOnce(&mut Transport) -> Poll<T>) -> Poll<T> {
        let polled = write(&mut self.wire.borrow_mut().io);
        self.activity.awaiting_write(polled.is_pending());
        polled
    }
}

impl Outlet for Stream {
    fn ending(&mut self) {
        self.corked = self.closing && matches!(self.wire.borrow().io, Either::Left(_));
    }
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(self.with(|wire| wire.poll_raw(cx, buf)))?;
        self.activity.received(buf.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        if self.corked {
            return self
                .poll_write_by(cx, |socket| SockRef::from(socket).send_with_flags(buf, MSG_MORE | MSG_NOSIGNAL));
        }
        self.write(|transport| Pin::new(transport).poll_write(cx, buf))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.write(|transport| Pin::new(transport).poll_write_vectored(cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write(|transport| Pin::new(transport).poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write(|transport| Pin::new(transport).poll_shutdown(cx))
    }
}
