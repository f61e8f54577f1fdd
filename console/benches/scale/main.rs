//! Times the commands that read a cluster, and every page and read of the API, on made-up clusters.
//!
//! `cargo bench -p bourse-console --bench scale -- [--bourse BINARY] [--rounds N] [--serve ADDR] [NODESxAPPS]...`
//!
//! One stand-in answers for all the members, over a real connection and with real signatures. The time that it spends
//! signing is taken off, since members do that all at once; `cargo bench -p bourse --bench mesh` times their gathering.

mod made_up;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::Request;
use bourse_console::Console;
use bourse_control::{Cluster, Connection, View};
use bourse_mesh::{Client, JoinToken, StandIn};
use clap::Parser;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use jiff::Timestamp;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::runtime::Runtime;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const COMMANDS: [&str; 8] = [
    "status",
    "status --json",
    "status app-0",
    "explain app-0",
    "history app-0",
    "priority app-0 50 --dry-run",
    "apply app.toml --dry-run",
    "export",
];
/// Logs are left out, as the stand-in has none.
const PATHS: [&str; 20] = [
    "/",
    "/apps",
    "/apps?q=app-12&sort=Req%2Fs",
    "/apps/app-0?priority=50",
    "/apps/app-0/versions",
    "/nodes?sort=CPU+used",
    "/nodes/node-1",
    "/market",
    "/events",
    "/metrics",
    "/api/v1/status",
    "/api/v1/apps/app-0",
    "/api/v1/apps/app-0/explanation",
    "/api/v1/apps/app-0/preview?priority=50",
    "/api/v1/apps/app-0/versions",
    "/api/v1/nodes/node-1/drain",
    "/api/v1/events",
    "/api/v1/history?resolution=minute",
    "/api/v1/history.csv?app=app-0",
    "/api/v1/openapi.json",
];
const BUSY_VISITS: usize = 100;
const BUSY_PAUSE: Duration = Duration::from_millis(50);

#[derive(Parser)]
struct Args {
    #[arg(default_values = ["3x5", "1000x5000", "10000x50000"], value_parser = size)]
    sizes: Vec<(usize, usize)>,
    /// The binary whose commands to time
    #[arg(long)]
    bourse: Option<PathBuf>,
    /// Each figure is the median of this many
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Time nothing, and serve the pages of the first size here
    #[arg(long)]
    serve: Option<SocketAddr>,
    /// Cargo passes it
    #[arg(long, hide = true)]
    bench: bool,
}

fn size(text: &str) -> Result<(usize, usize)> {
    let (nodes, apps) = text.split_once('x').context("write a size such as 1000x5000")?;
    let (nodes, apps) = (nodes.parse()?, apps.parse()?);
    ensure!(nodes >= 2 && apps >= 1, "it takes at least 2 nodes and an application");
    Ok((nodes, apps))
}

struct Stopwatch {
    stand_in: Arc<StandIn>,
    rounds: u8,
    /// Whose CPU time is told. This process's includes all of the stand-in's.
    whose: UsageWho,
}

