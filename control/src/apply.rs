//! What applying a manifest would change.

use bourse_market::Minimum;
use bourse_market::ledger::revision;
use bourse_protocol::{App, AppName, AppSpec, Change, ContentId, Goal, Manifest, Revision};
use derive_more::Display;
use serde::Serialize;
use serde_json::Value;

use crate::preview::Pool;
use crate::{AppState, Error, Result, View, words};

#[derive(Debug, Serialize)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// The cluster's new goal, if the manifest changes it.
    pub goal: Option<Goal>,
    #[serde(skip)]
    pub changes: Vec<Change>,
}

#[derive(Debug, Serialize)]
pub struct Step {
    pub app: AppName,
    pub effect: Effect,
    /// The settings that differ, with their old and new values.
    pub differences: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Effect {
    New,
    Changed,
    Unchanged,
}

impl Plan {
    /// Applications that the manifest does not name are left alone.
    pub fn new(manifest: &Manifest, view: &View) -> Result<Self> {
        let catalogue = &view.survey.catalogue;
        manifest.check_against(catalogue)?;
        view.check_kept_disks(manifest.all())?;
        view.check_restores(manifest)?;
        view.check_growth(manifest)?;
        let goal = manifest.goal.filter(|goal| *goal != catalogue.goal);
        let mut plan =
            Self { steps: Vec::new(), goal, changes: Vec::from_iter(goal.map(|goal| Change::SetGoal { goal })) };
        for (name, spec) in manifest.all() {
            plan.add(name, spec, catalogue.get(name).map(|live| &**live));
            plan.changes.extend(view.fallback(name, spec).filter(|_| needs_trial(view, name, spec)));
        }
        plan.changes.extend(view.settle(manifest));
        for step in plan.steps.iter_mut().filter(|step| view.kept_disk(&step.app).is_some()) {
            if step.effect == Effect::New || step.differences.iter().any(|line| line.starts_with("vm.image")) {
                step.notes.push("keeps the disk that it has; `image` is only for making a new one".to_owned());
            }
        }
        Ok(plan)
    }

    /// Who would lose capacity at today's demand.
    pub fn losses(&self, view: &View) -> Vec<String> {
        let resets =
            |name: &AppName| self.changes.iter().any(|it| matches!(it, Change::SetPriority { app, .. } if app == name));
        let applied = self.changes.iter().filter_map(|change| {
            let Change::Apply { app: name, spec } = change else { return None };
            let app = App::new(name.clone(), Revision::default(), (**spec).clone());
            let Some(live) = view.survey.catalogue.apps.get(name) else { return Some((app, true)) };
            let priority = live.priority.filter(|_| !resets(name));
            let resized = live.spec.memory != spec.memory || live.spec.requires != spec.requires;
            Some((App { priority, reservations: live.reservations.clone(), ..app }, resized))
        });
        let mut applied: Vec<_> =
            applied.filter(|(app, _)| app.spec.service.is_none() && app.spec.job.is_none()).collect();
        applied.sort_by(|(a, _), (b, _)| view.priority_of(b).0.total_cmp(&view.priority_of(a).0));

        let (mut seating, mut pool, mut losses) = (view.seating(None), Pool::of(view), Vec::new());
        for (app, resized) in &applied {
            if *resized {
                seating.unseat(&app.name);
            }
            losses.extend(view.seat(&mut seating, app, Minimum::of(app, view.status.at).instances));
            pool.revise(view, app);
        }
        losses.extend(pool.shifts(view).iter().filter(|shift| shift.fraction < 0.0).map(ToString::to_string));
        losses
    }

