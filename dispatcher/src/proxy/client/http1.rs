//! A client that speaks HTTP/1: one request after another.

use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;

use http::{Method, StatusCode, Version};
use httparse::Status;
use tokio::io::AsyncWriteExt;

use super::activity::Order;
use super::service::Call;
use super::{Client, Stream, splice, tunnel};
use crate::limits::{LINGER, MAX_FIELDS};
use crate::proxy::failure::Failure;
use crate::proxy::head::Parsed;
use crate::proxy::http1::{self, Encoder, Framing, HeadError};
use crate::proxy::reply::Delivery;
use crate::proxy::upload::{Inflow, Upload};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2";

#[derive(PartialEq)]
pub enum Ending {
    Closed,
    /// The client speaks HTTP/2 after all.
    Http2,
}

pub async fn speak(client: &Rc<Client>, stream: &mut Stream) -> io::Result<Ending> {
    let (mut understood, mut is_first) = (true, true);
    while !stream.closing {
        let call = match next_call(client, stream).await {
            Ok(Some(call)) => call,
            Ok(None) if is_first => return Ok(Ending::Http2),
            Err(HeadError::Closed(_)) => break,
            Ok(None) | Err(HeadError::Malformed) => Call::unreadable(client, Failure::MalformedHead),
            Err(HeadError::TooLarge) => Call::unreadable(client, Failure::HeadTooLarge),
        };
        (understood, is_first) = (call.head.is_ok(), false);
        let watched = stream.clone();
        let switched = unless_client_leaves(client, &watched, pin!(respond(client, stream, call))).await?;
        if let Some(delivery) = switched {
            return Box::pin(tunnel::run(stream, delivery)).await.map(|()| Ending::Closed);
        }
    }
    if !understood || stream.with(|wire| !wire.has_whole_body() || (stream.closing && wire.unread() > 0)) {
        Box::pin(linger(client, stream)).await?;
    } else if client.origin.secure {
        // Dropping a plain socket says as much, with one call fewer.
        stream.shutdown().await?;
    }
    Ok(Ending::Closed)
}

/// `None` for the preface of HTTP/2.
fn next_call(client: &Rc<Client>, stream: &Stream) -> impl Future<Output = Result<Option<Call>, HeadError>> {
    poll_fn(|cx| {
        let polled = stream.with(|wire| wire.poll_head(cx, |bytes| parse(client, bytes)));
        if polled.is_pending() {
            let begun = client.activity.unread.get() > 0;
            client.activity.awaiting_head(begun);
            if !begun && client.activity.order(cx) == Order::Finish {
                return Poll::Ready(Err(HeadError::Closed(io::ErrorKind::TimedOut.into())));
            }
        }
        polled
    })
}

fn parse(client: &Rc<Client>, bytes: &[u8]) -> Result<Option<(Option<Call>, usize)>, HeadError> {
    let mut fields = [MaybeUninit::uninit(); MAX_FIELDS];
    let mut request = httparse::Request::new(&mut []);
    let length = match request.parse_with_uninit_headers(bytes, &mut fields) {
        Ok(Status::Complete(length)) => length,
        Ok(Status::Partial) => return Ok(None),
        Err(_) if bytes.starts_with(HTTP2_PREFACE) => return Ok(Some((None, 0))),
        Err(error) => return Err(error.into()),
    };
    let parsed = Parsed {
        method: Method::try_from(request.method.unwrap_or_default()).map_err(|_| HeadError::Malformed)?,
        uri: request.path.unwrap_or_default().parse().map_err(|_| HeadError::Malformed)?,
        version: http1::version(request.version),
        fields: request.headers,
        streams: false,
    };
    Ok(Some((Some(Call::new(client, parsed)), length)))
}

/// While a body is awaited, its reader is the one to notice.
fn unless_client_leaves<T>(
    client: &Client,
    stream: &Stream,
    mut work: Pin<&mut impl Future<Output = io::Result<T>>>,
) -> impl Future<Output = io::Result<T>> {
    poll_fn(move |cx| match work.as_mut().poll(cx) {
        Poll::Pending if !client.activity.awaits_upload() => {
            stream.with(|wire| wire.poll_closed(cx)).map(|()| Err(io::ErrorKind::ConnectionAborted.into()))
        }
        polled => polled,
    })
}

/// Returns the instance's side of the connection if it has switched to another protocol.
async fn respond(client: &Rc<Client>, stream: &mut Stream, mut call: Call) -> io::Result<Option<Delivery>> {
    let (version, persistent, framing) = match &call.head {
        Ok(head) => (head.version, head.persistent, head.framing),
        Err(_) => (Version::HTTP_11, false, Framing::None),
    };
    stream.with(|wire| wire.expect_body(framing));
    let upload =
        if framing.is_empty() { Upload::default() } else { Upload::new(Inflow::Http1(stream.clone()), client) };
    let reply = call.answer(upload).await;
    let (mut head, mut delivery) = call.conclude(reply);
    if head.status == StatusCode::SWITCHING_PROTOCOLS {
        stream.write_all(&head.into_http1(Framing::None)).await?;
        return Ok(Some(delivery));
    }

    let framing = match head.framing {
        Framing::Chunked | Framing::UntilClose if version == Version::HTTP_10 => Framing::UntilClose,
        Framing::UntilClose => Framing::Chunked,
        framing => framing,
    };
    stream.closing = !persistent
        || framing == Framing::UntilClose
        || client.worker.draining.get()
        || !has_whole_body(client, stream);
    if stream.closing {
        head.lines.add("connection", b"close");
    } else if version == Version::HTTP_10 {
        head.lines.add("connection", b"keep-alive");
    }
    let head = head.into_http1(framing);
    if let Some(pipe) = splice::pipe_for(client, &mut delivery) {
        Box::pin(splice::run(pipe, stream, head, &mut delivery)).await?;
    } else {
        let mut encoder = Encoder::new(head, framing);
        poll_fn(|cx| match encoder.poll_send(cx, stream, &mut delivery) {
            Poll::Ready(sent) => Poll::Ready(sent.map_err(io::Error::other)),
            Poll::Pending => {
                delivery.push_upload(cx)?;
                Poll::Pending
            }
        })
        .await?;
    }
    Ok(None)
}

/// A body that nobody wants is skipped as far as it has come.
fn has_whole_body(client: &Client, stream: &Stream) -> bool {
    stream.with(|wire| {
        while !client.activity.has_uploads() && matches!(wire.buffered_body(), Ok(Some(_))) {}
        wire.has_whole_body()
    })
}

/// Closing with input unread would reset the connection, and the client might lose the reply that says why.
async fn linger(client: &Client, stream: &mut Stream) -> io::Result<()> {
    stream.shutdown().await?;
    // An HTTP/2 instance may go on reading a body after its reply.
    poll_fn(|_| if client.activity.has_uploads() { Poll::Pending } else { Poll::Ready(()) }).await;
    tokio::time::timeout(LINGER, tokio::io::copy(stream, &mut tokio::io::sink())).await?.map(drop)
}
