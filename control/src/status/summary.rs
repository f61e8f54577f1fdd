//! The cluster as a whole: its totals, and what is wrong with it.

use std::collections::{BTreeMap, HashMap};

use bourse_mesh::given_name;
use bourse_protocol::{Cores, Rps};

use super::{AppState, AppStatus, MemberState, NodeStatus, Problem, Severity, Status, Summary, fraction, total};
use crate::{MachineStatus, ServiceStatus, words};

pub(super) fn summary(status: &Status) -> Summary {
    let up: Vec<_> = status.nodes.iter().filter(|node| node.state == MemberState::Up).collect();
    let over_nodes = |figure: &dyn Fn(&NodeStatus) -> f64| total(up.iter().map(|node| figure(node)));
    let over_apps = |figure: fn(&AppStatus) -> f64| total(status.apps.iter().map(figure));
    let mean_load = fraction(over_nodes(&NodeStatus::cpu_load), up.len() as f64);
    Summary {
        nodes_up: up.len(),
        cpu: Cores(over_nodes(&|node| node.cpu.0)),
        cpu_used: Cores(over_nodes(&|node| node.cpu_used.0)),
        memory_mib: up.iter().map(|node| node.memory_mib).sum(),
        memory_granted_mib: up.iter().map(|node| node.memory_granted_mib).sum(),
        demand_rps: Rps(over_apps(|app| app.demand_rps.0)),
        unserved_rps: Rps(over_apps(|app| app.unserved_rps.0)),
        abandoned_rps: Rps(over_apps(|app| app.abandoned_rps.0)),
        queued: status.apps.iter().filter_map(|app| Some(app.waiting?.queued)).sum(),
        value_demanded: over_apps(|app| app.value_demanded),
        value_served: over_apps(|app| app.value_served),
        load_spread: fraction(over_nodes(&|node| (node.cpu_load() - mean_load).powi(2)), up.len() as f64).sqrt(),
        core_price: up.iter().map(|node| node.core_price).fold(0.0, f64::max),
        gib_price: up.iter().map(|node| node.gib_price).fold(0.0, f64::max),
    }
}

pub(super) fn problems(status: &Status) -> Vec<Problem> {
    let general = |severity, text| Problem { severity, app: None, node: None, text };
    let mut problems = Vec::new();

    // A console that has not found its cluster knows of nothing else that could be wrong.
    if status.nodes.is_empty() {
        let text = "No node is known; start one with `bourse node`, or check --peer";
        problems.push(general(Severity::Critical, text.to_owned()));
    }
    if status.web_apps().next().is_some()
        && status.dispatchers.iter().all(|dispatcher| dispatcher.state == MemberState::Down)
    {
        let text = "No dispatcher is up, so no request can arrive; start one with `bourse dispatcher`";
        problems.push(general(Severity::Critical, text.to_owned()));
    }

    let mut apps: Vec<_> = status.apps.iter().filter(|app| app.why.is_some()).collect();
    let lost = |app: &AppStatus| app.value_demanded - app.value_served;
    apps.sort_by(|a, b| a.state.cmp(&b.state).then(lost(b).total_cmp(&lost(a))));
    problems.extend(apps.into_iter().filter_map(|app| {
        Some(Problem { severity: app.state.severity()?, app: Some(app.name.clone()), node: None, text: app.verdict() })
    }));

    problems.extend(status.services.iter().filter_map(ServiceStatus::problem));
    problems.extend(status.schedules.iter().filter_map(|job| job.problem()));
    problems.extend(status.machines.iter().flat_map(MachineStatus::notices));
    problems.extend(status.memory_kills.iter().map(|kill| Problem {
        severity: Severity::Warning,
        app: status.apps.binary_search_by(|app| app.name.cmp(&kill.app)).ok().map(|_| kill.app.clone()),
        node: Some(kill.node_id),
        text: kill.to_string(),
    }));

    for node in status.nodes.iter().filter(|node| node.state.is_missing()) {
        let text = format!("Node {} is {}", node.name, node.state);
        problems.push(Problem { node: Some(node.id), ..general(Severity::Warning, text) });
    }
    for node in status.nodes.iter().filter(|node| node.disk_full) {
        let text = format!("The disk of node {} is full, or down to its reserve", node.name);
        problems.push(Problem { node: Some(node.id), ..general(Severity::Warning, text) });
    }
    for dispatcher in &status.dispatchers {
        let name = &dispatcher.name;
        problems.extend(dispatcher.unreachable.iter().map(|node| {
            let text = format!("Dispatcher {name} cannot reach the instances on node {node}, though both are up");
            general(Severity::Warning, text)
        }));
    }
    for dispatcher in status.dispatchers.iter().filter(|dispatcher| dispatcher.state != MemberState::Up) {
        problems.push(general(Severity::Warning, format!("Dispatcher {} is {}", dispatcher.name, dispatcher.state)));
    }

    problems.extend(super::orders::problems(status));

    let up = status.nodes.iter().filter(|node| node.state != MemberState::Down);
    let namesakes: Vec<_> =
        up.filter(|node| given_name(&node.name, node.id) != node.name).map(|node| &node.name).collect();
    if !namesakes.is_empty() {
        let text =
            format!("Nodes {} were given the same name; restart each with its own `--name`", words::list(&namesakes));
        problems.push(general(Severity::Notice, text));
    }

    let mut notices = BTreeMap::<_, Vec<_>>::new();
    for node in &status.nodes {
        let limits = ("CPU and memory limits are not enforced", &node.unenforced);
        for (what, why) in [limits, ("Isolation is weak", &node.weak_isolation)] {
            if let Some(why) = why {
                notices.entry((what, why)).or_default().push(&node.name);
            }
        }
    }
    for ((what, why), nodes) in notices {
        problems.push(general(Severity::Notice, format!("{what} on {}: {why}", words::list(&nodes))));
    }

    problems
}

