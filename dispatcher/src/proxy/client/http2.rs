//! A client that speaks HTTP/2: a task for each request.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use futures::future::LocalBoxFuture;
use http::{Request, Response};
use hyper::body::{Body, Frame, Incoming};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};

use super::activity::{Held, Order};
use super::service::Call;
use super::{Client, Stream};
use crate::limits::{MAX_HEAD, MAX_STREAMS, UPLOAD_WINDOW};
use crate::proxy::head::{Parsed, fields_of};
use crate::proxy::reply::Delivery;
use crate::proxy::upload::{Inflow, Upload};
use crate::proxy::worker::LocalExecutor;

const SEND_BUFFER: usize = 64 * 1024;

pub async fn speak(client: &Rc<Client>, stream: Stream) -> io::Result<()> {
    client.activity.switched_to_http2();
    let caller = client.clone();
    let mut connection = http2::Builder::new(LocalExecutor)
        .timer(TokioTimer::new())
        .auto_date_header(false)
        .keep_alive_interval(client.limits().stall)
        .keep_alive_timeout(client.limits().stall)
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEAD as u32)
        .max_send_buf_size(SEND_BUFFER)
        .initial_connection_window_size(UPLOAD_WINDOW as u32)
        .serve_connection(TokioIo::new(stream), service_fn(move |request| respond(&caller, request)));
    let mut finishing = false;
    poll_fn(|cx| {
        if client.activity.order(cx) == Order::Finish && !std::mem::replace(&mut finishing, true) {
            Pin::new(&mut connection).graceful_shutdown();
        }
        Pin::new(&mut connection).poll(cx).map_err(io::Error::other)
    })
    .await
}

fn respond(client: &Rc<Client>, request: Request<Incoming>) -> LocalBoxFuture<'static, io::Result<Response<Parcels>>> {
    let (parts, body) = request.into_parts();
    let (fields, streams) = (&fields_of(&parts.headers), !body.is_end_stream());
    let mut call =
        Call::new(client, Parsed { method: parts.method, uri: parts.uri, version: parts.version, fields, streams });
    let upload = if streams { Upload::new(Inflow::Http2(body), client) } else { Upload::default() };
    Box::pin(async move {
        let reply = call.answer(upload).await;
        let (head, delivery) = call.conclude(reply);
        Ok(head.into_http2().ok_or(io::ErrorKind::InvalidData)?.map(|()| Parcels(delivery)))
    })
}

/// A body that tells its connection how much of it waits for the client's flow control.
struct Parcels(Delivery);

/// hyper may keep it long after the body is gone.
struct Parcel {
    bytes: Bytes,
    _held: Held,
}

impl Body for Parcels {
    type Data = Parcel;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Parcel>>>> {
        let delivery = &mut self.get_mut().0;
        let polled = Pin::new(&mut *delivery).poll_frame(cx);
        delivery.busy.held.set(if polled.is_ready() { delivery.read_ahead() } else { 0 });
        let activity = &delivery.busy.client.activity;
        activity.awaiting_window(polled.is_ready());
        polled.map_ok(|frame| frame.map_data(|bytes| Parcel { _held: Held::new(activity, bytes.len()), bytes }))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }
}

impl Drop for Parcels {
    fn drop(&mut self) {
        self.0.busy.client.activity.awaiting_window(false);
    }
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
