//! Rounds of load from wrk and h2load.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;
use tokio::process::Command;

use crate::dispatcher::host;
use crate::quantile;
use crate::server::Server;

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Http1,
    /// A new connection for each request.
    Http1Once,
    Http1Tls,
    /// Over TLS, with eight streams on each connection.
    Http2,
}

#[derive(Clone, Copy)]
pub struct Load {
    pub protocol: Protocol,
    pub bytes: usize,
    pub connections: usize,
    /// Requests go to this many applications in turn. Without it wrk runs no script for each request, and is faster.
    pub hosts: Option<usize>,
}

pub struct Round {
    pub cpu_us: f64,
    /// The part of `cpu_us` that was spent on the first thread.
    pub main_thread_us: f64,
    pub p99_ms: f64,
}

pub struct Timings {
    pub requests: f64,
    pub p99_ms: f64,
}

impl Load {
    pub async fn round(self, server: &Server, seconds: u32) -> Result<Round> {
        let secure = matches!(self.protocol, Protocol::Http1Tls | Protocol::Http2);
        let url = match secure {
            true => format!("https://localhost:{}/{}", server.https.port(), self.bytes),
            false => format!("http://{}/{}", server.http, self.bytes),
        };
        let before = (server.cpu_time()?, server.main_thread_time()?);
        let timings = match self.protocol {
            Protocol::Http2 => h2load(&url, &host(0), seconds, &[&format!("-c{}", self.connections), "-m8"]).await,
            _ => self.wrk(&url, seconds).await,
        };
        let Timings { requests, p99_ms } = timings.with_context(|| format!("loading {}", server.name))?;
        let each = |time: Duration| time.as_secs_f64() * 1e6 / requests;
        let (cpu, main_thread) = (server.cpu_time()? - before.0, server.main_thread_time()? - before.1);
        Ok(Round { cpu_us: each(cpu), main_thread_us: each(main_thread), p99_ms })
    }

    async fn wrk(self, url: &str, seconds: u32) -> Result<Timings> {
        let mut script = format!("wrk.headers.Host = '{}'\n", host(0));
        if self.protocol == Protocol::Http1Once {
            script += "wrk.headers.Connection = 'close'\n";
        }
        if let Some(hosts) = self.hosts {
            let names: String = (0..hosts).map(|app| format!("'{}',", host(app))).collect();
            script += &format!(
                "local all, sent = {{{names}}}, 0
                 function init() for i, host in ipairs(all) do all[i] = wrk.format(nil, nil, {{Host = host}}) end end
                 function request() sent = sent + 7919; return all[sent % #all + 1] end\n"
            );
        }
        script += "function done(run, latency)
            local e = run.errors
            print(run.requests, latency:percentile(99), e.connect + e.read + e.write + e.status + e.timeout)
        end";
        let file = NamedTempFile::new()?;
        std::fs::write(&file, script)?;
        let mut wrk = Command::new("wrk");
        wrk.args(["-t1", "--timeout=30s", &format!("-c{}", self.connections), &format!("-d{seconds}s"), url, "-s"]);
        let report = output(wrk.arg(file.path())).await?;
        let figures = report.lines().last().unwrap_or_default().split('\t').map(str::parse);
        match figures.collect::<Result<Vec<f64>, _>>().as_deref() {
            Ok(&[requests, p99_us, 0.0]) if requests > 0.0 => Ok(Timings { requests, p99_ms: p99_us / 1e3 }),
            _ => anyhow::bail!("requests failed:\n{report}"),
        }
    }
}

pub async fn h2load(url: &str, host: &str, seconds: u32, args: &[&str]) -> Result<Timings> {
    let log = NamedTempFile::new()?;
    let mut h2load = Command::new("h2load");
    h2load.args(args).args([&format!("-D{seconds}"), "-H", &format!(":authority: {host}"), url, "--log-file"]);
    let report = output(h2load.arg(log.path())).await?;
    let mut times = Vec::new();
    for line in std::fs::read_to_string(&log)?.lines() {
        let (_, micros) = line.split_once("\t200\t").with_context(|| format!("a request failed: {line}\n{report}"))?;
        times.push(micros.parse::<f64>()? / 1e3);
    }
    ensure!(!times.is_empty(), "no request was answered:\n{report}");
    Ok(Timings { requests: times.len() as f64, p99_ms: quantile(times, 0.99) })
}

async fn output(command: &mut Command) -> Result<String> {
    let output = command.kill_on_drop(true).output().await.with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
