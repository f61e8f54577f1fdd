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
use tokio_rustls::TlsAcceptor;

use super::activity::Order;
use super::service::Service;
use super::stream::{Stream, Transport};
use super::{Busy, Bypass, Client, Handover};
use crate::limits::{MAX_HEAD, MAX_STREAMS};
use crate::proxy::upstream::Download;
use crate::proxy::worker::LocalExecutor;

const MAX_BUFFER: usize = 256 * 1024;
const LINGER: Duration = Duration::from_secs(5);

/// Why hyper gave the socket back.
enum Pause {
    Ended,
    Malformed,
    Idle,
    Http2,
    HandedOver(Box<Handover>),
}

pub async fn serve(client: Rc<Client>, socket: TcpStream, tls: Option<TlsAcceptor>) {
    let mut serving = pin!(converse(&client, socket, tls));
    let ending = poll_fn(|cx| match client.activity.order(cx) {
        Order::Abort => Poll::Ready(Err(io::ErrorKind::TimedOut.into())),
        _ => serving.as_mut().poll(cx),
    });
    if let Err(error) = ending.await {
        tracing::debug!("connection from {}: {error}", client.origin.ip);
    }
    // A handover that never began refers back to the client.
    client.handover.take();
}

/// Each phase is boxed, so that an idle connection holds the memory of none.
async fn converse(client: &Rc<Client>, socket: TcpStream, tls: Option<TlsAcceptor>) -> io::Result<()> {
    let transport = match tls {
        Some(tls) => Box::pin(shake_hands(client, socket, tls)).await?,
        None => Transport::Plain(socket),
    };
    let chose_http2 = matches!(&transport, Transport::Tls(tls) if tls.get_ref().1.alpn_protocol() == Some(b"h2"));
    let mut stream = Stream::new(transport, client.clone());
    if chose_http2 {
        return Box::pin(speak_http2(client, stream)).await;
    }
    loop {
        let pause;
        (stream, pause) = Box::pin(speak_http1(client, stream)).await?;
        let goes_on = match pause {
            Pause::Http2 => return Box::pin(speak_http2(client, stream)).await,
            Pause::Ended if !client.activity.unread_upload.get() => false,
            Pause::Ended | Pause::Malformed => return Box::pin(linger(client, stream)).await,
            Pause::HandedOver(handover) => Box::pin(take_over(&mut stream, *handover)).await?,
            Pause::Idle => rest(client, &mut stream).await?,
        };
        if !goes_on {
            break;
        }
    }
    // Dropping a plain socket says as much, with one call fewer.
    if client.origin.secure { stream.shutdown().await } else { Ok(()) }
}

async fn shake_hands(client: &Client, socket: TcpStream, tls: TlsAcceptor) -> io::Result<Transport> {
    client.activity.received();
    let stream = tls.accept(socket).await?;
    client.activity.shook_hands();
    Ok(Transport::Tls(Box::new(stream)))
}

/// Returns whether the client spoke again before the connection was told to finish.
async fn rest(client: &Client, stream: &mut Stream) -> io::Result<bool> {
    let finish = poll_fn(|cx| if client.activity.order(cx) >= Order::Finish { Poll::Ready(()) } else { Poll::Pending });
    tokio::select! {
        biased;
        input = stream.wait_for_input() => input?,
        () = finish => return Ok(false),
    }
    client.activity.resume();
    Ok(true)
}

/// Returns whether the connection can carry another request afterwards.
async fn take_over(stream: &mut Stream, handover: Handover) -> io::Result<bool> {
    let Handover { bypass, download, lease, busy } = handover;
    let last = busy.client.last_reply.replace(false);
    match bypass {
        Bypass::Tunnel => tunnel(stream, download, busy).await.map(|()| false),
        Bypass::Splice(splice) => splice.run(stream, download, lease, busy).await.map(|()| !last),
    }
}

async fn speak_http1(client: &Rc<Client>, stream: Stream) -> io::Result<(Stream, Pause)> {
    let mut connection = http1::Builder::new()
        .header_read_timeout(None)
        .max_header_size(MAX_HEAD)
        .max_buf_size(MAX_BUFFER)
        .serve_connection(TokioIo::new(stream), Service(client.clone()));
    let pause = poll_fn(|cx| match connection.poll_without_shutdown(cx) {
        Poll::Ready(Ok(())) | Poll::Pending
            if client.activity.flushed.get()
                && let Some(handover) = client.handover.take() =>
        {
            Poll::Ready(Ok(Pause::HandedOver(handover)))
        }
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

async fn speak_http2(client: &Rc<Client>, mut stream: Stream) -> io::Result<()> {
    stream.framing = None;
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

async fn tunnel(stream: &mut Stream, download: Download, mut busy: Busy) -> io::Result<()> {
    stream.framing = None;
    let (mut instance, early) = download.into_socket().ok_or(io::ErrorKind::ConnectionReset)?;
    for piece in early {
        stream.write_all(&piece).await?;
        busy.count_bytes(piece.len());
    }
    stream.flush().await?;
    let (_, sent) = tokio::io::copy_bidirectional(stream, &mut instance).await?;
    busy.count_bytes(sent as usize);
    Ok(())
}

/// Closing with input unread would reset the connection, and the client might lose the reply that says why.
async fn linger(client: &Rc<Client>, mut stream: Stream) -> io::Result<()> {
    let _busy = Busy::new(client, None);
    stream.shutdown().await?;
    tokio::time::timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await?.map(drop)
}
