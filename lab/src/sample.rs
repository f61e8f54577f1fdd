//! A web application whose appetite is known.
//!
//! `/up` is free, `/hold/MIB` makes it hold that much memory, and `/count` tells how many other requests it has served.
//! Each of those takes `--cpu-ms` of CPU time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use nix::time::ClockId;
use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};

/// The application on `NAME.localhost`, with the command that starts it as the value of `key`.
pub fn manifest(name: &str, cpu_ms: f64, settings: &str, key: &str, bourse: &std::path::Path) -> String {
    let command = serde_json::json!([bourse, "sample", "--cpu-ms", cpu_ms.to_string()]);
    format!("[app.{name}]\nhosts = [\"{name}.localhost\"]\nhealth = \"/up\"\n{settings}\n{key} = {command}\n\n")
}

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    cpu_ms: f64,
    /// Pass the health check, and answer every other request with an error
    #[arg(long)]
    faulty: bool,
    #[arg(long, env = "HOST")]
    host: String,
    #[arg(long, env = "PORT")]
    port: u16,
    #[arg(long, env = "BOURSE_INSTANCE", default_value = "sample")]
    name: String,
}

struct Sample {
    name: String,
    cost: Duration,
    served: AtomicU64,
    held: Mutex<Vec<u8>>,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let cost = Duration::try_from_secs_f64(self.cpu_ms / 1000.0)?;
        let sample = Arc::new(Sample { name: self.name, cost, served: AtomicU64::new(0), held: Mutex::default() });
        let routes =
            Router::new().route("/up", get("up\n")).route("/count", get(count)).route("/hold/{mib}", get(hold));
        let routes = if self.faulty { routes.fallback(fail) } else { routes.fallback(work) };
        let listener = tokio::net::TcpListener::bind((self.host, self.port)).await?;
        println!("serving on {}", listener.local_addr()?);
        // A container's first process ignores any signal that it does not handle.
        let mut told_to_stop = signal(SignalKind::terminate())?;
        tokio::select! {
            outcome = axum::serve(listener, routes.with_state(sample)) => Ok(outcome?),
            _ = told_to_stop.recv() => Ok(()),
        }
    }
}

async fn work(State(sample): State<Arc<Sample>>) -> String {
    let cpu_time = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::MAX, Duration::from);
    let done = cpu_time().saturating_add(sample.cost);
    while cpu_time() < done {}
    sample.served.fetch_add(1, Ordering::Relaxed);
    format!("Hello from instance {}\n", sample.name)
}

async fn fail() -> StatusCode {
    eprintln!("cannot serve this request");
    StatusCode::INTERNAL_SERVER_ERROR
}

async fn count(State(sample): State<Arc<Sample>>) -> String {
    sample.served.load(Ordering::Relaxed).to_string()
}

async fn hold(State(sample): State<Arc<Sample>>, Path(mib): Path<u16>) -> String {
    *sample.held.lock() = vec![1; usize::from(mib) << 20];
    format!("holding {mib} MiB\n")
}
