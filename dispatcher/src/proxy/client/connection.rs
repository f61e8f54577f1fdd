//! The life of a client's connection.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::activity::Order;
use super::stream::Stream;
use super::{Busy, Client, Handover, Service};
use crate::limits::{MAX_HEAD, MAX_STREAMS};
use crate::proxy::upstream::Link;
use crate::proxy::worker::LocalExecutor;

const MAX_BUFFER: usize = 256 * 1024;
const LINGER: Duration = Duration::from_secs(5);

/// Why hyper gave the socket back.
enum Pause {
    Ended,
    Malformed,
    Idle,
    Http2,
}

pub async fn serve(client: Rc<Client>, socket: TcpStream) {
    let mut serving = pin!(converse(&client, Stream::new(socket, client.clone())));
    let ending = poll_fn(|cx| match client.activity.order(cx) {
        Order::Abort => Poll::Ready(Err(io::ErrorKind::TimedOut.into())),
        _ => serving.as_mut().poll(cx),
    });
    if let Err(error) = ending.await {
        tracing::debug!("connection from {:?}: {error}", client.origin.address);
    }
}

/// Each phase is boxed, so that an idle connection holds the memory of none.
async fn converse(client: &Rc<Client>, mut stream: Stream) -> io::Result<()> {
    loop {
        let pause;
        (stream, pause) = Box::pin(speak_http1(client, stream)).await?;
        match (pause, client.handover.take().map(|handover| *handover)) {
            (_, Some(Handover::Tunnel(link, _lease))) => return Box::pin(tunnel(client, stream, link)).await,
            (Pause::Http2, _) => return Box::pin(speak_http2(client, stream)).await,
            (Pause::Ended, _) if !client.activity.unread_upload.get() => return Ok(()),
            (Pause::Ended | Pause::Malformed, _) => return Box::pin(linger(client, stream)).await,
            (Pause::Idle, _) => {
                let finish =
                    poll_fn(
                        |cx| if client.activity.order(cx) >= Order::Finish { Poll::Ready(()) } else { Poll::Pending },
                    );
                tokio::select! {
                    biased;
                    input = stream.wait_for_input() => input?,
                    () = finish => return Ok(()),
                }
                client.activity.resume();
            }
        }
    }
}

async fn speak_http1(client: &Rc<Client>, stream: Stream) -> io::Result<(Stream, Pause)> {
    let mut connection = http1::Builder::new()
        .header_read_timeout(None)
        .max_header_size(MAX_HEAD)
        .max_buf_size(MAX_BUFFER)
        .serve_connection(TokioIo::new(stream), Service(client.clone()));
    let pause = poll_fn(|cx| match connection.poll_without_shutdown(cx) {
        Poll::Ready(Ok(())) => Poll::Ready(Ok(Pause::Ended)),
        Poll::Ready(Err(error)) if error.is_parse_version_h2() => Poll::Ready(Ok(Pause::Http2)),
        Poll::Ready(Err(error)) if error.is_parse() => Poll::Ready(Ok(Pause::Malformed)),
        Poll::Ready(Err(error)) => Poll::Ready(Err(io::Error::other(error))),
        Poll::Pending if client.activity.order(cx) == Order::Serve => Poll::Pending,
        Poll::Pending if client.activity.is_quiet() => Poll::Ready(Ok(Pause::Idle)),
        Poll::Pending => {
            client.activity.resume();
            Poll::Pending
        }
    })
    .await?;
    let parts = connection.into_parts();
    let mut stream = parts.io.into_inner();
    stream.put_back(&parts.read_buf);
    Ok((stream, pause))
}

async fn speak_http2(client: &Rc<Client>, stream: Stream) -> io::Result<()> {
    client.activity.switched_to_http2();
    let mut connection = http2::Builder::new(LocalExecutor)
        .timer(TokioTimer::new())
        .keep_alive_interval(client.limits().stall)
        .keep_alive_timeout(client.limits().stall)
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEAD as u32)
        .max_send_buf_size(MAX_BUFFER / 4)
        .serve_connection(TokioIo::new(stream), Service(client.clone()));
    let mut finishing = false;
    poll_fn(|cx| {
        if client.activity.order(cx) == Order::Finish && !std::mem::replace(&mut finishing, true) {
            Pin::new(&mut connection).graceful_shutdown();
        }
        Pin::new(&mut connection).poll(cx).map_err(io::Error::other)
    })
    .await
}

async fn tunnel(client: &Rc<Client>, mut stream: Stream, mut link: Box<Link>) -> io::Result<()> {
    let _busy = Busy::new(client);
    let (mut instance, early) = link.take_socket().ok_or(io::ErrorKind::ConnectionReset)?;
    stream.write_all(&early).await?;
    stream.flush().await?;
    drop((link, early));
    tokio::io::copy_bidirectional(&mut stream, &mut instance).await.map(drop)
}

/// Closing with input unread would reset the connection, and the client might lose the reply that says why.
async fn linger(client: &Rc<Client>, mut stream: Stream) -> io::Result<()> {
    let _busy = Busy::new(client);
    stream.shutdown().await?;
    tokio::time::timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await?.map(drop)
}
