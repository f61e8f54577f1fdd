//! The limits of a scenario.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use bourse_protocol::AppName;

use super::{AppModel, NodeModel, Scenario};
use crate::TraceError;

const MAX_MIB: f64 = 1e9;
const MAX_RPS: f64 = 1e12;
const DAY_S: f64 = 86_400.0;

#[derive(Debug, thiserror::Error)]
pub enum ScenarioError {
    #[error("{}", in_plain_words(.0))]
    Json(serde_json::Error),
    #[error(transparent)]
    Trace(#[from] TraceError),
    #[error("the trace has no column of numbers for application `{app}`; it has `{}`", columns.join("`, `"))]
    NoColumn { app: AppName, columns: Vec<String> },
    #[error("{what} is {value}; it must be from {} to {}", .allowed.start(), .allowed.end())]
    OutOfRange { what: String, value: f64, allowed: RangeInclusive<f64> },
    #[error("two {kind} are named `{name}`")]
    SameName { kind: &'static str, name: String },
    #[error("demand[{step}] has {rates} rates, but there are {apps} applications")]
    Ragged { step: usize, rates: usize, apps: usize },
}

fn in_plain_words(error: &serde_json::Error) -> String {
    if error.is_data() {
        error.to_string().replace("expected f64", "expected a plain number").replace("expected u32", "expected a count")
    } else {
        format!("this is not JSON, which has no comments, trailing commas or NaN: {error}")
    }
}

fn within(value: f64, allowed: RangeInclusive<f64>, what: impl FnOnce() -> String) -> Result<(), ScenarioError> {
    if allowed.contains(&value) { Ok(()) } else { Err(ScenarioError::OutOfRange { what: what(), value, allowed }) }
}

fn distinct<'a>(kind: &'static str, mut names: impl Iterator<Item = &'a str>) -> Result<(), ScenarioError> {
    let mut seen = BTreeSet::new();
    names
        .find(|name| !seen.insert(*name))
        .map_or(Ok(()), |name| Err(ScenarioError::SameName { kind, name: name.into() }))
}

impl Scenario {
    pub const MAX_BYTES: usize = 512 << 20;
    pub const MAX_NODES: usize = 100_000;
    pub const MAX_APPS: usize = 200_000;

    pub fn check(&self) -> Result<(), ScenarioError> {
        let run_s = self.step_s * self.demand.len() as f64;
        for (what, value, allowed) in [
            ("step_s", self.step_s, 0.1..=DAY_S),
            ("the number of nodes", self.nodes.len() as f64, 1.0..=Self::MAX_NODES as f64),
            ("the number of applications", self.apps.len() as f64, 1.0..=Self::MAX_APPS as f64),
            ("the number of steps in demand", self.demand.len() as f64, 1.0..=1e7),
            ("the length of the run in days", run_s / DAY_S, 0.0..=400.0),
            ("network.delay_ms", self.network.delay_ms, 0.0..=60_000.0),
            ("network.loss", self.network.loss, 0.0..=1.0),
            ("power.wake_s", self.power.wake_s, 1.0..=3600.0),
            ("power.shutdown_s", self.power.shutdown_s, 0.0..=3600.0),
        ] {
            within(value, allowed, || what.to_owned())?;
        }
        distinct("nodes", self.nodes.iter().map(|node| node.name.as_str()))?;
        distinct("applications", self.apps.iter().map(|app| app.name.as_str()))?;
        self.nodes.iter().try_for_each(NodeModel::check)?;
        self.apps.iter().try_for_each(AppModel::check)?;
        for (step, rates) in self.demand.iter().enumerate() {
            if rates.len() != self.apps.len() {
                return Err(ScenarioError::Ragged { step, rates: rates.len(), apps: self.apps.len() });
            }
            for (app, rate) in rates.iter().enumerate() {
                within(rate.0, 0.0..=MAX_RPS, || format!("demand[{step}][{app}]"))?;
            }
        }
        Ok(())
    }
}

impl NodeModel {
    fn check(&self) -> Result<(), ScenarioError> {
        [
            ("cpu", self.cpu.0, 0.001..=100_000.0),
            ("memory_mib", self.memory_mib.0 as f64, 1.0..=MAX_MIB),
            ("speed", self.speed, 0.01..=100.0),
        ]
        .into_iter()
        .try_for_each(|(field, value, allowed)| within(value, allowed, || format!("{field} of node `{}`", self.name)))
    }
}

impl AppModel {
    fn check(&self) -> Result<(), ScenarioError> {
        let most = Scenario::MAX_NODES as f64;
        let least = f64::from(self.min_instances);
        [
            ("priority", self.priority, 1e-9..=1e12),
            ("cpu_ms_per_request", self.cpu_ms_per_request, 0.001..=3_600_000.0),
            ("memory_mib", self.memory_mib.0 as f64, 1.0..=MAX_MIB),
            ("start_s", self.start_s, 0.0..=DAY_S),
            ("min_instances", least, 0.0..=most),
            ("max_instances", self.max_instances.map_or(most, f64::from), least.max(1.0)..=most),
            ("min_cpu", self.min_cpu.0, 0.0..=1e6),
            ("max_rps_per_instance", self.max_rps_per_instance.map_or(MAX_RPS, |rate| rate.0), 0.001..=MAX_RPS),
        ]
        .into_iter()
        .try_for_each(|(field, value, allowed)| {
            within(value, allowed, || format!("{field} of application `{}`", self.name))
        })
    }
}
