//! Telling when a change has taken effect.

use std::collections::{BTreeMap, HashMap, HashSet};

use bourse_protocol::{App, AppName, AppSpec, Cause, Change, DemandReport, Digest, InstanceId};

use crate::{AppState, AppStatus, Error, Finding, InstanceStatus, MemberState, Result, View, failures, words};

/// One failure may be bad luck, such as a port that was taken.
const FAILURES_TO_GIVE_UP: u32 = 2;

/// Follows applications from their publication until they are live.
pub struct Rollout<'a> {
    apps: &'a BTreeMap<AppName, AppSpec>,
    /// Those that were already on record, which say nothing of this attempt.
    earlier_failures: HashMap<AppName, u32>,
    earlier_rejections: HashSet<Digest>,
}

impl<'a> Rollout<'a> {
    pub fn new(apps: &'a BTreeMap<AppName, AppSpec>, before: &View) -> Self {
        let unchanged = |name: &AppName| before.survey.catalogue.apps.get(name).map(|app| &app.spec) == apps.get(name);
        let on_record = failures_by_app(before).into_iter().filter(|(name, _)| unchanged(name));
        let rejections = before.survey.catalogue.apps.values().filter_map(|app| Some(app.rejection.as_ref()?.update));
        Self {
            apps,
            earlier_failures: on_record.map(|(name, failed)| (name.clone(), failed.times)).collect(),
            earlier_rejections: rejections.collect(),
        }
    }

    /// What is still awaited. An application is live once it has its minimum of healthy instances of the new revision,
    /// as far as there are nodes for them, and every dispatcher routes to those and to no older one.
    /// A rollback is an error, once the old version is back.
    pub fn pending(&self, view: &View) -> Result<Option<String>> {
        let failed = failures_by_app(view);
        let routes: Vec<(_, HashMap<_, _>)> = view
            .dispatcher_reports()
            .map(|(member, report)| (member.name.as_str(), report.apps.iter().map(|app| (&app.app, app)).collect()))
            .collect();

        let mut awaited = Vec::new();
        for (name, spec) in self.apps {
            let rejected =
                |app: &App| app.rejection.as_ref().is_some_and(|it| !self.earlier_rejections.contains(&it.update));
            let live = view.app(name.as_str()).ok().filter(|(app, _)| app.spec == *spec || rejected(app));
            let (app, status) = live.ok_or_else(|| Error::Superseded(name.clone()))?;
            if let Some(why) = status.rolled_back.clone().filter(|_| rejected(app)) {
                // It is down if its clients cannot wait for that start, or the start is slow.
                let is_late = status.state == AppState::Down && status.oldest_starting().is_some();
                if status.state != AppState::Starting && (!is_late || failed.contains_key(name)) {
                    return Err(Error::RolledBack { app: name.clone(), why: Box::new(why) });
                }
                awaited.push(format!("{name} to go back to its last version"));
                continue;
            }
            if app.trial.is_some() {
                awaited.push(trial_pending(status));
                continue;
            }
            let needed = view.eligible_nodes(spec, spec.min_instances as usize).max(spec.min_instances.min(1) as usize);
            let fresh: Vec<_> =
                status.healthy_instances().filter(|instance| instance.revision == app.revision).map(|i| i.id).collect();

            let earlier = self.earlier_failures.get(name).copied().unwrap_or(0);
            if let Some(failed) = failed.get(name)
                && fresh.is_empty()
                && failed.times >= FAILURES_TO_GIVE_UP.max(earlier + 1)
            {
                let (node, detail) = (failed.node.to_owned(), failed.detail.to_owned());
                return Err(Error::Failed { app: name.clone(), node, detail });
            }

            if spec.machine.is_some() {
                awaited.extend(instances_pending(status, fresh.len(), needed).or_else(|| view.machine_pending(app)));
                continue;
            }
            let lagging = routes.iter().find(|(_, routes)| {
                !routes.get(name).is_some_and(|route| is_current(route, app, status, &fresh, needed))
            });
            awaited.extend(
                instances_pending(status, fresh.len(), needed)
                    .or_else(|| lagging.map(|(dispatcher, _)| format!("dispatcher {dispatcher} to route to {name}"))),
            );
        }

        let silent = view.status.dispatchers.iter().find(|dispatcher| dispatcher.state == MemberState::Silent);
        Ok(match awaited.as_slice() {
            [] => silent.map(|dispatcher| format!("dispatcher {} to answer", dispatcher.name)),
            [only] => Some(only.clone()),
            [first, rest @ ..] => Some(format!("{first}, and {}", words::count(rest.len(), "more application"))),
        })
    }

