//! Accepting connections, within limits.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tracing::{debug, warn};

const MAX_CONNECTIONS: usize = 512;
/// For a handshake, and for the head of each request.
const PATIENCE: Duration = Duration::from_secs(10);
/// Ends a client that sends or reads too slowly. A browser just connects again.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(600);

/// Who is at the other end of a request.
#[derive(Clone, Copy)]
pub struct Peer {
    pub ip: IpAddr,
    pub tls: bool,
}

pub async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, router: Router) -> ! {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let place = places.clone().acquire_owned().await;
        let (stream, address) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                warn!("cannot accept a connection: {error}");
                sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        let router = router.clone().layer(Extension(Peer { ip: address.ip(), tls: tls.is_some() }));
        let tls = tls.clone();
        tokio::spawn(async move {
            let outcome = async {
                stream.set_nodelay(true)?;
                match tls {
                    Some(tls) => converse(timeout(PATIENCE, tls.accept(stream)).await??, router).await,
                    None => converse(stream, router).await,
                }
            };
            if let Err(error) = outcome.await {
                debug!("the connection from {address} ended: {error:#}");
            }
            drop(place);
        });
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router) -> anyhow::Result<()> {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE);
    let mut connection = builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    if let Ok(outcome) = timeout(MAX_CONNECTION_AGE, &mut connection).await {
        return Ok(outcome?);
    }
    std::pin::Pin::new(&mut connection).graceful_shutdown();
    Ok(timeout(PATIENCE, connection).await??)
}
