//! The benchmark behind `docs/benchmarks/power.md`: days of a trace, on servers that can be switched off.

use std::path::PathBuf;

use anyhow::{Context, Result};
use bourse_protocol::{Cores, Goal, Mib, Resources};
use bourse_sim::{AppModel, NetworkModel, NodeModel, PolicyChoice, PowerModel, Scenario, Trace, percent};
use rand::SeedableRng;
use rayon::iter::{IntoParallelRefIterator, ParallelIterator};

use crate::scenarios::{Rng, TIERED, pick, push_step};
use crate::{heading, read};

const SERVER: Resources = Resources { cpu: Cores(16.0), memory: Mib(64 << 10) };
const INSTANCE_MIB: &[u64] = &[512, 1 << 10, 2 << 10, 4 << 10];
const REQUEST_MS: f64 = 5.0;
const START_S: f64 = 10.0;
/// The part of all CPU that the busiest step wants.
const PEAK_LOAD: f64 = 0.8;

#[derive(clap::Args)]
pub struct Args {
    /// A CSV file of requests for each second, with a column for each application
    trace: PathBuf,
    /// Counted from 1. Each is a run, and is its own seed too
    #[arg(long, value_delimiter = ',', default_value = "1")]
    days: Vec<u64>,
    #[arg(long, default_value_t = 20)]
    nodes: usize,
    #[arg(long, default_value_t = PowerModel::default().wake_s)]
    wake_s: f64,
    /// Played under the goal `pack`; may be repeated
    #[arg(long, default_values = ["market", "consolidate", "consolidate:fill=0.8"])]
    policy: Vec<PolicyChoice>,
    /// Leave out the market under the goal `balance`
    #[arg(long)]
    no_all_on: bool,
}

impl Args {
    pub fn run(&self) -> Result<()> {
        let trace = read(&self.trace, Trace::parse)?;
        let all_on = (!self.no_all_on).then_some(("market".parse()?, Goal::Balance));
        let rivals: Vec<_> = self.policy.iter().map(|policy| (policy.clone(), Goal::Pack)).chain(all_on).collect();
        let runs: Vec<_> = self.days.iter().flat_map(|day| rivals.iter().map(move |rival| (*day, rival))).collect();
        let rows = runs.par_iter().map(|(day, (policy, goal))| {
            let scenario = self.scenario(&trace, *day, *goal)?;
            let (least, outcome) = (least_node_hours(&scenario), policy.simulation(&scenario, *day).finish()?);
            let sum = |of: fn(&bourse_sim::Step) -> Cores| outcome.steps[1..].iter().map(of).sum::<Cores>().0;
            Ok(format!(
                "| {day} | `{policy}`, {goal} | {:.1} | {least:.1} | {:+.1}% | {} | {} | {} |",
                outcome.powered_node_hours,
                100.0 * (outcome.powered_node_hours / least - 1.0),
                percent(outcome.lost_value),
                percent(sum(|step| step.unserved) / sum(|step| step.wanted)),
                outcome.switch_offs,
            ))
        });
        let rows: Vec<String> = rows.collect::<Result<_>>()?;
        heading(["Day", "Policy", "Node-hours", "Least", "Over", "Value lost", "Requests lost", "Switch-offs"]);
        println!("{}", rows.join("\n"));
        Ok(())
    }

    fn scenario(&self, trace: &Trace, day: u64, goal: Goal) -> Result<Scenario> {
        let (rng, step_s) = (&mut Rng::seed_from_u64(day), trace.step_s()?);
        let app = |index| {
            let plain =
                AppModel::new(format!("app{index}").parse()?, REQUEST_MS, Mib(pick(rng, INSTANCE_MIB)), START_S);
            Ok(AppModel { priority: pick(rng, TIERED), min_instances: 1, ..plain })
        };
        let mut scenario = Scenario {
            step_s,
            nodes: (0..self.nodes).map(|index| NodeModel::new(format!("node{index}"), SERVER)).collect(),
            apps: (0..trace.columns().len()).map(app).collect::<Result<_>>()?,
            demand: Vec::new(),
            network: NetworkModel::default(),
            power: PowerModel { goal, wake_s: self.wake_s, ..PowerModel::default() },
        };
        let length = (86_400.0 / step_s) as usize;
        let first = length.saturating_mul(day.checked_sub(1).context("days are counted from 1")? as usize);
        let row = |at| trace.series().map(|(_, rates)| rates.get(at).copied()).collect::<Option<Vec<_>>>();
        let rows: Vec<_> = (first..first.saturating_add(length)).map_while(row).collect();
        let peak = rows.iter().map(|rates| rates.iter().sum()).fold(f64::MIN_POSITIVE, f64::max);
        rows.iter().for_each(|rates| push_step(&mut scenario, rates, peak / PEAK_LOAD));
        scenario.check().with_context(|| format!("day {day}"))?;
        Ok(scenario)
    }
}

/// With perfect foresight, servers that switch at once, and no limit on how an application is split.
fn least_node_hours(scenario: &Scenario) -> f64 {
    let memory = scenario.apps.iter().map(|app| app.memory_mib).sum::<Mib>().0.div_ceil(SERVER.memory.0) as f64;
    let nodes = scenario.demand.iter().map(|rates| {
        let cores: Cores = scenario.apps.iter().zip(rates).map(|(app, rate)| app.cores(*rate)).sum();
        (cores.0 / SERVER.cpu.0 - 1e-9).ceil().max(memory)
    });
    nodes.sum::<f64>() * scenario.step_s / 3600.0
}