    /// The changes that make the verdicts so far final, so that no member can overturn them.
    pub fn confirmations(&self, view: &View) -> Vec<Change> {
        let verdicts = self.apps.keys().filter_map(|name| view.survey.catalogue.apps.get(name)?.unconfirmed.as_deref());
        verdicts.cloned().map(Change::Confirm).collect()
    }
}

fn trial_pending(app: &AppStatus) -> String {
    let step = match app.instances.iter().find(|instance| instance.revision == app.revision) {
        Some(first) if first.is_healthy() => format!("prove itself on {}", first.node),
        Some(first) => format!("get healthy on {}", first.node),
        None => "start".to_owned(),
    };
    format!("the new version of {} to {step}", app.name)
}

fn instances_pending(app: &AppStatus, fresh: usize, needed: usize) -> Option<String> {
    let name = &app.name;
    if fresh < needed {
        let hindrance = match (&app.why, app.obstacles.as_slice()) {
            (Some(why), _) => format!(": {why}"),
            (None, []) => String::new(),
            (None, obstacles) => format!(": {}", Finding::join(obstacles)),
        };
        return Some(format!(
            "{name} to have {} ({fresh} so far{hindrance})",
            words::count(needed, "healthy instance")
        ));
    }
    let stale = app.healthy_instances().count() - fresh;
    (stale > 0).then(|| format!("{name} to replace {}", words::count(stale, "older instance")))
}

fn is_current(route: &DemandReport, app: &App, status: &AppStatus, fresh: &[InstanceId], needed: usize) -> bool {
    // Sessions that are pinned to an older instance may keep it in the route for a long time.
    let stale = |instance: &InstanceStatus| instance.revision != app.revision && route.targets.contains(&instance.id);
    (route.revision, route.routing) == (app.revision, app.spec.routing())
        && fresh.iter().filter(|id| route.targets.contains(id)).count() >= needed
        && (app.spec.sticky || !status.instances.iter().any(stale))
}

struct Failed<'a> {
    times: u32,
    node: &'a str,
    detail: &'a str,
}

fn failures_by_app(view: &View) -> HashMap<&AppName, Failed<'_>> {
    let mut failed = HashMap::new();
    for (member, node) in view.node_reports() {
        for obstacle in &node.obstacles {
            if let Cause::Failing { detail, .. } = &obstacle.cause
                && let Some(app) = view.survey.catalogue.apps.get(&obstacle.app)
                && let times @ 1.. = failures(app, &obstacle.cause)
            {
                failed.entry(&app.name).or_insert(Failed { times: 0, node: &member.name, detail }).times += times;
            }
        }
    }
    failed
}

/// What is still awaited after `app` was removed.
pub fn removal_pending(app: &AppName, view: &View) -> Option<String> {
    let holders = view.node_reports().filter(|(_, node)| {
        node.instances.iter().any(|instance| instance.app == *app)
            || node.jobs.recent.iter().any(|run| run.name.as_ref() == Some(app) && !run.progress.stage.is_over())
            || node.services.iter().any(|service| service.name == *app && service.state.is_some())
    });
    let holders: Vec<_> = holders.map(|(member, _)| &member.name).collect();
    if !holders.is_empty() {
        return Some(format!("{app} to stop on {}", words::list(&holders)));
    }
    let mut dispatchers = view.dispatcher_reports();
    let lagging = dispatchers.find(|(_, dispatcher)| dispatcher.apps.iter().any(|route| route.app == *app));
    lagging.map(|(member, _)| format!("dispatcher {} to let go of {app}", member.name))
}