impl Status {
    /// The gravest problem, leaving notices aside.
    pub fn severity(&self) -> Option<Severity> {
        self.problems.first().map(|problem| problem.severity).filter(|severity| *severity != Severity::Notice)
    }

    /// The problems that are not notices, each with how many more applications have it word for word.
    pub fn faults(&self) -> Vec<(&Problem, usize)> {
        let (mut faults, mut places) = (Vec::<(_, usize)>::new(), HashMap::new());
        for problem in self.problems.iter().filter(|problem| problem.severity != Severity::Notice) {
            let gist = problem.app.as_ref().and_then(|app| problem.text.strip_prefix(app.as_str()));
            let place = *places.entry(gist.unwrap_or(&problem.text)).or_insert(faults.len());
            match faults.get_mut(place) {
                Some((_, others)) => *others += 1,
                None => faults.push((problem, 0)),
            }
        }
        faults
    }

    pub fn notices(&self) -> impl Iterator<Item = &Problem> {
        self.problems.iter().filter(|problem| problem.severity == Severity::Notice)
    }

    pub fn headline(&self) -> String {
        match self.problems.iter().filter(|problem| problem.severity != Severity::Notice).count() {
            0 => "All is well".to_owned(),
            1 => "1 thing needs attention".to_owned(),
            many => format!("{many} things need attention"),
        }
    }
}

impl AppStatus {
    /// How it is doing and why, in a sentence.
    pub fn verdict(&self) -> String {
        let healthy = words::count(self.healthy_instances().count(), "healthy instance");
        let how = match self.state {
            AppState::Down => "is down".to_owned(),
            AppState::Short => format!("has {} of its requests unserved", words::percent(self.unserved_fraction())),
            AppState::Degraded if self.healthy_instances().count() < self.min_instances as usize => {
                format!("has {healthy}, for a minimum of {}", self.min_instances)
            }
            AppState::Degraded => "is degraded".to_owned(),
            AppState::Starting => "is starting".to_owned(),
            AppState::Updating if self.on_trial => "is trying a new revision on one node".to_owned(),
            AppState::Updating => "is moving to a new revision".to_owned(),
            AppState::Serving if self.hosts.is_empty() => "is running".to_owned(),
            AppState::Serving => format!("serves all its demand with {healthy}"),
            AppState::Idle => "is stopped until its next request".to_owned(),
        };
        match &self.why {
            Some(why) => format!("{} {how}: {why}", self.name),
            None => format!("{} {how}", self.name),
        }
    }
}
