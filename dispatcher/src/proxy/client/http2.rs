//! A client that speaks HTTP/2: a task for each request.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Poll, ready};

use bytes::{Buf, Bytes};
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::Request;
use hyper::body::{Body, Frame};

use super::activity::{Held, Order};
use super::service::Call;
use super::{Client, Stream};
use crate::limits::{MAX_HEAD, MAX_STREAMS, UPLOAD_WINDOW};
use crate::proxy::head::{Parsed, fields_of};
use crate::proxy::reply::Delivery;
use crate::proxy::upload::{Inflow, Upload};

const SEND_BUFFER: usize = 64 * 1024;

pub async fn speak(client: &Rc<Client>, stream: Stream) -> io::Result<()> {
    client.activity.switched_to_http2();
    let handshake = h2::server::Builder::new()
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEAD as u32)
        .max_send_buffer_size(SEND_BUFFER)
        .initial_window_size(UPLOAD_WINDOW as u32)
        .initial_connection_window_size(UPLOAD_WINDOW as u32)
        .handshake(stream);
    let mut connection = handshake.await.map_err(io::Error::other)?;
    let mut finishing = false;
    poll_fn(|cx| {
        if client.activity.order(cx) == Order::Finish && !std::mem::replace(&mut finishing, true) {
            connection.graceful_shutdown();
        }
        while let Some(accepted) = ready!(connection.poll_accept(cx)) {
            let (request, responder) = accepted.map_err(io::Error::other)?;
            tokio::task::spawn_local(respond(client, request, responder));
        }
        Poll::Ready(Ok(()))
    })
    .await
}

/// A stream that is dropped unfinished is reset.
fn respond(
    client: &Rc<Client>,
    request: Request<RecvStream>,
    mut responder: SendResponse<Parcel>,
) -> impl Future<Output = Option<()>> + use<> {
    let (parts, body) = request.into_parts();
    let (fields, streams) = (&fields_of(&parts.headers), !body.is_end_stream());
    let parsed = Parsed { method: parts.method, uri: parts.uri, version: parts.version, fields, streams };
    let mut call = Call::new(client, parsed);
    let upload = if streams { Upload::new(Inflow::Http2(body), client) } else { Upload::default() };
    async move {
        let reply = tokio::select! {
            biased;
            // First, so that a stream which is reset as it opens costs an instance nothing.
            _ = poll_fn(|cx| responder.poll_reset(cx)) => return None,
            reply = call.answer(upload) => reply,
        };
        let (head, mut delivery) = call.conclude(reply);
        let mut outlet = responder.send_response(head.into_http2()?, delivery.is_end_stream()).ok()?;
        if !delivery.is_end_stream() && deliver(&mut delivery, &mut outlet).await.is_none() {
            outlet.send_reset(Reason::INTERNAL_ERROR);
        }
        Some(())
    }
}

/// `None` if either side fails.
async fn deliver(delivery: &mut Delivery, outlet: &mut SendStream<Parcel>) -> Option<()> {
    let mut is_first = true;
    loop {
        let next = poll_fn(|cx| match Pin::new(&mut *delivery).poll_frame(cx) {
            Poll::Ready(frame) => Poll::Ready(frame.transpose().ok()),
            Poll::Pending => outlet.poll_reset(cx).map(|_| None),
        });
        let (bytes, is_last) = match next.await?.map(Frame::into_data) {
            Some(Ok(bytes)) => (bytes, delivery.is_end_stream()),
            Some(Err(frame)) => return outlet.send_trailers(frame.into_trailers().ok()?).ok(),
            None => (Bytes::new(), true),
        };
        let parcel = Parcel { _held: Held::new(&delivery.busy.client.activity, bytes.len()), bytes };
        if !std::mem::take(&mut is_first) && parcel.has_remaining() {
            wait_for_window(delivery, outlet).await?;
        }
        outlet.send_data(parcel, is_last).ok()?;
        if is_last {
            return Some(());
        }
    }
}

/// Until the client has room for more than it has been sent.
async fn wait_for_window(delivery: &mut Delivery, outlet: &mut SendStream<Parcel>) -> Option<()> {
    delivery.busy.held.set(delivery.read_ahead());
    delivery.busy.client.activity.awaiting_window(true);
    outlet.reserve_capacity(1);
    let mut open = true;
    while open && outlet.capacity() == 0 {
        open = matches!(poll_fn(|cx| outlet.poll_capacity(cx)).await, Some(Ok(_)));
    }
    delivery.busy.client.activity.awaiting_window(false);
    delivery.busy.held.set(0);
    open.then_some(())
}

/// Bytes of a reply, which count against the connection for as long as they wait for its flow control.
struct Parcel {
    bytes: Bytes,
    _held: Held,
}

impl Buf for Parcel {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }
}
