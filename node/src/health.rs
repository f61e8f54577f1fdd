//! Asks an instance whether it is fit to serve.

use std::net::SocketAddr;
use std::time::Duration;

use bourse_protocol::{AppSpec, HttpVersion};
use http_body_util::Empty;
use hyper::body::Bytes;
use hyper::{Request, StatusCode, header};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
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

async fn status_of(address: SocketAddr, path: &str, spec: &AppSpec) -> anyhow::Result<StatusCode> {
    let client = Client::builder(TokioExecutor::new()).http2_only(spec.protocol == HttpVersion::Http2).build_http();
    let mut request = Request::get(format!("http://{address}{path}")).header(header::USER_AGENT, "bourse-health");
    // Many frameworks refuse a request for a host that is not theirs.
    if let Some(host) = spec.hosts.iter().find(|host| !host.starts_with('*')) {
        request = request.header(header::HOST, host);
    }
    Ok(client.request(request.body(Empty::<Bytes>::new())?).await?.status())
}
