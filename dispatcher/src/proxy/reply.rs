//! The body of a reply, which holds on to its instance until the last byte.

use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use hyper::body::{Body, Frame, SizeHint};

use super::client::{Busy, Bypass, Handover};
use super::upstream::Download;
use crate::routing::Lease;

pub struct Reply {
    content: Content,
    busy: Option<Busy>,
}

enum Content {
    Text(Bytes),
    Relayed(Download, Lease),
    Bypassing(Box<(Download, Lease, Bypass)>),
    /// hyper is told this length, and never given the bytes.
    HandedOver(u64),
}

impl Reply {
    pub fn text(status: StatusCode, text: Bytes) -> Response<Self> {
        let mut response = Response::new(Self { content: Content::Text(text), busy: None });
        *response.status_mut() = status;
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        response
    }

    pub fn relay(download: Download, lease: Lease, bypass: Option<Bypass>) -> Self {
        let content = match bypass {
            Some(bypass) => Content::Bypassing(Box::new((download, lease, bypass))),
            None => Content::Relayed(download, lease),
        };
        Self { content, busy: None }
    }

    pub fn instance(&self) -> Option<SocketAddr> {
        match &self.content {
            Content::Relayed(_, lease) => Some(lease.instance.address),
            Content::Bypassing(parts) => Some(parts.1.instance.address),
            Content::Text(_) | Content::HandedOver(_) => None,
        }
    }

    /// Makes it the reply to a request, just before hyper takes it.
    pub fn send_as(&mut self, busy: Busy) {
        if !matches!(self.content, Content::Bypassing(_)) {
            self.busy = Some(busy);
        } else if let Content::Bypassing(parts) = std::mem::replace(&mut self.content, Content::HandedOver(0)) {
            let (download, lease, bypass) = *parts;
            if let Bypass::Splice(splice) = &bypass {
                self.content = Content::HandedOver(splice.length);
            }
            let client = busy.client.clone();
            client.activity.flushed.set(false);
            client.handover.replace(Some(Box::new(Handover { bypass, download, lease, busy })));
        }
    }
}

impl Body for Reply {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self { content, busy } = self.get_mut();
        let polled = match content {
            Content::Text(text) => Poll::Ready((!text.is_empty()).then(|| Ok(Frame::data(std::mem::take(text))))),
            Content::Relayed(download, _) => download.poll_frame(cx),
            Content::Bypassing(_) | Content::HandedOver(_) => Poll::Pending,
        };
        if let Some(busy) = busy {
            busy.client.activity.awaiting_window(polled.is_ready());
        }
        let frame = ready!(polled);
        if let (Some(busy), Some(Ok(frame))) = (busy, &frame) {
            busy.count_bytes(frame.data_ref().map_or(0, Bytes::len));
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        match &self.content {
            Content::Relayed(download, _) => download.body.is_end_stream(),
            _ => self.size_hint().exact() == Some(0),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.content {
            Content::Text(text) => SizeHint::with_exact(text.len() as u64),
            Content::Relayed(download, _) => download.body.size_hint(),
            Content::Bypassing(_) => SizeHint::new(),
            Content::HandedOver(length) => SizeHint::with_exact(*length),
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        let Some(busy) = &self.busy else { return };
        busy.client.activity.awaiting_window(false);
        if let Content::Relayed(download, lease) = &mut self.content
            && let Some(link) = download.take_reusable_link()
        {
            busy.client.worker.pool.put(&lease.instance, link);
        }
    }
}
