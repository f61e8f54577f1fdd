//! Writes one message, in as few calls as its body allows.

use std::io::{self, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame};
use tokio::io::AsyncWrite;

use super::Framing;
use crate::proxy::head::Lines;

/// What is ready of the body is gathered up to this size. Nothing waits for more.
const BATCH: usize = 32 * 1024;

pub trait Outlet: AsyncWrite + Unpin {
    /// What is written from now on is the last of the message.
    fn ending(&mut self) {}
}

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error(transparent)]
    Body(io::Error),
    #[error(transparent)]
    Socket(#[from] io::Error),
}

pub struct Encoder {
    out: Vec<u8>,
    written: usize,
    /// A length counts down.
    framing: Framing,
    /// How the body ended. What came before a failure is still written.
    end: Option<io::Result<()>>,
}

impl Encoder {
    pub fn new(head: Vec<u8>, framing: Framing) -> Self {
        Self { out: head, written: 0, framing, end: framing.is_empty().then_some(Ok(())) }
    }

    pub fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        outlet: &mut impl Outlet,
        body: &mut (impl Body<Data = Bytes, Error = io::Error> + Unpin),
    ) -> Poll<Result<(), SendError>> {
        loop {
            while self.end.is_none()
                && self.out.len() < BATCH
                && let Poll::Ready(frame) = Pin::new(&mut *body).poll_frame(cx)
            {
                self.end = frame.transpose().and_then(|frame| self.add(frame, body.is_end_stream())).transpose();
            }
            if self.out.is_empty() {
                self.out = Vec::new();
                ready!(Pin::new(outlet).poll_flush(cx))?;
                return self.end.take().map_or(Poll::Pending, |end| Poll::Ready(end.map_err(SendError::Body)));
            }
            if self.end.is_some() {
                outlet.ending();
            }
            match ready!(Pin::new(&mut *outlet).poll_write(cx, &self.out[self.written..]))? {
                0 => return Poll::Ready(Err(SendError::Socket(io::ErrorKind::WriteZero.into()))),
                count => self.written += count,
            }
            if self.written == self.out.len() {
                self.out.clear();
                self.written = 0;
            }
        }
    }

    /// Returns `Some` if the body has ended.
    fn add(&mut self, frame: Option<Frame<Bytes>>, last: bool) -> io::Result<Option<()>> {
        let data = frame.as_ref().and_then(Frame::data_ref);
        let last = last || data.is_none();
        let data = data.map_or(&[][..], |data| data);
        match &mut self.framing {
            Framing::Chunked => {
                if !data.is_empty() {
                    self.out.reserve(data.len() + 32);
                    write!(self.out, "{:x}\r\n", data.len())?;
                    self.out.extend_from_slice(data);
                    self.out.extend_from_slice(b"\r\n");
                }
                if last {
                    let trailers = frame.as_ref().and_then(Frame::trailers_ref).map(Lines::from_map);
                    for part in [&b"0\r\n"[..], trailers.as_ref().map_or(&[][..], Lines::as_bytes), b"\r\n"] {
                        self.out.extend_from_slice(part);
                    }
                }
            }
            Framing::Length(left) => {
                let rest = left.checked_sub(data.len() as u64).filter(|&rest| !last || rest == 0);
                *left = rest.ok_or_else(|| io::Error::other("the body is not of its stated length"))?;
                self.out.extend_from_slice(data);
            }
            Framing::None | Framing::UntilClose => self.out.extend_from_slice(data),
        }
        Ok(last.then_some(()))
    }
}
