//! The benchmark behind `docs/benchmarks/placement.md`. It prints that page's tables, in Markdown.

mod groups;
mod packing;

use std::fs;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bourse_sim::{Fleet, FleetOutcome, Placer, Trace, Workload};
use clap::Parser;

/// Measures the placement of lots that cannot be split
#[derive(Parser)]
enum Benchmark {
    /// Machines that arrive one by one on 90 hosts, against "most free memory first"
    Machines(Input),
    /// 200 lots at once on 50 nodes, against Swarm's `spread`
    Groups {
        #[command(flatten)]
        input: Input,
        /// Multiplies the lots and the nodes
        #[arg(long, default_value_t = 1)]
        scale: usize,
    },
    /// Vector packing, against known optima
    Packing { items: PathBuf, optima: PathBuf },
}

#[derive(clap::Args)]
struct Input {
    /// CSV with the columns seconds, vm, cpu, memory, disk_io and network
    usage: PathBuf,
    #[arg(long, default_value_t = 1)]
    first_seed: u64,
    #[arg(long, default_value_t = 5)]
    seeds: u64,
}

impl Input {
    fn seeds(&self) -> RangeInclusive<u64> {
        self.first_seed..=self.first_seed + self.seeds - 1
    }

    fn workloads(&self) -> Result<Vec<Workload>> {
        Ok(Workload::all_in(&Trace::parse(&read(&self.usage)?)?)?)
    }
}

fn main() -> Result<()> {
    match Benchmark::parse() {
        Benchmark::Machines(input) => machines(&input),
        Benchmark::Groups { input, scale } => groups::run(&input.workloads()?, input.seeds(), scale),
        Benchmark::Packing { items, optima } => packing::run(&read(&items)?, &read(&optima)?),
    }
}

fn machines(input: &Input) -> Result<()> {
    let workloads = input.workloads()?;
    println!(
        "| Demand | Placement | Offered | Admitted | Before the first refusal | Spread | CPU unserved | Migrations |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    for demand in [0.6, 1.0] {
        for placer in [Placer::MostFreeMemory, Placer::Market { warn: 0.8 }, Placer::Market { warn: 0.65 }] {
            let runs: Vec<_> =
                input.seeds().map(|seed| Fleet::new(&workloads, 90, demand, seed).play(placer)).collect();
            let of = |figure: fn(&FleetOutcome) -> f64| mean(runs.iter().map(figure));
            println!(
                "| {:.0}% | {placer} | {:.0} | {:.0} | {:.0} | {:.3} | {:.3}% | {:.0} |",
                demand * 100.0,
                of(|run| run.offered as f64),
                of(|run| run.admitted as f64),
                of(|run| run.before_first_refusal as f64),
                of(|run| run.spread),
                of(|run| run.cpu_unserved * 100.0),
                of(|run| run.migrations as f64),
            );
        }
    }
    Ok(())
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

fn mean(numbers: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = numbers.len();
    numbers.sum::<f64>() / count as f64
}
