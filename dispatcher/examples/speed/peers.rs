//! The backends, and the proxies to compare with, each at its best settings.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result};
use bourse_lab::wait_for;
use nix::unistd::Pid;
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use crate::server::{PINNED, Server};

pub const WEIGHTS: [u32; 3] = [5, 3, 2];

/// Three backends, and a certificate.
pub struct Site {
    pub backends: [SocketAddr; 3],
    pub folder: TempDir,
    _nginx: Child,
}

impl Site {
    pub async fn start() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let certificate = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        fs::write(folder.path().join("site.pem"), certificate.cert.pem() + &certificate.signing_key.serialize_pem())?;
        for size in [16 << 10, 1 << 20] {
            fs::write(folder.path().join(size.to_string()), vec![b'x'; size])?;
        }
        let backends = free_ports()?;
        let listen = backends.map(|backend| format!("listen {backend} backlog=4096;")).concat();
        let server = format!(
            "sendfile on; tcp_nopush on; open_file_cache max=8;
             server {{ {listen} root .; location = /100 {{ return 200 {}; }} }}",
            "x".repeat(100)
        );
        let _nginx = nginx(&[], folder.path(), "backends", &server, backends[0]).await?;
        Ok(Self { backends, folder, _nginx })
    }

    fn pem(&self) -> PathBuf {
        self.folder.path().join("site.pem")
    }

    fn servers(&self, line: impl Fn(SocketAddr, u32) -> String) -> String {
        self.backends.into_iter().zip(WEIGHTS).map(|(backend, weight)| line(backend, weight)).collect()
    }

    pub async fn nginx(&self) -> Result<(Server, Child)> {
        let [http, https] = free_ports()?;
        let servers = self.servers(|backend, weight| format!("server {backend} weight={weight};"));
        let settings = format!(
            "upstream app {{ {servers} keepalive 4096; keepalive_requests 1000000000; }}
             server {{
               listen {http} deferred backlog=4096; listen {https} ssl http2 deferred backlog=4096;
               ssl_protocols TLSv1.3; ssl_certificate {pem:?}; ssl_certificate_key {pem:?};
               location / {{
                 proxy_pass http://app; proxy_http_version 1.1; proxy_buffering off;
                 proxy_buffer_size 128k; proxy_buffers 4 128k;
                 proxy_set_header Connection ''; proxy_set_header X-Forwarded-For $remote_addr;
               }}
             }}",
            pem = self.pem()
        );
        measured("nginx", nginx(&PINNED, self.folder.path(), "proxy", &settings, http).await?, http, https)
    }

    pub async fn haproxy(&self) -> Result<(Server, Child)> {
        let [http, https] = free_ports()?;
        let servers = self.servers(|backend, weight| format!("server s{weight} {backend} weight {weight}\n"));
        let settings = format!(
            "global\n nbthread 1\n maxconn 4096\n tune.bufsize 32768\n tune.pipesize 1048576
             listen app\n mode http\n timeout client 1m\n timeout server 1m\n timeout connect 5s
               bind {http} defer-accept\n bind {https} defer-accept ssl crt {:?} alpn h2,http/1.1
               balance roundrobin\n http-reuse always\n option splice-response\n option forwardfor\n{servers}",
            self.pem()
        );
        fs::write(self.folder.path().join("haproxy.cfg"), settings)?;
        let words = [&PINNED[..], &["haproxy", "-db", "-f", "haproxy.cfg"]].concat();
        measured("HAProxy", start(&words, self.folder.path(), http).await?, http, https)
    }
}

fn measured(name: &str, child: Child, http: SocketAddr, https: SocketAddr) -> Result<(Server, Child)> {
    let pid = Pid::from_raw(child.id().context("it has ended")?.cast_signed());
    Ok((Server { name: name.to_owned(), pid, http, https }, child))
}

async fn nginx(wrapper: &[&str], folder: &Path, name: &str, http: &str, address: SocketAddr) -> Result<Child> {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path temp;"));
    let settings = format!(
        "daemon off; master_process off; pid {name}.pid; events {{ worker_connections 16384; }}
         http {{ access_log off; keepalive_requests 1000000000; {} {http} }}",
        temporary.concat()
    );
    fs::write(folder.join(name), settings)?;
    let prefix = folder.to_string_lossy();
    start(&[wrapper, &["nginx", "-e", "stderr", "-p", &prefix, "-c", name]].concat(), folder, address).await
}

async fn start(words: &[&str], folder: &Path, address: SocketAddr) -> Result<Child> {
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).current_dir(folder).stdin(Stdio::null()).kill_on_drop(true);
    let child = command.spawn().with_context(|| format!("cannot run {}", words[0]))?;
    wait_for(&words.join(" "), async || Ok(TcpStream::connect(address).await?)).await?;
    Ok(child)
}

fn free_ports<const N: usize>() -> Result<[SocketAddr; N]> {
    let listeners = (0..N).map(|_| TcpListener::bind("127.0.0.1:0")).collect::<Result<Vec<_>, _>>()?;
    let addresses = listeners.iter().map(TcpListener::local_addr).collect::<Result<Vec<_>, _>>()?;
    Ok(std::array::from_fn(|index| addresses[index]))
}
