//! A request's body, which streams through and can be sent again while it is small.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::RecvStream;
use hyper::body::{Body, Frame};
use tokio::io::AsyncWriteExt;
use tokio::sync::oneshot;

use super::client::{Busy, Client, Stream, Uploading};
use super::head::vet_trailers;
use crate::limits::MAX_REPLAY;

/// One reading of the body. Only the latest may go on.
#[derive(Default)]
pub struct Upload(Option<Reading>);

pub enum Inflow {
    Http1(Stream),
    Http2 {
        body: RecvStream,
        /// Has the stream's task send `100 Continue`.
        invitation: Option<oneshot::Sender<()>>,
    },
}

struct Reading {
    source: Rc<RefCell<Source>>,
    number: u32,
    /// What earlier readings took, to be given first.
    replay: Bytes,
    /// Whether the client may be quiet for as long as it likes.
    patient: bool,
}

struct Source {
    inflow: Inflow,
    /// A body may outlast its reply, and the connection is not idle before its end.
    busy: Busy,
    readings: u32,
    /// All that has been read, unless that is too much.
    kept: Option<Vec<u8>>,
    /// `None` once it has ended.
    state: Option<Uploading>,
    /// Whether it has moved since anyone asked.
    moved: bool,
    broken: bool,
}

impl Upload {
    pub fn new(inflow: Inflow, client: &Rc<Client>) -> Self {
        let (busy, kept) = (Busy::new(client, None), Some(Vec::new()));
        let mut source = Source { inflow, busy, readings: 0, kept, state: None, moved: false, broken: false };
        source.enter(Some(Uploading::Unread));
        Self(Some(Reading { source: Rc::new(RefCell::new(source)), number: 0, replay: Bytes::new(), patient: false }))
    }

    /// Tells a client that has asked to go on with the body, unless the reading has begun.
    pub async fn invite(&self) -> io::Result<()> {
        let stream = self.0.as_ref().and_then(|reading| match &mut *reading.source.borrow_mut() {
            Source { inflow: Inflow::Http1(stream), readings: 0, .. } => Some(stream.clone()),
            Source { inflow: Inflow::Http2 { invitation, .. }, .. } => {
                _ = invitation.take()?.send(());
                None
            }
            _ => None,
        });
        let Some(mut stream) = stream else { return Ok(()) };
        stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").await?;
        stream.flush().await
    }

    /// Reads from the start again, unless too much has been read. An abandoned HTTP/2 stream reads on by itself, so
    /// what `can_restart` said before a wait may no longer hold.
    pub fn restart(&self, patient: bool) -> Option<Self> {
        self.can_restart().then(|| {
            Self(self.0.as_ref().map(|reading| {
                let mut source = reading.source.borrow_mut();
                source.readings += 1;
                let replay = source.kept.clone().unwrap_or_default().into();
                Reading { source: reading.source.clone(), number: source.readings, replay, patient }
            }))
        })
    }

    pub fn can_restart(&self) -> bool {
        self.holds(|source| source.kept.is_some())
    }

    pub fn is_intact(&self) -> bool {
        self.holds(|source| !source.broken)
    }

    /// Whether the instance has taken all that the client sent since the last call, with more to come.
    pub fn take_progress(&self) -> bool {
        self.0.as_ref().is_some_and(|reading| {
            let mut source = reading.source.borrow_mut();
            std::mem::take(&mut source.moved) || source.state.is_some_and(|state| state != Uploading::Unread)
        })
    }

    fn holds(&self, test: impl FnOnce(&Source) -> bool) -> bool {
        self.0.as_ref().is_none_or(|reading| test(&reading.source.borrow()))
    }
}

impl Source {
    fn poll_frame(&mut self, cx: &mut Context<'_>, patient: bool) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let (polled, ended) = match &mut self.inflow {
            Inflow::Http1(stream) => stream.with(|wire| (wire.poll_body(cx), wire.has_whole_body())),
            Inflow::Http2 { body, .. } => (poll_http2(body, cx).map_err(io::Error::other), body.is_end_stream()),
        };
        self.moved = true;
        if polled.is_pending() {
            self.enter(Some(if patient { Uploading::Streaming } else { Uploading::Awaited }));
        }
        let mut frame = ready!(polled).transpose().inspect_err(|_| self.broken = true)?;
        let data = frame.as_ref().and_then(Frame::data_ref);
        self.busy.client.activity.uploaded(data.map_or(0, Bytes::len));
        self.enter((data.is_some() && !ended).then_some(Uploading::Unread));
        if self.state.is_none() {
            self.busy.client.activity.wake_unless(cx);
        }
        if let Some(frame) = &mut frame {
            self.keep(frame);
            if let Some(trailers) = frame.trailers_mut() {
                vet_trailers(trailers);
            }
        }
        Poll::Ready(frame.map(Ok))
    }

    fn enter(&mut self, state: Option<Uploading>) {
        self.busy.client.activity.upload_changed(std::mem::replace(&mut self.state, state), state);
    }

    fn keep(&mut self, frame: &Frame<Bytes>) {
        match (&mut self.kept, frame.data_ref()) {
            (Some(kept), Some(data)) if kept.len() + data.len() <= MAX_REPLAY => kept.extend_from_slice(data),
            _ => self.kept = None,
        }
        // What is not kept may still wait for the instance to take it.
        self.busy.held.set(self.kept.as_ref().map_or(MAX_REPLAY, Vec::len));
    }
}

/// Taking a piece lets the client send as much again.
fn poll_http2(body: &mut RecvStream, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
    let Some(data) = ready!(body.poll_data(cx)?) else {
        return body.poll_trailers(cx).map(|trailers| Some(trailers.transpose()?.map(Frame::trailers)));
    };
    body.flow_control().release_capacity(data.len())?;
    Poll::Ready(Some(Ok(Frame::data(data))))
}

impl Drop for Source {
    fn drop(&mut self) {
        if self.state.is_some() {
            self.enter(None);
            self.busy.client.activity.wake();
        }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Some(reading) = &mut self.get_mut().0 else { return Poll::Ready(None) };
        let mut source = reading.source.borrow_mut();
        if reading.number != source.readings {
            Poll::Ready(Some(Err(io::Error::other("the request went to another instance"))))
        } else if !reading.replay.is_empty() {
            Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut reading.replay)))))
        } else if source.state.is_none() {
            Poll::Ready(None)
        } else {
            source.poll_frame(cx, reading.patient)
        }
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|reading| reading.replay.is_empty() && reading.source.borrow().state.is_none())
    }
}
