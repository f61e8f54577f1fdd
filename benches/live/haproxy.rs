//! HAProxy, set up as well as it can be for servers with few workers.

use std::fmt::Write;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bourse_lab::{lasting_address, wait_for};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

pub struct Backend {
    pub host: String,
    pub servers: Vec<SocketAddr>,
    /// The requests that each server is given at once. The rest queue in the proxy.
    pub maxconn: usize,
}

/// Dropping it ends the proxy.
pub struct Haproxy {
    pub address: SocketAddr,
    _process: Child,
}

impl Haproxy {
    pub async fn start(backends: &[Backend], queue_timeout: Duration, dir: &Path) -> Result<Self> {
        let (address, file) = (lasting_address()?, dir.join("haproxy.cfg"));
        fs::write(&file, configuration(address, backends, queue_timeout)?)?;
        let mut command = Command::new("/usr/sbin/haproxy");
        command.arg("-f").arg(file).stdin(Stdio::null()).kill_on_drop(true);
        let mut process = command.spawn().context("cannot run haproxy; is it installed?")?;
        wait_for("HAProxy to listen", async || match process.try_wait()? {
            Some(status) => Ok(Err(anyhow!("HAProxy ended with {status}"))),
            None => Ok(Ok(TcpStream::connect(address).await?)),
        })
        .await??;
        Ok(Self { address, _process: process })
    }
}

fn configuration(address: SocketAddr, backends: &[Backend], queue_timeout: Duration) -> Result<String> {
    let queue_ms = queue_timeout.as_millis();
    // Idle connections are kept, because QEMU's network drops a burst of new ones.
    let mut text = format!(
        "global
    nbthread 1
    maxconn 8000
defaults
    mode http
    balance leastconn
    http-reuse always
    default-server pool-purge-delay 1h
    timeout queue {queue_ms}ms
    timeout connect 10s
    timeout client 1h
    timeout server 1h
frontend clients
    bind {address}
    use_backend %[req.hdr(host)]
"
    );
    for Backend { host, servers, maxconn } in backends {
        writeln!(text, "backend {host}")?;
        for (number, server) in servers.iter().enumerate() {
            writeln!(text, "    server replica{number} {server} maxconn {maxconn}")?;
        }
    }
    Ok(text)
}
