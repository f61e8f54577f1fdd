//! The body of a reply, which holds on to its instance until the last byte.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use hyper::body::{Body, Frame, SizeHint};

use super::client::Busy;
use super::upstream::Download;
use crate::routing::Lease;

pub struct Reply {
    content: Content,
    /// Set by the connection that it goes out on.
    pub busy: Option<Busy>,
}

enum Content {
    Text(Bytes),
    Instance(Download, Lease),
}

impl Reply {
    pub fn empty() -> Self {
        Self { content: Content::Text(Bytes::new()), busy: None }
    }

    pub fn text(status: StatusCode, text: Bytes) -> Response<Self> {
        let mut response = Response::new(Self { content: Content::Text(text), busy: None });
        *response.status_mut() = status;
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        response
    }

    pub fn relay(download: Download, lease: Lease) -> Self {
        Self { content: Content::Instance(download, lease), busy: None }
    }
}

impl Body for Reply {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = match &mut self.get_mut().content {
            Content::Text(text) => (!text.is_empty()).then(|| Ok(Frame::data(std::mem::take(text)))),
            Content::Instance(download, _) => ready!(download.poll_frame(cx)),
        };
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        match &self.content {
            Content::Text(text) => text.is_empty(),
            Content::Instance(download, _) => download.body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.content {
            Content::Text(text) => SizeHint::with_exact(text.len() as u64),
            Content::Instance(download, _) => download.body.size_hint(),
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if let (Content::Instance(download, lease), Some(busy)) = (&mut self.content, &self.busy)
            && let Some(link) = download.take_reusable_link()
        {
            busy.client.worker.pool.put(&lease.instance, link);
        }
    }
}
