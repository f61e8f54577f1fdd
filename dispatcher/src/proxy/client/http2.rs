//! A client that speaks HTTP/2: a task for each request.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::{Request, Response, StatusCode};
use hyper::body::{Body, Frame};
use tokio::sync::oneshot;

use super::activity::{Held, Order};
use super::service::Call;
use super::{Client, Stream};
use crate::limits::{MAX_HEAD, MAX_STREAMS, UPLOAD_WINDOW};
use crate::proxy::head::{Parsed, fields_of};
use crate::proxy::reply::Delivery;
use crate::proxy::upload::{Inflow, Upload};
use crate::proxy::worker::PULSE;

const SEND_BUFFER: usize = 64 * 1024;
/// For the bookkeeping of tiny frames, which would otherwise grow with the connection's window.
const FRAME_BUDGET: usize = 512 * 1024;

pub async fn speak(client: &Rc<Client>, stream: Stream) -> io::Result<()> {
    client.activity.switched_to_http2();
    let handshake = h2::server::Builder::new()
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEAD as u32)
        .max_send_buffer_size(SEND_BUFFER)
        .initial_window_size(UPLOAD_WINDOW as u32)
        // Room for every stream, so that uploads which nobody reads cannot hold up the others.
        .initial_connection_window_size(UPLOAD_WINDOW as u32 * MAX_STREAMS)
        .data_frame_budget(FRAME_BUDGET)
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
    let expects_continue = streams && call.head.as_ref().is_ok_and(|head| head.expects_continue);
    let (invitation, mut invited) = expects_continue.then(oneshot::channel).unzip();
    let upload = if streams { Upload::new(Inflow::Http2 { body, invitation }, client) } else { Upload::default() };
    async move {
        let reply = tokio::select! {
            biased;
            // First, so that a stream which is reset as it opens costs an instance nothing.
            _ = poll_fn(|cx| poll_unanswered(cx, &mut responder, &mut invited)) => return None,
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

/// Sends `100 Continue` once the body is `invited`, and is ready if the stream is reset.
fn poll_unanswered(
    cx: &mut Context<'_>,
    responder: &mut SendResponse<Parcel>,
    invited: &mut Option<oneshot::Receiver<()>>,
) -> Poll<Result<Reason, h2::Error>> {
    if let Some(Poll::Ready(invitation)) = invited.as_mut().map(|invited| Pin::new(invited).poll(cx)) {
        *invited = None;
        if invitation.is_ok() {
            let mut go_on = Response::new(());
            *go_on.status_mut() = StatusCode::CONTINUE;
            responder.send_informational(go_on)?;
        }
    }
    responder.poll_reset(cx)
}

/// `None` if either side fails, or the client stalls.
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
            outlet.reserve_capacity(1);
            if outlet.capacity() == 0 {
                Box::pin(wait_for_window(delivery, outlet)).await?;
            }
        }
        outlet.send_data(parcel, is_last).ok()?;
        if is_last {
            return Some(());
        }
    }
}

/// Until the client has room for more than it has been sent.
async fn wait_for_window(delivery: &mut Delivery, outlet: &mut SendStream<Parcel>) -> Option<()> {
    let client = delivery.busy.client.clone();
    delivery.busy.held.set(delivery.read_ahead());
    let opened = poll_fn(|cx| {
        if delivery.push_upload(cx).is_err() {
            return Poll::Ready(None);
        }
        outlet.poll_capacity(cx).map(|capacity| capacity?.ok())
    });
    tokio::select! {
        biased;
        capacity = opened => capacity?,
        () = stall(&client) => return None,
    };
    delivery.busy.held.set(0);
    Some(())
}

/// While the socket is backed up, streams wait their turn through no fault of their own, and the socket is timed.
async fn stall(client: &Client) {
    let mut waited = Duration::ZERO;
    while waited <= client.limits().stall {
        client.worker.pulse.notified().await;
        if !client.activity.is_backed_up() {
            waited += PULSE;
        }
    }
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
