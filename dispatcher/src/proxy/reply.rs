//! A reply, whose body holds on to its instance until the last byte.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::StatusCode;
use hyper::body::{Body, Frame};

use super::client::Busy;
use super::head::{ReplyHead, vet_trailers};
use super::upstream::{Download, Link};
use crate::routing::Lease;

pub struct Reply {
    pub head: ReplyHead,
    pub content: Content,
}

pub enum Content {
    Text(Bytes),
    Relayed(Download, Lease),
}

impl Reply {
    pub fn text(status: StatusCode, text: Bytes) -> Self {
        Self { head: ReplyHead::of_text(status, text.len()), content: Content::Text(text) }
    }
}

/// The body of a reply on its way to the client.
pub struct Delivery {
    content: Content,
    pub busy: Busy,
}

impl Delivery {
    pub fn new(content: Content, busy: Busy) -> Self {
        Self { content, busy }
    }

    /// The instance's connection, if the body is all that is left to move on it.
    pub fn link(&mut self) -> Option<(&mut Link, &mut Busy)> {
        match &mut self.content {
            Content::Relayed(Download::Http1(link), _) if !link.is_sending() => Some((link, &mut self.busy)),
            _ => None,
        }
    }

    /// Moves the rest of the request along while the reply is held up, as its client may not read before it has written.
    pub fn push_upload(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        if let Content::Relayed(Download::Http1(link), _) = &mut self.content { link.push(cx) } else { Ok(()) }
    }

    /// The most that the instance can send into this process while the client takes nothing.
    pub fn read_ahead(&self) -> usize {
        if let Content::Relayed(download, _) = &self.content { download.read_ahead() } else { 0 }
    }
}

impl Body for Delivery {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { content, busy } = self.get_mut();
        let mut frame = match content {
            Content::Text(text) => (!text.is_empty()).then(|| Ok(Frame::data(std::mem::take(text)))),
            Content::Relayed(download, _) => ready!(download.poll_frame(cx)),
        };
        if let Some(Ok(frame)) = &mut frame {
            busy.count_bytes(frame.data_ref().map_or(0, Bytes::len));
            if let Some(trailers) = frame.trailers_mut() {
                vet_trailers(trailers);
            }
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        match &self.content {
            Content::Text(text) => text.is_empty(),
            Content::Relayed(download, _) => download.is_end_stream(),
        }
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        if let Content::Relayed(Download::Http1(link), lease) =
            std::mem::replace(&mut self.content, Content::Text(Bytes::new()))
            && link.is_reusable()
        {
            self.busy.client.worker.pool.put(lease.instance(), link);
        }
    }
}
