//! Compares the dispatcher with nginx and HAProxy, and measures it at scale and in overload.
//!
//! `docs/benchmarks/proxy.md` has the method and the figures.

mod compare;
mod dispatcher;
mod load;
mod overload;
mod peers;
mod scale;
mod server;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

#[derive(Parser)]
struct Options {
    /// The builds of `bourse` to measure
    #[arg(required = true)]
    builds: Vec<PathBuf>,
    /// What to run [default: everything]
    #[arg(long, value_delimiter = ',')]
    parts: Vec<Part>,
    /// Only the cases of the comparison that have one of these names
    #[arg(long, value_delimiter = ',')]
    cases: Vec<String>,
    /// Leave out nginx and HAProxy, as when training a profile
    #[arg(long)]
    alone: bool,
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The length of each round
    #[arg(long, default_value_t = 2)]
    seconds: u32,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Compare,
    Applications,
    Idle,
    Overload,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    ensure!(std::thread::available_parallelism()?.get() >= 2, "the proxy needs a core to itself, and its load another");
    let (_, descriptors) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, descriptors, descriptors)?;
    let wanted = |part| options.parts.is_empty() || options.parts.contains(&part);

    if wanted(Part::Overload) {
        overload::run(&options).await?;
    }
    server::leave_the_proxys_core()?;
    let site = peers::Site::start().await?;
    if wanted(Part::Compare) {
        compare::run(&options, &site).await?;
    }
    if wanted(Part::Applications) {
        scale::applications(&options, &site).await?;
    }
    if wanted(Part::Idle) {
        scale::idle_connections(&options, &site).await?;
    }
    Ok(())
}

fn quantile(values: impl IntoIterator<Item = f64>, part: f64) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get((values.len() as f64 * part) as usize).copied().unwrap_or(f64::NAN)
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}
