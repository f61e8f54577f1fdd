//! Measures a cluster of real daemons on this machine. `docs/benchmarks/live.md` has the method and the results.

mod bourse;
mod calibration;
mod cgroup;
mod contest;
mod cost;
mod duel;
mod guests;
mod haproxy;
mod hardware;
mod layout;
mod pool;
mod priority;
mod programs;
mod replay;
mod replica;
mod replicas;
mod scenarios;
mod score;
mod soak;
mod stretch;
mod workload;

use anyhow::{Result, bail};
use bourse_lab::Cluster;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

const BOURSE: &str = env!("CARGO_BIN_EXE_bourse");

#[derive(Parser)]
struct Cli {
    #[command(subcommand)]
    case: Case,
    /// Cargo passes this.
    #[arg(long, hide = true, global = true)]
    bench: bool,
}

#[derive(clap::Subcommand)]
enum Case {
    Duel(duel::Args),
    Replay(replay::Args),
    /// Time from raising a starved application's priority to its clients being served
    Priority,
    Soak(soak::Args),
    #[command(hide = true)]
    Pool(pool::Args),
}

impl Case {
    async fn run(self) -> Result<()> {
        match self {
            Self::Duel(args) => args.run().await,
            Self::Replay(args) => args.run().await,
            Self::Priority => priority::run().await,
            Self::Soak(args) => args.run().await,
            Self::Pool(args) => args.run().await,
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let case = Cli::parse().case;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // Dropping a case stops what it started, and removes its cgroups.
    tokio::select! {
        outcome = case.run() => outcome,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("told to stop"),
    }
}

async fn cluster(nodes: usize, cpu: f64, memory: &str) -> Result<(Cluster, std::net::SocketAddr)> {
    Cluster::of_equals(BOURSE.as_ref(), nodes, cpu, memory).await
}
