//! Made-up workloads, each of which is hard in one way.

use std::num::NonZero;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::contest::{Contest, Options};
use crate::programs::Runtime;
use crate::scenarios::{Scenario, Setting};
use crate::score::percent;
use crate::workload::Server;

/// Play the same requests to Bourse and to fixed replicas behind HAProxy
#[derive(clap::Args)]
pub struct Args {
    /// [default: all]
    workloads: Vec<Scenario>,
    #[arg(long, default_value = "pool")]
    server: Server,
    /// What Bourse's instances run in. The replicas are guests beside guests, and otherwise processes
    #[arg(long, default_value = "process")]
    runtime: Runtime,
    /// Seconds of requests that are not scored [default: 10, or 60 for guests]
    #[arg(long)]
    warm_up: Option<u32>,
    /// Seconds of requests that are scored [default: 40, or 120 for guests]
    #[arg(long)]
    seconds: Option<NonZero<u32>>,
    /// Scale the load of all but `waiting` and `overload` [default: 100, or 60 for guests]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=1000))]
    load_percent: Option<u32>,
    #[command(flatten)]
    options: Options,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        ensure!(
            self.runtime == Runtime::Process || self.server == Server::Pool,
            "only the pool server runs in a container or a guest"
        );
        // An emulated guest takes long to boot, and its cost for a request is less steady.
        let (warm_up, seconds, load) = if self.runtime == Runtime::Vm { (60, 120, 60) } else { (10, 40, 100) };
        let warm_up = f64::from(self.warm_up.unwrap_or(warm_up));
        let seconds = f64::from(self.seconds.map_or(seconds, NonZero::get));
        let scale = f64::from(self.load_percent.unwrap_or(load)) / 100.0;
        let scenarios = if self.workloads.is_empty() { Scenario::value_variants() } else { &self.workloads };

        let contest = Contest::prepare(self.options, self.runtime, &[self.server]).await?;
        let (nodes, whole_cpu) = (contest.hardware.nodes, contest.hardware.cpu());
        let setting = Setting {
            server: self.server,
            nodes,
            whole_cpu,
            cpu: whole_cpu * scale,
            scored: warm_up..warm_up + seconds,
        };
        println!("| Workload | Load | Side | Value lost | Refused | Failed | p50 | Top priority's p99 |");
        println!("|---|---|---|---|---|---|---|---|");
        for scenario in scenarios {
            let results = contest.run(|random| scenario.draw(&setting, random)).await?;
            let (name, load) = (format!("{scenario:?}").to_lowercase(), results.load * 100.0);
            for (side, score) in results.scores {
                println!("| `{name}` | {load:.0}% | {side:?} | {} | {} |", percent(score.lost), score.cells());
            }
        }
        Ok(())
    }
}
