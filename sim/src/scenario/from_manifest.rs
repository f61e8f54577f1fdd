//! A scenario from what an operator has: manifests, and a trace of requests.

use std::collections::BTreeMap;

use bourse_protocol::{AppName, AppSpec, Resources, Rps};

use super::{AppModel, NetworkModel, NodeModel, PowerModel, Scenario, ScenarioError};
use crate::Trace;

const QUOTED_COLUMNS: usize = 20;

/// What a running cluster measures of an application, and so a manifest does not say.
#[derive(Clone, Copy, Debug)]
pub struct Measurements {
    pub cpu_ms_per_request: f64,
    pub start_s: f64,
}

impl Scenario {
    /// One node of `node_size`, which has every label that is required of it. [`Scenario::with_nodes`] gives more.
    ///
    /// Each application follows the column of its name, in any letter case. Other columns are left out. A machine needs
    /// none, and then only takes its memory and its `min_cpu`.
    pub fn from_manifest(
        specs: &BTreeMap<AppName, AppSpec>,
        measurements: impl Fn(&AppName) -> Measurements,
        trace: &Trace,
        node_size: Resources,
    ) -> Result<Self, ScenarioError> {
        let step_s = trace.step_s()?;
        let columns: BTreeMap<_, _> = trace.series().map(|(name, rates)| (name.to_lowercase(), rates)).collect();
        let missing = |app: &AppName| ScenarioError::NoColumn {
            app: app.clone(),
            columns: trace.columns().iter().take(QUOTED_COLUMNS).cloned().collect(),
        };
        let column = |(app, spec): (&AppName, &AppSpec)| match columns.get(app.as_str()) {
            None if spec.machine.is_some() => Ok(&[][..]),
            found => found.copied().ok_or_else(|| missing(app)),
        };
        let series: Vec<&[f64]> = specs.iter().map(column).collect::<Result<_, _>>()?;
        let steps = 0..columns.values().next().map_or(0, |rates| rates.len());
        let scenario = Self {
            step_s,
            nodes: vec![NodeModel::new("node0".into(), node_size)],
            apps: specs.iter().map(|(name, spec)| AppModel::from_spec(name, spec, measurements(name))).collect(),
            demand: steps
                .map(|step| series.iter().map(|rates| Rps(rates.get(step).copied().unwrap_or(0.0))).collect())
                .collect(),
            network: NetworkModel::default(),
            power: PowerModel::default(),
        };
        scenario.check()?;
        Ok(scenario)
    }
}

impl AppModel {
    fn from_spec(name: &AppName, spec: &AppSpec, Measurements { cpu_ms_per_request, start_s }: Measurements) -> Self {
        let plain = Self::new(name.clone(), cpu_ms_per_request, spec.memory, start_s);
        Self {
            priority: spec.worth.priority(cpu_ms_per_request / 1000.0).0,
            min_instances: spec.min_instances,
            max_instances: spec.max_instances,
            scale_to_zero: !spec.keep_warm,
            min_cpu: spec.min_cpu,
            max_rps_per_instance: spec.max_cpu.map(|cap| plain.rate(cap)),
            ..plain
        }
    }
}
