//! A request's body, which streams through and can be sent again while it is small.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::client::{Busy, Client};
use crate::limits::MAX_REPLAY;

#[derive(Debug, thiserror::Error)]
pub enum UploadError {
    #[error(transparent)]
    Client(#[from] hyper::Error),
    #[error("the request went to another instance")]
    Superseded,
}

/// One reading of the body. Only the latest may go on.
pub struct Upload(Option<Reading>);

struct Reading {
    source: Rc<RefCell<Source>>,
    number: u32,
    /// What earlier readings took, to be given first.
    replay: Bytes,
}

struct Source {
    body: Incoming,
    /// A body may outlast its reply, and the connection is not idle before its end.
    busy: Busy,
    readings: u32,
    /// All that has been read, unless that is too much.
    kept: Option<Vec<u8>>,
    /// Whether it waits for the client, and whether it has moved since anyone asked.
    pending: bool,
    moved: bool,
    ended: bool,
    broken: bool,
}

impl Upload {
    pub fn new(body: Incoming, client: &Rc<Client>) -> Self {
        Self((!body.is_end_stream()).then(|| {
            let kept = Some(Vec::new());
            let source = Source {
                body,
                busy: Busy::new(client, None),
                readings: 0,
                kept,
                pending: false,
                moved: false,
                ended: false,
                broken: false,
            };
            Reading { source: Rc::new(RefCell::new(source)), number: 0, replay: Bytes::new() }
        }))
    }

    /// Reads from the start again, unless too much has been read. An abandoned HTTP/2 stream reads on by itself, so
    /// what `can_restart` said before a wait may no longer hold.
    pub fn restart(&self) -> Option<Self> {
        self.can_restart().then(|| {
            Self(self.0.as_ref().map(|reading| {
                let mut source = reading.source.borrow_mut();
                source.readings += 1;
                let replay = source.kept.clone().unwrap_or_default().into();
                Reading { source: reading.source.clone(), number: source.readings, replay }
            }))
        })
    }

    pub fn can_restart(&self) -> bool {
        self.holds(|source| source.kept.is_some())
    }

    pub fn is_complete(&self) -> bool {
        self.holds(Source::is_complete)
    }

    pub fn is_intact(&self) -> bool {
        self.holds(|source| !source.broken)
    }

    /// Whether the instance has taken all that the client sent since the last call, with more to come.
    pub fn take_progress(&self) -> bool {
        self.0.as_ref().is_some_and(|reading| {
            let mut source = reading.source.borrow_mut();
            std::mem::take(&mut source.moved) || source.pending
        })
    }

    fn holds(&self, test: impl FnOnce(&Source) -> bool) -> bool {
        self.0.as_ref().is_none_or(|reading| test(&reading.source.borrow()))
    }
}

impl Source {
    fn is_complete(&self) -> bool {
        self.ended || self.body.is_end_stream()
    }

    fn keep(&mut self, frame: &Frame<Bytes>) {
        match (&mut self.kept, frame.data_ref()) {
            (Some(kept), Some(data)) if kept.len() + data.len() <= MAX_REPLAY => kept.extend_from_slice(data),
            _ => self.kept = None,
        }
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        self.busy.client.activity.upload_ended(self.is_complete());
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = UploadError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, UploadError>>> {
        let Some(reading) = &mut self.get_mut().0 else { return Poll::Ready(None) };
        let mut source = reading.source.borrow_mut();
        if reading.number != source.readings {
            return Poll::Ready(Some(Err(UploadError::Superseded)));
        }
        if !reading.replay.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut reading.replay)))));
        }
        let polled = Pin::new(&mut source.body).poll_frame(cx);
        (source.pending, source.moved) = (polled.is_pending(), true);
        // An HTTP/2 body of no stated length is a stream, which may be quiet for as long as it likes.
        if !source.busy.client.activity.multiplexed.get() || source.body.size_hint().exact().is_some() {
            source.busy.client.activity.awaiting_upload(source.pending);
        }
        let frame = ready!(polled);
        match &frame {
            Some(Ok(frame)) => {
                source.ended = frame.is_trailers();
                source.keep(frame);
            }
            Some(Err(_)) => source.broken = true,
            None => source.ended = true,
        }
        Poll::Ready(frame.map(|frame| Ok(frame?)))
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|reading| reading.replay.is_empty()) && self.is_complete()
    }

    fn size_hint(&self) -> SizeHint {
        let Some(reading) = &self.0 else { return SizeHint::with_exact(0) };
        let source = reading.source.borrow();
        let left = if source.is_complete() { Some(0) } else { source.body.size_hint().exact() };
        left.map_or_else(SizeHint::new, |left| SizeHint::with_exact(left + reading.replay.len() as u64))
    }
}
