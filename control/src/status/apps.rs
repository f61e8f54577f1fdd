//! Each application, pieced together from what nodes and dispatchers say of it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use bourse_protocol::{
    App, AppName, Cause, Cores, DemandReport, InstanceReport, InstanceState, Member, Reason, Replies, Rps,
};

use super::why::why;
use super::{AppState, AppStatus, Finding, InstanceStatus, TRICKLE, View, fraction, total, waiting};
use crate::words;

/// Stands in for a request's cost until it has been measured.
const ASSUMED_CPU_MS: f64 = 1.0;
/// An application is short once this part of its demand is refused.
const SHORT_FRACTION: f64 = 0.005;
/// An application is degraded once this part of its replies, and this many, are errors.
const ERRING: (f64, u64) = (0.05, 5);
/// An instance that is not healthy after this many seconds is no longer taken to be on its way.
const SLOW_START: u64 = 20;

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
    let abandoned = total(seen.demand.iter().map(|report| report.abandoned.0)).min(unserved);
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
        abandoned_rps: Rps(abandoned),
        replies: replies(seen),
        waiting: seen.demand.iter().filter_map(|report| report.waiting).reduce(waiting::combine),
        backlog: seen.demand.iter().map(|report| report.backlog).max().unwrap_or_default(),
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
    status.why = status.state.severity().map(|_| why(view, app, &status, failing));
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
            age_seconds: instance.age.as_secs(),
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
    let starting = app.oldest_starting();
    let on_its_way = !failing && starting.is_some_and(|instance| instance.age_seconds < SLOW_START);
    let below_minimum = healthy < app.min_instances as usize;
    let short = app.is_refused() || app.is_given_up_on();
    match healthy {
        0 if on_its_way && !short => AppState::Starting,
        0 if below_minimum || failing || starting.is_some() || app.demand_rps > TRICKLE => AppState::Down,
        0 => AppState::Idle,
        _ if short => AppState::Short,
        _ if app.has_long_queue() => AppState::Degraded,
        _ if below_minimum && on_its_way => AppState::Starting,
        _ if app.on_trial && !below_minimum => AppState::Updating,
        _ if below_minimum || failing || app.is_erring() => AppState::Degraded,
        _ if app.healthy_instances().any(|instance| instance.revision != app.revision) => AppState::Updating,
        _ => AppState::Serving,
    }
}

impl AppStatus {
    fn is_refused(&self) -> bool {
        let refused = self.unserved_rps.0 - self.abandoned_rps.0;
        refused > TRICKLE.0 && fraction(refused, self.demand_rps.0) > SHORT_FRACTION
    }

    pub(super) fn is_erring(&self) -> bool {
        self.error_fraction() >= ERRING.0 && self.replies.is_some_and(|replies| replies.errors >= ERRING.1)
    }

    /// The instance that has been starting for longest.
    pub(crate) fn oldest_starting(&self) -> Option<&InstanceStatus> {
        let starting = self.instances.iter().filter(|instance| instance.state == InstanceState::Starting);
        starting.max_by_key(|instance| instance.age_seconds)
    }
}
