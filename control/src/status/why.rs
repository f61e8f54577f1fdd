//! Why an application is not simply serving.

use bourse_protocol::{App, Backlog};

use super::{AppState, AppStatus, Finding, View};
use crate::words;

/// What its clients notice, and then what is in the way of a cure.
pub(super) fn why(view: &View, app: &App, status: &AppStatus, failing: bool) -> String {
    let mut clauses = status.complaints();
    clauses.extend(hindrance(view, app, status, failing));
    if !clauses.is_empty() {
        clauses.join("; ")
    } else if status.state == AppState::Short {
        "its instances are not keeping up, though no node reports a shortage".to_owned()
    } else {
        "no node has bid for it yet".to_owned()
    }
}

fn hindrance(view: &View, app: &App, status: &AppStatus, failing: bool) -> Option<String> {
    let minimum = app.spec.min_instances as usize;
    let healthy = status.healthy_instances().count();
    let stuck = if healthy == 0 { view.singleton_wait(app) } else { None };
    let awaited = status.oldest_starting().filter(|_| !failing && healthy < minimum.max(1));
    Some(if let Some(why) = stuck.or_else(|| view.unplaceable(&app.spec)).or_else(|| view.cut_link(status)) {
        why
    } else if status.state == AppState::Degraded && status.is_erring() {
        format!("{} of its replies are errors", words::percent(status.error_fraction()))
    } else if let Some(instance) = awaited {
        let age = words::span(instance.age_seconds as f64);
        format!("its instance on {} has not become healthy in {age}", instance.node)
    } else if !status.obstacles.is_empty() {
        Finding::join(&status.obstacles)
    } else if status.oldest_starting().is_some() {
        "another instance is starting".to_owned()
    } else if healthy < minimum && view.eligible_nodes(&app.spec, minimum) < minimum {
        format!("only {} can run it", words::count(view.eligible_nodes(&app.spec, minimum), "node"))
    } else if let Some(home) = status.home.as_ref().filter(|_| healthy == 0) {
        format!("its home, {home}, has not started it, and may have no room; draining {home} would move it")
    } else if app.spec.max_instances.is_some_and(|most| healthy >= most as usize) {
        "it has reached `max_instances`".to_owned()
    } else if status.backlog == Backlog::Stubborn {
        "more instances have not served more requests".to_owned()
    } else {
        return None;
    })
}

impl View {
    /// A dispatcher that cannot reach one of the application's nodes.
    pub(crate) fn cut_link(&self, app: &AppStatus) -> Option<String> {
        self.status.dispatchers.iter().find_map(|dispatcher| {
            let instance = app.healthy_instances().find(|it| dispatcher.unreachable.contains(&it.node))?;
            Some(format!("dispatcher {} cannot reach its instance on {}", dispatcher.name, instance.node))
        })
    }
}
