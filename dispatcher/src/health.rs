//! Probes the instances that are suspect or ejected, and keeps the queues moving.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bourse_market::balancer::Health;
use bourse_protocol::HttpVersion;
use bytes::Bytes;
use http::{Method, Request, StatusCode, header};
use http_body_util::Empty;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, sleep, timeout};

use crate::proxy::is_local_shortage;
use crate::routing::{Balancer, Probe, Routes};

/// Long enough for one lost SYN to be sent again.
const CONNECT: Duration = Duration::from_millis(1150);
/// A probe may wait behind slow requests, so it is held. In case the server has lost it, it is repeated this often.
const REPEAT: Duration = Duration::from_secs(10);
const HOLD: Duration = Duration::from_secs(300);
/// Meanwhile the instance's kernel must answer this often, and within this time. That tells busy from cut off.
const HEARTBEAT: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(1)).with_interval(Duration::from_secs(1));
const HEARTBEAT_LOST: Duration = Duration::from_millis(2500);

pub async fn watch(routes: Arc<Routes>) {
    let mut probes = JoinSet::new();
    let mut ticks = tokio::time::interval(Balancer::PERIOD);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        while probes.try_join_next().is_some() {}
        for probe in routes.tend() {
            probes.spawn(async move { probe.application.probed(&probe.instance, examine(&probe).await) });
        }
    }
}

async fn examine(probe: &Probe) -> Health {
    // These count only if they pass, since a busy server's listen queue may be full.
    let repeats = async {
        sleep(REPEAT).await;
        while timeout(REPEAT, attempt(probe)).await != Ok(Health::Healthy) {
            sleep(REPEAT).await;
        }
    };
    tokio::select! {
        found = timeout(HOLD, attempt(probe)) => found.unwrap_or(Health::Silent),
        () = repeats => Health::Healthy,
    }
}

async fn attempt(probe: &Probe) -> Health {
    let stream = match timeout(CONNECT, TcpStream::connect(probe.instance.address)).await {
        Ok(Ok(stream)) => stream,
        Ok(Err(error)) if is_local_shortage(&error) => return probe.instance.health(),
        _ => return Health::Unreachable,
    };
    let path = &probe.instance.interface.health;
    match ask(probe, stream, path.as_deref()).await {
        Ok(status) if path.is_none() || status.is_success() || status.is_redirection() => Health::Healthy,
        Err(error) if is_cut(&error) => Health::Unreachable,
        _ => Health::Failing,
    }
}

fn is_cut(error: &anyhow::Error) -> bool {
    use io::ErrorKind::{HostUnreachable, NetworkUnreachable, TimedOut};
    let cause = error.root_cause().downcast_ref::<io::Error>();
    cause.is_some_and(|cause| matches!(cause.kind(), TimedOut | HostUnreachable | NetworkUnreachable))
}

/// Without a health path any reply will do, so it asks for the one that costs an application least.
async fn ask(probe: &Probe, stream: TcpStream, path: Option<&str>) -> anyhow::Result<StatusCode> {
    SockRef::from(&stream).set_tcp_keepalive(&HEARTBEAT)?;
    SockRef::from(&stream).set_tcp_user_timeout(Some(HEARTBEAT_LOST))?;
    let (method, path) = path.map_or((Method::OPTIONS, "/"), |path| (Method::GET, path));
    let app = probe.application.app();
    let named = app.spec.hosts.iter().find(|host| !host.starts_with('*'));
    let host = named.cloned().unwrap_or_else(|| probe.instance.address.to_string());
    let request = Request::builder().method(method).header(header::USER_AGENT, "bourse-health");
    let (io, body) = (TokioIo::new(stream), Empty::<Bytes>::new());
    // Each connection ends by itself once its sender and reply are dropped.
    let reply = match probe.instance.interface.protocol {
        HttpVersion::Http1 => {
            let (mut sender, connection) = http1::handshake(io).await?;
            tokio::spawn(connection);
            sender.send_request(request.uri(path).header(header::HOST, host).body(body)?).await?
        }
        HttpVersion::Http2 => {
            let (mut sender, connection) = http2::handshake(TokioExecutor::new(), io).await?;
            tokio::spawn(connection);
            sender.send_request(request.uri(format!("http://{host}{path}")).body(body)?).await?
        }
    };
    Ok(reply.status())
}
