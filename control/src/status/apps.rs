//! Each application, pieced together from what nodes and dispatchers say of it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use bourse_protocol::{
    App, AppName, Cause, Cores, DemandReport, InstanceReport, InstanceState, Member, Reason, Replies, Rps,
};

use super::{AppState, AppStatus, Finding, InstanceStatus, View, fraction, total};
use crate::words;

/// Stands in for a request's cost until it has been measured.
const ASSUMED_CPU_MS: f64 = 1.0;
/// An application is short once this part of its demand goes unserved.
const SHORT_FRACTION: f64 = 0.005;
/// An application is degraded once this part of its replies, and this many, are errors.
const ERRING: (f64, u64) = (0.05, 5);
/// Less than this is the tail of an average, not demand.
const TRICKLE: Rps = Rps(0.05);

#[derive(Default)]
struct Sightings<'a> {
    instances: Vec<(&'a Member, &'a InstanceReport)>,
    causes: Vec<(&'a Member, &'a Cause)>,
    demand: Vec<&'a DemandReport>,
}

pub(super) fn apps(view: &View) -> Vec<AppStatus> {
    let mut sightings = HashMap::<&AppName, Sightings>::new();
    for (member, node) in view.node_reports() {
        for instance in &node.instances {
            sightings.entry(&instance.app).or_default().instances.push((member, instance));
        }
        for obstacle in &node.obstacles {
            sightings.entry(&obstacle.app).or_default().causes.push((member, &obstacle.cause));
        }
    }
    for demand in view.dispatcher_reports().flat_map(|(_, dispatcher)| &dispatcher.apps) {
        sightings.entry(&demand.app).or_default().demand.push(demand);
    }
    let apps = view.survey.catalogue.apps.values();
    apps.map(|app| status(view, app, &sightings.remove(&app.name).unwrap_or_default())).collect()
}

fn status(view: &View, app: &App, seen: &Sightings) -> AppStatus {
    let demand = total(seen.demand.iter().map(|report| report.demand.0));
    let unserved = total(seen.demand.iter().map(|report| report.unserved.0)).min(demand);
    let costs: Vec<_> = seen.instances.iter().filter_map(|(_, instance)| instance.cpu_ms_per_request).collect();
    let cpu_ms = Some(fraction(total(costs.iter().copied()), costs.len() as f64)).filter(|mean| *mean > 0.0);
    let cpu_seconds = cpu_seconds(cpu_ms);
    let priority = app.worth().priority(cpu_seconds);

    let mut status = AppStatus {
        name: app.name.clone(),
        state: AppState::Serving,
        why: None,
        priority,
        priority_overridden: app.priority.is_some(),
        revision: app.revision,
        on_trial: app.trial.is_some(),
        rolled_back: app.rejection.as_ref().and_then(|verdict| Some(view.rollback(verdict.fault.as_ref()?))),
        frozen: view.survey.catalogue.is_frozen(app),
        runtime: app.spec.program.runtime(),
        hosts: app.spec.hosts.clone(),
        paths: app.spec.paths.clone(),
        min_instances: app.spec.min_instances,
        home: app.custody.as_ref().filter(|_| app.spec.singleton).map(|it| view.name_of(view.home_of(app, it))),
        needs: app.spec.needs.iter().cloned().collect(),
        demand_rps: Rps(demand),
        unserved_rps: Rps(unserved),
        replies: replies(seen),
        cpu_ms_per_request: cpu_ms,
        cpu_demanded: Cores(demand * cpu_seconds),
        value_demanded: demand * cpu_seconds * priority.0,
        value_served: (demand - unserved) * cpu_seconds * priority.0,
        instances: instances(view, seen),
        obstacles: obstacles(app, seen),
        reservations: app.reservations.iter().filter(|booked| booked.until > view.status.at).cloned().collect(),
    };
    let failing = seen.causes.iter().any(|(_, cause)| failures(app, cause) > 0);
    status.state = state(&status, failing);
    status.why = status.state.severity().map(|_| why(view, app, &status));
    status
}

pub(crate) fn cpu_seconds(measured_ms: Option<f64>) -> f64 {
    measured_ms.unwrap_or(ASSUMED_CPU_MS) / 1000.0
}

/// Percentiles do not add up, so with several dispatchers each is the slowest's.
fn replies(seen: &Sightings) -> Option<Replies> {
    seen.demand.iter().filter_map(|report| report.replies).reduce(|a, b| Replies {
        count: a.count + b.count,
        errors: a.errors + b.errors,
        p50_ms: a.p50_ms.max(b.p50_ms),
        p90_ms: a.p90_ms.max(b.p90_ms),
        p99_ms: a.p99_ms.max(b.p99_ms),
    })
}

