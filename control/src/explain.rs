//! Why an application runs where it does, and why demand goes unserved.

use bourse_protocol::{App, AppName, Backlog, Cause, InstanceState, Shortage, Worth};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{AppState, AppStatus, Finding, InstanceStatus, Result, View, words};

const MAX_TRADES: usize = 5;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Explanation {
    pub app: AppName,
    pub verdict: String,
    /// What its requests cost and are worth.
    pub worth: String,
    /// How long its requests queue, for what, and how many clients gave up. Null while none waits.
    pub waiting: Option<String>,
    /// A sentence for each instance.
    pub placement: Vec<String>,
    /// What keeps nodes from serving more of it.
    pub obstacles: Vec<Finding>,
    /// Nodes that could never run it.
    pub exclusions: Vec<Finding>,
    /// The latest first.
    pub trades: Vec<String>,
    /// What would help, if it needs help.
    pub advice: Vec<String>,
}

pub fn explain(view: &View, name: &str) -> Result<Explanation> {
    let (app, status) = view.app(name)?;
    let trades = view.status.trades.iter().filter(|trade| trade.app == app.name);
    Ok(Explanation {
        app: app.name.clone(),
        verdict: status.verdict(),
        worth: worth(app, status),
        waiting: status.waiting.map(|waiting| format!("Its requests {}", words::waiting(&waiting))),
        placement: status.instances.iter().map(placement).collect(),
        obstacles: status.obstacles.clone(),
        exclusions: view.exclusions(&app.spec),
        trades: trades.take(MAX_TRADES).map(ToString::to_string).collect(),
        advice: if status.why.is_some() { advice(view, app, status) } else { Vec::new() },
    })
}

fn worth(app: &App, status: &AppStatus) -> String {
    let source = if status.priority_overridden { "set by hand" } else { "from its manifest" };
    let mut text = format!("It has {}, {source}", words::worth(app.worth()));
    if app.spec.machine.is_some() {
        return text;
    }
    let Some(cpu_ms) = status.cpu_ms_per_request else {
        return text + ". The cost of its requests has not been measured yet";
    };
    if let Worth::PerRequest(_) = app.worth() {
        text += &format!(", which amounts to priority {}", words::number(status.priority.0));
    }
    let (rate, cores) = (words::number(status.demand_rps.0), words::cores(status.cpu_demanded.0));
    format!("{text}. Its {rate} requests a second, at {} ms of CPU each, need {cores}", words::number(cpu_ms))
}

fn placement(instance: &InstanceStatus) -> String {
    let InstanceStatus { node, reason, .. } = instance;
    let size = format!("{} and {}", words::cores(instance.cpu.0), instance.memory_mib);
    match instance.state {
        InstanceState::Ready => {
            format!("{node} serves {} with {size}, because {reason}", words::percent(instance.share))
        }
        InstanceState::Spare => format!("{node} keeps a warm instance with no share, until its memory is wanted"),
        InstanceState::Starting => format!("{node} is starting an instance, because {reason}"),
        state => format!("{node} has an instance that is {state}"),
    }
}

fn advice(view: &View, app: &App, status: &AppStatus) -> Vec<String> {
    if app.spec.singleton && status.instances.is_empty() && view.singleton_wait(app).is_some() {
        return vec!["A singleton never moves on a timeout: a node that seems dead may only be cut off".to_owned()];
    }
    if view.unplaceable(&app.spec).is_some() {
        return vec!["Add a node that can run it, or ask for less in its manifest".to_owned()];
    }
    let obstacles = view.node_reports().flat_map(|(_, node)| &node.obstacles);
    let causes: Vec<_> = obstacles.filter(|obstacle| obstacle.app == app.name).map(|found| &found.cause).collect();
    let rivals = causes.iter().filter_map(|cause| match cause {
        Cause::Outbid { by } => Some(view.app(by.as_str()).ok()?.1),
        _ => None,
    });

    let mut advice = Vec::new();
    let is_not_up_yet = status.state == AppState::Down && status.oldest_starting().is_some();
    if is_not_up_yet || causes.iter().any(|cause| crate::failures(app, cause) > 0) {
        advice.push("Check that it starts, listens where its manifest says, and answers its `health` path".to_owned());
    }
    if view.cut_link(status).is_some() {
        advice.push("Check the network and any firewall between the dispatcher and the node".to_owned());
    }
    // A rival of lower priority won by a guarantee, which no priority overrides.
    let rivals = rivals.filter(|rival| rival.priority.0 >= status.priority.0);
    if let Some(rival) = rivals.min_by(|a, b| a.priority.0.total_cmp(&b.priority.0)) {
        let priority = words::number(rival.priority.0);
        advice.push(format!("A priority above {priority} would take capacity from {}", rival.name));
    }
    if causes.contains(&&Cause::NoMemory) {
        advice.push(format!("Add memory, or lower its `memory` from {}", app.spec.memory));
    }
    if status.state == AppState::Short || status.has_long_queue() {
        advice.extend(to_keep_up(app, status, &causes));
    }
    advice
}

fn to_keep_up(app: &App, status: &AppStatus, causes: &[&Cause]) -> Vec<String> {
    let mut advice = Vec::new();
    if app.spec.max_instances.is_some_and(|most| status.healthy_instances().count() >= most as usize) {
        advice.push("Raise its `max_instances`".to_owned());
    }
    let awaited = status.waiting.and_then(|waiting| waiting.cause);
    let lacks_cpu = causes.iter().any(|cause| matches!(cause, Cause::NoCpu | Cause::Outbid { .. }));
    if status.state == AppState::Short && lacks_cpu {
        let missing = words::cores(status.cpu_demanded.0 * status.unserved_fraction());
        advice.push(format!("Adding {missing} would serve the rest"));
    } else if awaited == Some(Shortage::Cpu) {
        advice.push("Add CPU to the cluster, or raise its priority".to_owned());
    } else if status.backlog == Backlog::Stubborn {
        advice.push("Look at what all its instances wait for, such as a database".to_owned());
    } else if awaited == Some(Shortage::Workers) {
        advice.push("Give each instance more workers or threads".to_owned());
    }
    advice
}
