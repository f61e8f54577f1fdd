//! The messages that come in on one connection.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use hyper::body::Frame;
use tokio::io::{AsyncRead, ReadBuf};

use super::Framing;
use super::decoder::{Decoder, has_blank_line};
use crate::limits::MAX_HEAD;

const BODY_READ: usize = 64 * 1024;
/// Enough for most replies whole, and little to copy of one that is then spliced.
const HEAD_READ: usize = 32 * 1024;

thread_local! {
    /// Every read lands here first, so a connection holds only the bytes that it has not yet used.
    static LANDING: RefCell<Box<[u8]>> = RefCell::new(vec![0; BODY_READ].into());
}

#[derive(Debug, thiserror::Error)]
pub enum HeadError {
    #[error(transparent)]
    Closed(#[from] io::Error),
    #[error("the head is malformed")]
    Malformed,
    #[error("the head is too large")]
    TooLarge,
}

impl From<httparse::Error> for HeadError {
    fn from(error: httparse::Error) -> Self {
        if error == httparse::Error::TooManyHeaders { Self::TooLarge } else { Self::Malformed }
    }
}

pub struct Wire<S> {
    pub io: S,
    inbox: BytesMut,
    /// How much of the inbox is known to hold no whole head.
    searched: usize,
    body: Decoder,
}

impl<S: AsyncRead + Unpin> Wire<S> {
    pub fn new(io: S) -> Self {
        Self { io, inbox: BytesMut::new(), searched: 0, body: Decoder::new(Framing::None) }
    }

    /// `parse` returns a head with its length in bytes, or `None` if it needs more.
    pub fn poll_head<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut parse: impl FnMut(&[u8]) -> Result<Option<(T, usize)>, HeadError>,
    ) -> Poll<Result<T, HeadError>> {
        loop {
            self.inbox.advance(self.inbox.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count());
            if self.inbox.len() > self.searched {
                let bytes = &self.inbox[..self.inbox.len().min(MAX_HEAD)];
                // Parsing anew for each byte of a head that trickles in would take quadratic time.
                if (self.searched == 0 || has_blank_line(bytes, self.searched))
                    && let Some((head, length)) = parse(bytes)?
                {
                    self.searched = 0;
                    self.inbox.advance(length);
                    self.release();
                    return Poll::Ready(Ok(head));
                }
                if bytes.len() == MAX_HEAD {
                    return Poll::Ready(Err(HeadError::TooLarge));
                }
                self.searched = bytes.len();
            }
            if !ready!(self.poll_fill(cx, HEAD_READ))? {
                return Poll::Ready(Err(HeadError::Closed(io::ErrorKind::UnexpectedEof.into())));
            }
        }
    }

    pub fn expect_body(&mut self, framing: Framing) {
        self.body = Decoder::new(framing);
    }

    pub fn poll_body(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        loop {
            match self.buffered_body()? {
                None if !self.body.is_done() => {}
                frame => return Poll::Ready(frame.map(Ok)),
            }
            if !ready!(self.poll_fill(cx, BODY_READ))? {
                self.body.close()?;
            }
        }
    }

    /// The next piece of the body, if it has been read already.
    pub fn buffered_body(&mut self) -> io::Result<Option<Frame<Bytes>>> {
        self.body.decode(&mut self.inbox)
    }

    pub fn has_whole_body(&self) -> bool {
        self.body.is_done()
    }

    /// How much is left of a body of stated length.
    pub fn body_left(&self) -> Option<u64> {
        self.body.left()
    }

    /// Reads ahead a little, and is ready if the other end turns out to have gone.
    pub fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while self.inbox.len() < HEAD_READ {
            if !matches!(ready!(self.poll_fill(cx, HEAD_READ)), Ok(true)) {
                return Poll::Ready(());
            }
        }
        Poll::Pending
    }

    /// How many bytes have been read and not used.
    pub fn unread(&self) -> usize {
        self.inbox.len()
    }

    /// Takes them, for another protocol.
    pub fn take_unread(&mut self) -> Bytes {
        std::mem::take(&mut self.inbox).freeze()
    }

    /// Bytes as they come, for another protocol.
    pub fn poll_raw(&mut self, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.inbox.is_empty() {
            return Pin::new(&mut self.io).poll_read(cx, buf);
        }
        buf.put_slice(&self.inbox.split_to(self.inbox.len().min(buf.remaining())));
        self.release();
        Poll::Ready(Ok(()))
    }

    /// Returns whether there was more.
    fn poll_fill(&mut self, cx: &mut Context<'_>, most: usize) -> Poll<io::Result<bool>> {
        self.release();
        LANDING.with_borrow_mut(|landing| {
            let mut read = ReadBuf::new(&mut landing[..most]);
            ready!(Pin::new(&mut self.io).poll_read(cx, &mut read))?;
            if self.inbox.is_empty() {
                self.inbox = read.filled().into();
            } else {
                self.inbox.extend_from_slice(read.filled());
            }
            Poll::Ready(Ok(!read.filled().is_empty()))
        })
    }

    fn release(&mut self) {
        if self.inbox.is_empty() {
            self.inbox = BytesMut::new();
        }
    }
}