fn instances(view: &View, seen: &Sightings) -> Vec<InstanceStatus> {
    let weight = |instance: &InstanceReport| if instance.state == InstanceState::Ready { instance.weight } else { 0.0 };
    let all = total(seen.instances.iter().map(|(_, instance)| weight(instance)));
    let mut instances: Vec<_> = seen
        .instances
        .iter()
        .map(|(node, instance)| InstanceStatus {
            id: instance.id,
            node: node.name.clone(),
            node_id: node.id,
            state: instance.state,
            share: fraction(weight(instance), all),
            cpu: instance.grant.cpu,
            cpu_used: instance.cpu_used,
            memory_mib: instance.grant.memory,
            memory_used_mib: instance.working_set,
            address: instance.address,
            revision: instance.revision,
            reason: match (&instance.reason, instance.state) {
                (Reason::Spare, InstanceState::Ready) => "it was warm when it was needed".to_owned(),
                (reason, _) => words::reason(reason, &view.survey.roster),
            },
        })
        .collect();
    instances.sort_by(|a, b| (&a.node, a.id).cmp(&(&b.node, b.id)));
    instances
}

/// How often the application's present revision has failed, if that is the cause.
pub(crate) fn failures(app: &App, cause: &Cause) -> u32 {
    match cause {
        Cause::Failing { revision, failures, .. } if *revision == app.revision => *failures,
        _ => 0,
    }
}

/// Failures first, and then the commonest.
fn obstacles(app: &App, seen: &Sightings) -> Vec<Finding> {
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for (node, cause) in &seen.causes {
        let failing = failures(app, cause) > 0;
        if failing || !matches!(cause, Cause::Failing { .. }) {
            nodes.entry((failing, words::cause(&app.name, cause))).or_default().push(node.name.clone());
        }
    }
    let mut groups: Vec<_> = nodes.into_iter().collect();
    groups.sort_by_key(|((failing, _), nodes)| Reverse((*failing, nodes.len())));
    groups.into_iter().map(|((_, what), nodes)| Finding::new(what, nodes)).collect()
}

fn state(app: &AppStatus, failing: bool) -> AppState {
    let healthy = app.healthy_instances().count();
    let starting = !failing && app.instances.iter().any(|instance| instance.state == InstanceState::Starting);
    let below_minimum = healthy < app.min_instances as usize;
    match healthy {
        0 if starting => AppState::Starting,
        0 if below_minimum || app.demand_rps > TRICKLE => AppState::Down,
        0 => AppState::Idle,
        _ if app.unserved_rps > TRICKLE && app.unserved_fraction() > SHORT_FRACTION => AppState::Short,
        _ if below_minimum && starting => AppState::Starting,
        _ if app.on_trial && !below_minimum => AppState::Updating,
        _ if below_minimum || failing || is_erring(app) => AppState::Degraded,
        _ if app.healthy_instances().any(|instance| instance.revision != app.revision) => AppState::Updating,
        _ => AppState::Serving,
    }
}

fn is_erring(app: &AppStatus) -> bool {
    app.error_fraction() >= ERRING.0 && app.replies.is_some_and(|replies| replies.errors >= ERRING.1)
}

fn why(view: &View, app: &App, status: &AppStatus) -> String {
    let minimum = app.spec.min_instances as usize;
    let healthy = status.healthy_instances().count();
    let stuck = if healthy == 0 { view.singleton_wait(app) } else { None };
    if let Some(why) = stuck.or_else(|| view.unplaceable(&app.spec)) {
        why
    } else if status.state == AppState::Degraded && is_erring(status) {
        format!("{} of its replies are errors", words::percent(status.error_fraction()))
    } else if !status.obstacles.is_empty() {
        Finding::join(&status.obstacles)
    } else if status.instances.iter().any(|instance| instance.state == InstanceState::Starting) {
        "another instance is starting".to_owned()
    } else if healthy < minimum && view.eligible_nodes(&app.spec, minimum) < minimum {
        format!("only {} can run it", words::count(view.eligible_nodes(&app.spec, minimum), "node"))
    } else if let Some(home) = status.home.as_ref().filter(|_| healthy == 0) {
        format!("its home, {home}, has not started it, and may have no room; draining {home} would move it")
    } else if app.spec.max_instances.is_some_and(|most| healthy >= most as usize) {
        "it has reached `max_instances`".to_owned()
    } else if status.state == AppState::Short {
        "its instances are not keeping up, though no node reports a shortage".to_owned()
    } else {
        "no node has bid for it yet".to_owned()
    }
}
