//! The life of a client's connection.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::activity::Order;
use super::stream::{Stream, Transport};
use super::{Client, http1, http2};

pub async fn serve(client: Rc<Client>, socket: TcpStream, tls: Option<TlsAcceptor>) {
    let mut shared = None;
    let ending = {
        let mut serving = pin!(converse(&client, socket, tls, &mut shared));
        poll_fn(|cx| match client.activity.order(cx) {
            Order::Abort => Poll::Ready(Err(io::ErrorKind::TimedOut.into())),
            _ => serving.as_mut().poll(cx),
        })
        .await
    };
    if let Err(error) = ending {
        tracing::debug!("connection from {}: {error}", client.origin.ip);
    }
    if let Some(stream) = shared {
        stream.close();
    }
}

/// The rarer phases are boxed, so that other connections do not carry their memory.
async fn converse(
    client: &Rc<Client>,
    socket: TcpStream,
    tls: Option<TlsAcceptor>,
    shared: &mut Option<Stream>,
) -> io::Result<()> {
    let transport = match tls {
        Some(tls) => Box::pin(shake_hands(client, socket, tls)).await?,
        None => Transport::Left(socket),
    };
    let chose_http2 = matches!(&transport, Transport::Right(tls) if tls.get_ref().1.alpn_protocol() == Some(b"h2"));
    let stream = shared.insert(Stream::new(transport, client.activity.clone()));
    if chose_http2 || http1::speak(client, stream).await? == http1::Ending::Http2 {
        Box::pin(http2::speak(client, stream.clone())).await?;
    }
    Ok(())
}

async fn shake_hands(client: &Client, socket: TcpStream, tls: TlsAcceptor) -> io::Result<Transport> {
    client.activity.awaiting_head(true);
    let stream = tls.accept(socket).await?;
    client.activity.awaiting_head(false);
    Ok(Transport::Right(Box::new(stream)))
}
