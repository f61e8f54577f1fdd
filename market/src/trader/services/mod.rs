//! Starting the services that instances need, in order, and stopping them after their last user.

mod memory;
mod service;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bourse_protocol::{App, AppName, Catalogue, Grant, InstanceId, Mib, Reason, ServiceReport, needed_by};
use rand::RngExt;

use self::service::Service;
use super::instance::{Instance, Phase};
use super::{Action, InstanceEvent, Trader};
use crate::tuning::LEAST_CPU_GRANT;

/// A service works for others, who would only wait if it were starved.
const CPU_WEIGHT: u32 = 10_000;

#[derive(Default)]
pub struct Services {
    each: BTreeMap<AppName, Service>,
    /// What each instance that needs any was started as, until it has ended. Services' own are among them.
    users: BTreeMap<InstanceId, Arc<App>>,
}

impl Services {
    pub fn note_user(&mut self, instance: InstanceId, app: &Arc<App>) {
        if !app.spec.needs.is_empty() {
            self.users.insert(instance, app.clone());
        }
    }

    /// Whether all that `app` names is healthy. Machines are not waited for: connections to them wait instead.
    pub fn are_ready_for(&self, app: &App, catalogue: &Catalogue) -> bool {
        let is_ready = |name| self.each.get(name).is_some_and(Service::is_healthy) || catalogue.machine(name).is_some();
        app.spec.needs.iter().all(is_ready)
    }

    pub fn footprint(&self) -> Mib {
        self.instances().map(Instance::footprint).sum()
    }

    pub fn cpu_used(&self) -> f64 {
        self.instances().filter(|instance| instance.is_healthy()).map(|instance| instance.cpu_used).sum()
    }

    pub fn name_of(&self, id: InstanceId) -> Option<&AppName> {
        self.each.iter().find(|(_, service)| service.instance.as_ref().is_some_and(|it| it.id == id)).map(|it| it.0)
    }

    pub fn report(&self) -> Vec<ServiceReport> {
        let report = |(name, service): (&AppName, &Service)| {
            let users = self.users.values().filter(|user| user.spec.needs.contains(name)).map(|user| user.name.clone());
            service.report(BTreeSet::from_iter(users).into_iter().collect())
        };
        self.each.iter().map(report).collect()
    }

    fn instances(&self) -> impl Iterator<Item = &Instance> {
        self.each.values().filter_map(|service| service.instance.as_ref())
    }
}

impl Trader {
    pub(super) fn adopt_service(&mut self, id: InstanceId, app: Arc<App>, grant: Grant) {
        let overhead = self.config.overhead(&app).unwrap_or_default();
        let instance = Instance::new(id, &app, grant, overhead, Reason::Adopted, self.context.now);
        self.services.each.insert(app.name.clone(), Service::running(app, instance));
    }

    /// Takes note of what any instance did, and says whether that calls for a decision about services.
    pub(super) fn observe_services(&mut self, id: InstanceId, event: &InstanceEvent) -> bool {
        if matches!(event, InstanceEvent::Ended { .. }) {
            self.services.users.remove(&id);
        }
        let Some(name) = self.services.name_of(id).cloned() else { return false };
        let failure = self.services.each.get_mut(&name).and_then(|service| service.observe(self.context.now, event));
        if let Some((ended, detail)) = failure {
            self.fail_those_waiting_for(&name, &ended, &format!("its service `{name}` failed: {detail}"));
        }
        !matches!(event, InstanceEvent::Measured(_))
    }

    pub(super) fn tend_services(&mut self) {
        let catalogue = self.context.catalogue.clone();
        for (name, service) in &mut self.services.each {
            service.follow(catalogue.services.get(name));
        }
        let users = || self.services.users.values();
        // What only a departing service needs is kept until that has gone, but is not started again.
        let in_use: BTreeSet<_> = users().flat_map(|user| &user.spec.needs).cloned().collect();
        let apps = users().filter(|user| user.spec.service.is_none()).chain(self.held().map(|position| &position.app));
        let wanted = self.services_for(apps.map(|app| &**app));
        let wanted: BTreeMap<_, _> = wanted.into_iter().map(|(name, app)| (name.clone(), app.clone())).collect();

        for (name, app) in &wanted {
            self.services.each.entry(name.clone()).or_insert_with(|| Service::new(app.clone()));
        }
        self.services.each.retain(|name, service| {
            let unused = !wanted.contains_key(name) && !in_use.contains(name);
            let outdated = service.is_outdated() && wanted.contains_key(name);
            if let Some(instance) = service.instance.as_mut().filter(|it| it.is_active() && (unused || outdated)) {
                instance.enter(Phase::Stopping, self.context.now);
                self.context.actions.push_back(Action::Stop { instance: instance.id });
            }
            service.forgive(&mut self.context);
            !unused || service.instance.is_some() || service.has_failed()
        });
        wanted.into_values().for_each(|app| self.start_service(app));
    }

    fn start_service(&mut self, app: Arc<App>) {
        let service = &self.services.each[&app.name];
        if service.instance.is_some()
            || !self.services.are_ready_for(&app, &self.context.catalogue)
            || !self.context.reached(service.due())
        {
            return;
        }
        let Some(footprint) = self.config.footprint(&app).filter(|memory| *memory <= self.free_memory()) else {
            return;
        };
        let id = InstanceId(self.context.rng.random());
        let grant = Grant { cpu: LEAST_CPU_GRANT, cpu_weight: CPU_WEIGHT, memory: app.spec.memory };
        let overhead = footprint.saturating_sub(grant.memory);
        let instance = Instance::new(id, &app, grant, overhead, Reason::Minimum, self.context.now);
        self.services.note_user(id, &app);
        self.services.each.entry(app.name.clone()).and_modify(|service| service.start(app.clone(), instance));
        self.context.actions.push_back(Action::Start { instance: id, app, grant });
    }

    /// An application that cannot start for want of a service has failed here, so its share goes elsewhere.
    fn fail_those_waiting_for(&mut self, service: &AppName, ended: &Instance, detail: &str) {
        let waiting = self.held().filter(|position| {
            position.current().next().is_none() && self.services_for([&*position.app]).contains_key(service)
        });
        for app in waiting.map(|position| position.app.name.clone()).collect::<Vec<_>>() {
            self.positions
                .entry(app.clone())
                .and_modify(|position| position.note_failure(self.context.now, ended, detail));
            self.note_failure(&app, detail.to_owned());
        }
    }

    /// Every service that `users` need, directly or not, at the revision that this node would start.
    fn services_for<'a>(&'a self, users: impl IntoIterator<Item = &'a App>) -> BTreeMap<&'a AppName, &'a Arc<App>> {
        needed_by(users.into_iter().map(|user| &user.spec), |name| {
            self.services.each.get(name).map(Service::chosen).or_else(|| self.context.catalogue.services.get(name))
        })
    }
}