impl Stopwatch {
    /// `work` returns the size of what it made.
    async fn time(&self, what: &str, mut work: impl AsyncFnMut() -> Result<usize>) -> Result<()> {
        let cpu_ms =
            || getrusage(self.whose).map(|it| (it.user_time() + it.system_time()).num_microseconds() as f64 / 1e3);
        let (mut times, mut bytes, cpu_before) = (Vec::new(), 0, cpu_ms()?);
        for _ in 0..self.rounds {
            let (began, signing) = (Instant::now(), self.stand_in.signing());
            bytes = work().await.with_context(|| what.to_owned())?;
            times.push(began.elapsed().saturating_sub(self.stand_in.signing() - signing));
        }
        times.sort();
        let size = if bytes > 0 { format!("{} KiB", bytes.div_ceil(1024)) } else { String::new() };
        let (ms, cpu) = (times[times.len() / 2].as_secs_f64() * 1e3, (cpu_ms()? - cpu_before) / f64::from(self.rounds));
        println!("  {what:<44}{ms:>10.1} ms{cpu:>10.1} ms of CPU{size:>12}");
        Ok(())
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    for &(nodes, apps) in &args.sizes {
        println!("{nodes} nodes and {apps} applications");
        let home = tempfile::tempdir()?;
        bourse_mesh::init(home.path())?;
        let (stand_in, elsewhere) = (Arc::new(made_up::cluster(nodes, apps)?), Runtime::new()?);
        let listener = elsewhere.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let peer = listener.local_addr()?.to_string();
        elsewhere.spawn(stand_in.clone().serve(listener, JoinToken::load(home.path())?));

        // A console has one thread too.
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let stopwatch = Stopwatch { stand_in, rounds: args.rounds, whose: UsageWho::RUSAGE_CHILDREN };
            if let Some(bourse) = &args.bourse {
                commands(&stopwatch, &std::path::absolute(bourse)?, home.path(), &peer).await?;
            }
            console(&Stopwatch { whose: UsageWho::RUSAGE_SELF, ..stopwatch }, home.path(), &peer, args.serve).await
        })?;
    }
    Ok(())
}

async fn commands(stopwatch: &Stopwatch, bourse: &Path, home: &Path, peer: &str) -> Result<()> {
    std::fs::write(home.join("app.toml"), made_up::manifest(0).replace("1G", "2G"))?;
    for words in COMMANDS {
        let mut command = Command::new(bourse);
        command.args(words.split(' ')).current_dir(home).env("BOURSE_HOME", home).env("BOURSE_PEER", peer);
        let run = async || {
            let output = command.stdin(Stdio::null()).output().await?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            Ok(output.stdout.len())
        };
        stopwatch.time(&format!("bourse {words}"), run).await?;
    }
    Ok(())
}

async fn console(stopwatch: &Stopwatch, home: &Path, peer: &str, serve: Option<SocketAddr>) -> Result<()> {
    let cluster = Arc::new(Connection { client: Client::connect(peer, &JoinToken::load(home)?).await?, key: None });
    let console = Console::open(home, cluster.clone()).await?;
    let password = std::fs::read_to_string(home.join("password"))?;
    if let Some(address) = serve {
        println!("browse to http://{address}/ with the password {password}");
        tokio::spawn(bourse_console::serve(TcpListener::bind(address).await?, None, console.router()));
        console.watch().await;
    }

    let mut surveys = Vec::new();
    let survey = async || cluster.survey().await.map(|survey| surveys.push(survey)).map(|()| 0).map_err(Into::into);
    stopwatch.time("a survey: sent, checked and decoded", survey).await?;
    let mut views = Vec::new();
    let view = async || {
        views.extend(surveys.pop().map(|survey| View::new(survey, Timestamp::now())));
        Ok(0)
    };
    stopwatch.time("the status, from a survey", view).await?;
    drop(views);

    let router = console.router();
    for path in PATHS {
        stopwatch.time(path, async || get(&router, path, &password).await).await?;
    }

    let visits = async {
        let mut slowest = Duration::ZERO;
        for _ in 0..BUSY_VISITS {
            let due = Instant::now() + BUSY_PAUSE;
            tokio::time::sleep_until(due.into()).await;
            get(&router, "/", &password).await?;
            slowest = slowest.max(due.elapsed());
        }
        let what = format!("/, the slowest of {BUSY_VISITS} while it surveys");
        println!("  {what:<44}{:>10.1} ms", slowest.as_secs_f64() * 1e3);
        Ok(())
    };
    tokio::select! {
        outcome = visits => outcome,
        never = console.watch() => never,
    }
}

async fn get(router: &Router, path: &str, password: &str) -> Result<usize> {
    let request = Request::get(path).header("authorization", format!("Bearer {}", password.trim()));
    let reply = TowerToHyperService::new(router.clone()).call(request.body(Body::empty())?).await?;
    ensure!(reply.status().is_success(), "{}", reply.status());
    Ok(to_bytes(reply.into_body(), usize::MAX).await?.len())
}