    fn add(&mut self, name: &AppName, spec: &AppSpec, live: Option<&App>) {
        let mut step = Step { app: name.clone(), effect: Effect::New, differences: Vec::new(), notes: Vec::new() };
        match live {
            Some(live) if live.spec == *spec => step.effect = Effect::Unchanged,
            Some(live) => {
                step.effect = Effect::Changed;
                step.differences = compare(&live.spec, spec);
            }
            None => {}
        }
        // Applying what was rolled back to is how an administrator accepts the rollback.
        if step.effect != Effect::Unchanged || live.is_some_and(|live| live.rejection.is_some()) {
            self.changes.push(Change::Apply { app: name.clone(), spec: Box::new(spec.clone()) });
        }
        // The later word wins: a priority set by hand stands until the manifest's own is edited.
        if let Some((live, set)) = live.and_then(|live| Some((live, live.priority?))) {
            let written = words::worth(spec.worth);
            step.notes.push(if live.spec.worth == spec.worth {
                format!("keeps priority {set}, set by hand; `bourse priority {name} --reset` goes back to {written}")
            } else {
                self.changes.push(Change::SetPriority { app: name.clone(), priority: None });
                format!("the manifest now has {written}, which replaces priority {set}, set by hand")
            });
        }
        self.steps.push(step);
    }
}

impl View {
    /// What to go back to if `spec` fails, unless there is nothing that works.
    pub(crate) fn fallback(&self, name: &AppName, spec: &AppSpec) -> Option<Change> {
        let (live, status) = self.app(name.as_str()).ok()?;
        // A machine may have changed its disk in ways that its last version could not read.
        let proven = Some(&live.proven().spec).filter(|proven| proven.machine.is_none())?;
        let works = status.on_trial || status.state == AppState::Idle || status.healthy_instances().next().is_some();
        // Going back to being a singleton would take a new charter.
        (works && proven.singleton == spec.singleton)
            .then(|| Change::SetFallback { app: name.clone(), spec: Box::new(proven.clone()) })
    }
}

/// Whether `spec` needs new instances, or would otherwise cut the trial of a secret short.
fn needs_trial(view: &View, name: &AppName, spec: &AppSpec) -> bool {
    let Some(live) = view.survey.catalogue.apps.get(name).filter(|live| live.spec != *spec) else { return false };
    let proven = revision(&live.proven().spec);
    proven != revision(spec) || live.revision != live.proven().revision && proven == revision(&live.spec)
}

/// The settings that differ, with their old and new values.
pub(crate) fn compare(old: &AppSpec, new: &AppSpec) -> Vec<String> {
    let mut found = Vec::new();
    differences("", &settings(old), &settings(new), &mut found);
    found
}

/// Checks that each application and service has a node that could run it.
pub fn check_placeable(manifest: &Manifest, view: &View) -> Result<()> {
    let unplaceable =
        |(app, spec): (&AppName, _)| Some(Error::Unplaceable { why: view.unplaceable(spec)?, app: app.clone() });
    manifest.all().find_map(unplaceable).map_or_else(|| view.check_machines(manifest), Err)
}

/// A spec under the names that a manifest uses. Going through JSON means that a new setting needs no code here.
fn settings(spec: &AppSpec) -> Value {
    let Ok(Value::Object(mut settings)) = serde_json::to_value(spec) else { return Value::Null };
    if let Some(program) = settings.remove("program") {
        settings.insert(spec.program.runtime().to_string(), program);
    }
    settings.insert("worth".into(), words::worth(spec.worth).into());
    settings.insert("memory".into(), format!("{}MiB", spec.memory.0).into());
    settings.insert("max_memory".into(), format!("{}MiB", spec.max_memory.0).into());
    settings.into()
}

fn differences(path: &str, old: &Value, new: &Value, found: &mut Vec<String>) {
    let show = |value: &Value| match value {
        Value::Null => "unset".to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    match (old, new) {
        _ if old == new => {}
        (Value::Object(before), Value::Object(after)) => {
            for key in before.keys().chain(after.keys().filter(|key| !before.contains_key(*key))) {
                differences(format!("{path}.{key}").trim_start_matches('.'), &old[key], &new[key], found);
            }
        }
        // Variables often hold passwords, and this ends up in the logs of deployment jobs.
        _ if path.contains(".env.") || old.is_object() || new.is_object() => found.push(format!("{path}: changed")),
        _ if new.as_str().is_some_and(|text| ContentId::of(text.as_ref()).is_some()) => {
            found.push(format!("{path}: new content"))
        }
        _ => found.push(format!("{path}: {} → {}", show(old), show(new))),
    }
}
