//! Asks an instance whether it is fit to serve.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use bourse_protocol::{AppSpec, HttpVersion};
use http_body_util::Empty;
use hyper::body::Bytes;
use hyper::client::conn::{http1, http2};
use hyper::{Request, StatusCode, header};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

pub const PATIENCE: Duration = Duration::from_secs(2);
const HANGS_UP_WITHIN: Duration = Duration::from_millis(100);

pub enum Health {
    Fit,
    /// It may only be busy.
    Silent,
    Unfit(String),
}

pub async fn check(address: SocketAddr, spec: &AppSpec, patience: Duration) -> Health {
    if spec.service.is_some() {
        return check_port(address).await;
    }
    if spec.machine.is_some() {
        return check_guests_port(address).await;
    }
    let path = spec.health.as_deref().unwrap_or("/");
    match tokio::time::timeout(patience, status_of(address, path, spec)).await {
        Ok(Ok(status)) if spec.health.is_none() || status.is_success() || status.is_redirection() => Health::Fit,
        Ok(Ok(status)) => Health::Unfit(format!("{path} answers {status}")),
        Ok(Err(error)) => Health::Unfit(format!("no HTTP reply on {address}: {}", error.root_cause())),
        Err(_) => Health::Silent,
    }
}

/// A service may speak any protocol, so it is fit if it takes a connection and does not hang up at once, as an engine's
/// port proxy does for a container that is not listening yet.
async fn check_port(address: SocketAddr) -> Health {
    match tokio::time::timeout(PATIENCE, TcpStream::connect(address)).await {
        Ok(Ok(stream)) => match tokio::time::timeout(HANGS_UP_WITHIN, stream.peek(&mut [0])).await {
            Ok(Ok(0) | Err(_)) => Health::Unfit(format!("{address} hangs up")),
            Ok(Ok(_)) | Err(_) => Health::Fit,
        },
        Ok(Err(error)) => Health::Unfit(format!("cannot connect to {address}: {error}")),
        Err(_) => Health::Silent,
    }
}

/// QEMU takes connections for a guest that is booting or paused, and leaves them waiting. Only one that is awake reacts
/// when a client hangs up, and only then does it mean anything that a connection stays open.
async fn check_guests_port(address: SocketAddr) -> Health {
    let react = async {
        let mut stream = TcpStream::connect(address).await?;
        stream.shutdown().await?;
        stream.peek(&mut [0]).await
    };
    match tokio::time::timeout(PATIENCE, react).await {
        Ok(_) => check_port(address).await,
        Err(_) => Health::Silent,
    }
}

async fn status_of(address: SocketAddr, path: &str, spec: &AppSpec) -> Result<StatusCode> {
    // Many frameworks refuse a request for a host that is not theirs.
    let host = spec.hosts.iter().find(|host| !host.starts_with('*')).cloned().unwrap_or_else(|| address.to_string());
    let request = Request::builder().header(header::USER_AGENT, "bourse-health");
    let (io, body) = (TokioIo::new(TcpStream::connect(address).await?), Empty::<Bytes>::new());
    let reply = if spec.protocol == HttpVersion::Http2 {
        // Here the host goes in the target: a `Host` that differs from it is malformed (RFC 9113, section 8.3.1).
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), io).await?;
        tokio::spawn(connection);
        sender.send_request(request.uri(format!("http://{host}{path}")).body(body)?).await
    } else {
        let (mut sender, connection) = http1::handshake(io).await?;
        tokio::spawn(connection);
        sender.send_request(request.uri(path).header(header::HOST, host).body(body)?).await
    };
    Ok(reply?.status())
}

#[cfg(test)]
mod tests {
    use bourse_protocol::{Mib, Program};
    use hyper::service::service_fn;
    use hyper_util::server::conn::auto;

    use super::*;

    #[tokio::test]
    async fn a_check_names_the_applications_host_once_in_either_protocol() -> Result<()> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let answer = async |request: Request<_>| {
            let header = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
            let status = if header.xor(request.uri().host()) == Some("shop.test") { 200 } else { 400 };
            hyper::Response::builder().status(status).body(Empty::<Bytes>::new())
        };
        let mut spec = AppSpec::new(Mib(64), Program::Process(Default::default()));
        spec.hosts = vec!["*.test".into(), "shop.test".into()];
        for protocol in [HttpVersion::Http1, HttpVersion::Http2] {
            spec.protocol = protocol;
            let serve = async {
                let io = TokioIo::new(listener.accept().await.unwrap().0);
                let _ = auto::Builder::new(TokioExecutor::new()).serve_connection(io, service_fn(answer)).await;
            };
            assert_eq!(tokio::join!(status_of(address, "/up", &spec), serve).0?, 200);
        }
        Ok(())
    }
}
