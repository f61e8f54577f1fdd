//! The tables of `docs/benchmarks/jobs.md`.

use std::path::PathBuf;

use anyhow::Result;
use bourse_protocol::{Amounts, Resource};
use bourse_sim::{Batch, BatchOutcome, JobTrace, PolicyChoice, Scenario, Scheduler, Trace, Workload, percent};
use rayon::iter::{IndexedParallelIterator, IntoParallelIterator, IntoParallelRefIterator, ParallelIterator};

use crate::tuning::{mean, mean_loss};
use crate::{Case, heading, read};

const NODE: Amounts = Amounts { cpu: 64.0, memory: 256.0 * 1024.0, disk: 0.0, disk_io: 0.0, network: 0.0 };
const RESOURCES: [Resource; 4] = [Resource::Cpu, Resource::Memory, Resource::DiskIo, Resource::Network];

#[derive(clap::Args)]
pub struct Queues {
    /// CSV with the columns arrival_s, duration_s, cpu and memory_mib
    jobs: PathBuf,
    /// CSV with the columns seconds, vm, cpu, memory, disk_io and network
    usage: PathBuf,
    #[arg(long, value_delimiter = ',', default_value = "25,35,50")]
    nodes: Vec<usize>,
    #[arg(long, default_value_t = 1)]
    first_seed: u64,
    #[arg(long, default_value_t = 5)]
    seeds: u64,
}

impl Queues {
    pub fn run(&self) -> Result<()> {
        let trace = read(&self.jobs, JobTrace::parse)?;
        let workloads = Workload::all_in(&read(&self.usage, Trace::parse)?)?;
        heading([
            "Nodes",
            "Scheduler",
            "Mean wait",
            "99th percentile",
            "Longest",
            "CPU",
            "Memory",
            "Disk I/O",
            "Network",
        ]);
        for &nodes in &self.nodes {
            let mut lone = Vec::new();
            for scheduler in Scheduler::ALL {
                let seeds = (self.first_seed..self.first_seed + self.seeds).into_par_iter();
                let runs: Vec<_> =
                    seeds.map(|seed| Batch::new(&trace, (nodes, NODE), &workloads, seed).play(scheduler)).collect();
                let of = |figure: &dyn Fn(&BatchOutcome) -> f64| mean(runs.iter().map(figure));
                let waits = [of(&|it| it.mean_wait_s), of(&|it| it.p99_wait_s), of(&|it| it.longest_wait_s)];
                let waits = waits.map(|seconds| format!("{:.1} h", seconds / 3600.0)).join(" | ");
                let conflicts = RESOURCES.map(|resource| format!("{:.0}", of(&|it| it.conflict_hours[resource])));
                println!("| {nodes} | {scheduler} | {waits} | {} |", conflicts.join(" | "));
                lone = RESOURCES.map(|resource| format!("{:.0}", of(&|it| it.lone_conflict_hours[resource]))).into();
            }
            println!("| {nodes} | *One job by itself* | | | | {} |", lone.join(" | "));
        }
        Ok(())
    }
}

/// What applications lose with and without an endless supply of jobs, and how full the cluster then is.
pub fn fill(cases: &[Case]) -> Result<()> {
    heading(["Peak load, start time", "Lost without jobs", "With them", "CPU: requests", "CPU: jobs", "Memory: jobs"]);
    for Case { name, scenarios } in cases {
        let filled: Vec<_> = scenarios
            .par_iter()
            .enumerate()
            .map(|(at, scenario)| play_filled(scenario, at as u64 + 1))
            .collect::<Result<_>>()?;
        let of = |at: usize| mean(filled.iter().map(|figures| figures[at]));
        let (without, shares) =
            (mean_loss(&"market".parse()?, scenarios)?, [1, 2, 3].map(|at| format!("{:.0}%", 100.0 * of(at))));
        println!("| {name} | {} | {} | {} |", percent(without), percent(of(0)), shares.join(" | "));
    }
    Ok(())
}

/// The value lost, and the mean parts of the cluster's CPU that requests and jobs had, and of its memory that jobs had.
fn play_filled(scenario: &Scenario, seed: u64) -> Result<[f64; 4]> {
    let mut simulation = "market:jobs=true".parse::<PolicyChoice>()?.simulation(scenario, seed);
    let (mut requests, mut cores, mut memory) = (0.0, 0.0, 0.0);
    while simulation.step(|_| ())?.is_some() {
        let world = simulation.world();
        requests += world.served().map(|served| served.cpu.0).sum::<f64>();
        for (_, grant, used) in (0..scenario.nodes.len()).flat_map(|node| world.jobs_on(node)) {
            (cores, memory) = (cores + used.0, memory + grant.memory.0 as f64);
        }
    }
    let steps = scenario.demand.len() as f64;
    let all_cores = steps * scenario.nodes.iter().map(|node| node.cpu.0).sum::<f64>();
    let all_memory = steps * scenario.nodes.iter().map(|node| node.memory_mib.0 as f64).sum::<f64>();
    Ok([simulation.finish()?.lost_value, requests / all_cores, cores / all_cores, memory / all_memory])
}
