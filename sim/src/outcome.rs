//! How a run went.

use bourse_protocol::fraction;
use bourse_protocol::{AppName, Cores};
use serde::Serialize;

use crate::{AppModel, Counts, Scenario, Totals};

/// One step. Cores and values are means over its time, and a value is a priority times cores.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Step {
    pub wanted: Cores,
    pub unserved: Cores,
    pub value_wanted: f64,
    pub value_lost: f64,
    /// The value being served as the step ends.
    pub value_at_end: f64,
    /// The instances that are healthy as it ends.
    pub instances: usize,
    /// The nodes that draw power.
    pub powered: f64,
    pub counts: Counts,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct AppOutcome {
    pub name: AppName,
    pub priority: f64,
    pub requests: f64,
    /// The fraction of its requests that were lost.
    pub unserved: f64,
}

/// Losses leave out the first step, in which an empty cluster fills, unless it is the only one.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Outcome {
    /// The fraction of the demanded value that went unserved.
    pub lost_value: f64,
    pub starts: u64,
    pub stops: u64,
    /// After the first step.
    pub starts_and_stops_per_node_and_step: f64,
    pub messages_per_node_per_s: f64,
    /// Over the whole run, with the time that nodes take to shut down and to boot.
    pub powered_node_hours: f64,
    pub switch_offs: u64,
    pub apps: Vec<AppOutcome>,
    #[serde(skip)]
    pub steps: Vec<Step>,
}

impl AppOutcome {
    pub(crate) fn new(app: &AppModel, totals: Totals) -> Self {
        let unserved = fraction(totals.refused, totals.arrived);
        Self { name: app.name.clone(), priority: app.priority, requests: totals.arrived, unserved }
    }
}

impl Outcome {
    /// The applications, starting with the one that lost the largest part of its requests.
    pub fn worst_served(&self) -> Vec<&AppOutcome> {
        let mut apps: Vec<_> = self.apps.iter().collect();
        apps.sort_by(|a, b| b.unserved.total_cmp(&a.unserved));
        apps
    }

    pub(crate) fn new(scenario: &Scenario, steps: Vec<Step>, apps: Vec<AppOutcome>) -> Self {
        let warm = if steps.len() > 1 { &steps[1..] } else { &steps };
        let warm_sum = |of: fn(&Step) -> f64| warm.iter().map(of).sum::<f64>();
        let count = |of: fn(Counts) -> u64| steps.iter().map(|step| of(step.counts)).sum::<u64>();
        let nodes = scenario.nodes.len() as f64;
        let changes = warm_sum(|step| (step.counts.starts + step.counts.stops) as f64);
        Self {
            lost_value: fraction(warm_sum(|step| step.value_lost), warm_sum(|step| step.value_wanted)),
            starts: count(|counts| counts.starts),
            stops: count(|counts| counts.stops),
            starts_and_stops_per_node_and_step: changes / nodes / warm.len() as f64,
            messages_per_node_per_s: count(|counts| counts.messages) as f64 / nodes / scenario.duration().as_secs_f64(),
            powered_node_hours: steps.iter().map(|step| step.powered).sum::<f64>() * scenario.step_s / 3600.0,
            switch_offs: count(|counts| counts.switch_offs),
            apps,
            steps,
        }
    }
}
