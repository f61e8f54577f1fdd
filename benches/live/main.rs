//! Measures a cluster of real daemons on this machine. `docs/benchmarks/live.md` has the results.

mod reaction;
mod replay;
mod soak;

use anyhow::Result;
use bourse_lab::Cluster;
use clap::Parser;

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
    /// Time from raising a starved application's priority to its clients being served
    Priority,
    /// Time from a threefold surge to the resize or start of an instance
    Surge,
    Replay(replay::Args),
    Soak(soak::Args),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match Cli::parse().case {
        Case::Priority => reaction::priority().await,
        Case::Surge => reaction::surge().await,
        Case::Replay(args) => args.run().await,
        Case::Soak(args) => args.run().await,
    }
}

async fn cluster(nodes: usize, cpu: f64, memory: &str) -> Result<(Cluster, std::net::SocketAddr)> {
    Cluster::of_equals(env!("CARGO_BIN_EXE_bourse").as_ref(), nodes, cpu, memory).await
}
