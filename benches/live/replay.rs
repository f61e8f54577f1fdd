//! A stretch of a real trace, in real time, on real servers.

use std::collections::BTreeMap;
use std::fs;
use std::num::NonZero;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bourse_sim::Trace;
use rand::rngs::StdRng;

use crate::contest::{Contest, Options};
use crate::cost::Cost;
use crate::hardware::Hardware;
use crate::programs::Runtime;
use crate::score::percent;
use crate::stretch::{most_moving, movement};
use crate::workload::{App, Server, Workload};

/// The columns take turns through both lists, whose lengths have no common factor.
const SERVERS: [Server; 3] = [Server::Gunicorn, Server::Node, Server::Threaded];
const MEDIAN_COSTS: [f64; 4] = [0.004, 0.006, 0.009, 0.013];
/// The part of the requests that must meet the deadline.
const GOAL: f64 = 0.99;

/// Play a trace to Bourse and to fixed replicas behind HAProxy, with an application for each column
#[derive(clap::Args)]
pub struct Args {
    /// A CSV of requests for each second
    trace: PathBuf,
    /// The first row of the stretch, counted from 0 [default: where the most load moves between applications]
    #[arg(long)]
    from: Option<usize>,
    #[arg(long, default_value = "5")]
    rows: NonZero<usize>,
    /// What the busiest row asks for, as percentages of the cluster's CPU
    #[arg(long, value_delimiter = ',', default_value = "50,65,80,95")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1000))]
    loads: Vec<u32>,
    #[arg(long, default_value = "ample")]
    memory: Memory,
    /// Seconds of the first row's rates that come first, and are not scored
    #[arg(long, default_value_t = 20)]
    warm_up: u32,
    /// Play each row for this long, for a quick trial [default: as long as it lasted]
    #[arg(long)]
    row_seconds: Option<NonZero<u32>>,
    #[command(flatten)]
    options: Options,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Memory {
    /// Each node has room for every application
    Ample,
    /// The cluster has room for one and a half instances of each application
    Scarce,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let text = fs::read_to_string(&self.trace).with_context(|| format!("cannot read {}", self.trace.display()))?;
        let trace = Trace::parse(&text)?;
        let step = trace.step_s()?;
        let row_seconds = self.row_seconds.map_or(step, |seconds| seconds.get().into());
        let rates = stretch(&trace, self.from, self.rows.get())?;
        let replay = Replay::new(&rates, self.memory, self.warm_up.into(), row_seconds)?;
        let contest = Contest::prepare(self.options, Runtime::Process, &SERVERS).await?;

        println!("| Peak load | Mean load | Side | Met the deadline | Refused | Failed | p50 | p99 |");
        println!("|---|---|---|---|---|---|---|---|");
        let mut highest = BTreeMap::new();
        for peak in self.loads {
            let results = contest.run(|random| replay.draw(&contest.hardware, f64::from(peak) / 100.0, random)).await?;
            let mean = results.load * 100.0;
            for (side, score) in results.scores {
                let highest = highest.entry(side).or_insert(None);
                if score.in_time >= GOAL {
                    *highest = Some(peak).max(*highest);
                }
                println!("| {peak}% | {mean:.0}% | {side:?} | {} | {} |", percent(score.in_time), score.cells());
            }
        }
        println!("\n| Side | Highest peak load at which {:.0}% met the deadline |\n|---|---|", GOAL * 100.0);
        for (side, peak) in highest {
            println!("| {side:?} | {} |", peak.map_or("none of these".to_owned(), |peak| format!("{peak}%")));
        }
        Ok(())
    }
}

/// Each row's rate for each application.
fn stretch(trace: &Trace, from: Option<usize>, length: usize) -> Result<Vec<Vec<f64>>> {
    let columns: Vec<&[f64]> = trace.series().map(|(_, rates)| rates).collect();
    let count = columns.first().map_or(0, |rates| rates.len());
    let rows: Vec<Vec<f64>> = (0..count).map(|row| columns.iter().map(|rates| rates[row]).collect()).collect();
    let from = match from {
        Some(from) => from,
        None => most_moving(&rows, length).context("load moves in no busy stretch of that length; pass --from")?,
    };
    let stretch = rows.get(from..from.saturating_add(length)).with_context(|| format!("the trace has {count} rows"))?;
    let (last, moved) = (from + length - 1, movement(stretch) * 100.0);
    eprintln!("rows {from} to {last}, in which {moved:.0}% of the requests move between applications");
    Ok(stretch.to_vec())
}

struct Replay {
    /// What each application asks for in each row, as a part of what the busiest row asks for.
    loads: Vec<Vec<f64>>,
    costs: Vec<Cost>,
    memory: Memory,
    warm_up: f64,
    row_seconds: f64,
}

impl Replay {
    fn new(rates: &[Vec<f64>], memory: Memory, warm_up: f64, row_seconds: f64) -> Result<Self> {
        let costs: Vec<Cost> = MEDIAN_COSTS.into_iter().cycle().take(rates[0].len()).map(Cost::uneven).collect();
        let mut loads: Vec<Vec<f64>> = Vec::new();
        for row in rates {
            loads.push(row.iter().zip(&costs).map(|(rate, cost)| rate * cost.mean()).collect());
        }
        let peak = loads.iter().map(|row| row.iter().sum()).fold(0.0, f64::max);
        ensure!(peak > 0.0, "the stretch has no requests");
        for load in loads.iter_mut().flatten() {
            *load /= peak;
        }
        Ok(Self { loads, costs, memory, warm_up, row_seconds })
    }

    fn draw(&self, hardware: &Hardware, peak: f64, random: &mut StdRng) -> Workload {
        let mut apps = Vec::new();
        for (column, server) in (0..self.costs.len()).zip(SERVERS.into_iter().cycle()) {
            // The operator of the replicas knows the stretch beforehand.
            let expected_load = self.loads.iter().map(|row| row[column]).sum();
            apps.push(App { expected_load, ..App::new(column, server) });
        }
        let slots = match self.memory {
            Memory::Ample => apps.len(),
            Memory::Scarce => (apps.len() * 3).div_ceil(2 * hardware.nodes),
        };
        let end = self.warm_up + self.row_seconds * self.loads.len() as f64;
        let mut workload = Workload::new(apps, slots, self.warm_up..end);
        for (phase, row) in workload.phases(self.loads.len()).into_iter().zip(&self.loads) {
            for (app, (load, cost)) in row.iter().zip(&self.costs).enumerate() {
                workload.add(random, app, load * peak * hardware.cpu(), cost, phase.clone());
            }
        }
        workload
    }
}
