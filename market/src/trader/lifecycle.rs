//! Starting, replacing, draining and stopping instances.

use bourse_protocol::{App, AppName, Catalogue, Grant, InstanceId, Mib, Reason, Revision, Standing};
use rand::RngExt;

use super::book::Claimant;
use super::instance::{Instance, Phase};
use super::position::Position;
use super::{Action, InstanceEvent, Trader, TraderConfig, warming};
use crate::pacing::Backoff;
use crate::tuning::{ADOPTION_GRACE, DRAIN_TIME, FAILURE_PAUSE, PROVEN_AFTER, STICKY_DRAIN_TIME};

/// A change in the CPU in use, as a part of the node or of one core, that calls for a decision.
const CPU_NEWS: f64 = 0.05;

/// The recent failures of one revision of an application on this node.
pub struct Failures {
    pub revision: Revision,
    pub detail: String,
    pub pause: Backoff,
}

impl Failures {
    pub fn concern(&self, app: &App) -> bool {
        self.revision == app.revision
    }
}

impl Trader {
    /// Takes note of what an instance did, and says whether that calls for a decision.
    pub(super) fn observe(&mut self, id: InstanceId, event: InstanceEvent) -> bool {
        let now = self.context.now;
        let found = self.positions.values_mut().find_map(|position| {
            let at = position.instances.iter().position(|instance| instance.id == id)?;
            Some((position, at))
        });
        let Some((position, at)) = found else { return false };
        let instance = &mut position.instances[at];
        match event {
            InstanceEvent::Measured(usage) => {
                let before = (instance.usage.memory_held, instance.usage.throttled);
                if let Some(used) = instance.record(now, usage) {
                    position.meter.add_cpu(used);
                }
                return before != (usage.memory_held, usage.throttled)
                    || instance.wants_resizing(&position.app.spec)
                    || (instance.cpu_lately - instance.cpu_at_review).abs()
                        > CPU_NEWS * self.config.capacity.cpu.0.min(1.0);
            }
            InstanceEvent::Ready { address } if instance.phase == Phase::Starting => {
                if instance.reason != Reason::Adopted {
                    position.start_time = Some(now - instance.since);
                }
                instance.address = Some(address);
                instance.enter(Phase::Healthy, now);
            }
            InstanceEvent::Ready { .. } | InstanceEvent::OutOfMemory { .. } => return false,
            InstanceEvent::Ended { detail } => {
                let ended = position.instances.remove(at);
                position.meter.interrupt();
                let expected = !ended.is_active() || self.machines.is_in_transit(&position.app.name);
                if !expected && ended.revision == position.app.revision {
                    position.note_failure(now, &ended, &detail);
                    let name = position.app.name.clone();
                    self.note_failure(&name, detail);
                }
            }
        }
        true
    }

    pub(super) fn note_failure(&mut self, name: &AppName, detail: String) {
        let Some(position) = self.positions.get_mut(name) else { return };
        let mut pause = self.failures.get(name).map_or_else(Backoff::default, |earlier| earlier.pause);
        pause.pause(self.context.now, FAILURE_PAUSE);
        self.failures.insert(name.clone(), Failures { revision: position.app.revision, detail, pause });
        if !position.instances.iter().any(Instance::is_active) && !position.sees_update_through() {
            position.leave();
        }
    }

    pub(super) fn is_backing_off(&self, app: &AppName) -> bool {
        self.failures.get(app).is_some_and(|failures| self.context.now < failures.pause.due())
    }

    pub(super) fn tend_instances(&mut self) {
        self.positions.values_mut().for_each(Position::recall_lingering);
        self.shed_excess_memory();
        let postponed =
            warming::postponed(&self.positions, &self.services, self.config.capacity.cpu, &mut self.context);
        let incomplete = |position: &&Position| {
            (position.current().count() as u32) < position.wanted && !postponed.contains(&position.app.name)
        };
        let names: Vec<_> = self.held().filter(incomplete).map(|position| position.app.name.clone()).collect();
        for name in &names {
            self.add_instance(name);
        }
        let memory_is_wanted = self.held().any(|position| incomplete(&position));
        let is_drained = self.is_drained();
        for position in self.positions.values_mut() {
            let is_voluntary = position.stops_voluntarily(&self.context.catalogue, &self.config, is_drained);
            if position.brief.standing == Standing::Retired || position.unfit && !position.is_serving() {
                position.leave();
            }
            position.retire_surplus(self.context.now);
            let sticky = position.app.spec.sticky && self.context.catalogue.apps.contains_key(&position.app.name);
            // Sessions are waited for only while nothing else waits for the memory.
            let patience = if sticky && names.is_empty() { STICKY_DRAIN_TIME } else { DRAIN_TIME };
            let standby = position.standby().filter(|_| !memory_is_wanted);
            for instance in position.instances.iter_mut().filter(|instance| instance.phase == Phase::Draining) {
                // A daemon that has just started may not know every dispatcher that routes to what it adopted.
                if instance.address.is_some() && Some(instance.revision) == standby
                    || instance.reason == Reason::Adopted && !self.context.reached(self.started + ADOPTION_GRACE)
                {
                    continue;
                }
                instance.lingers =
                    is_voluntary && instance.revision == position.app.revision && instance.has_long_connections();
                if instance.lingers {
                    continue;
                }
                if instance.address.is_none()
                    || position.app.spec.machine.is_some()
                    || self.dispatchers.have_released(instance.id)
                    || self.context.reached(instance.since + patience)
                {
                    instance.enter(Phase::Stopping, self.context.now);
                    self.context.actions.push_back(Action::Stop { instance: instance.id });
                }
            }
        }
        self.positions.retain(|_, position| !position.is_leaving() || !position.instances.is_empty());
        self.failures.retain(|name, failures| {
            let healthy = self.positions.get(name).and_then(|held| held.current().filter(|i| i.is_healthy()).last());
            let quiet_since = healthy.map_or(failures.pause.due() + 10 * PROVEN_AFTER, |instance| instance.since);
            !self.context.reached(quiet_since.max(failures.pause.due()) + PROVEN_AFTER)
        });
    }

    /// The memory of instances that will stop only when their clients have finished with them.
    pub(super) fn lingering_memory(&self) -> Mib {
        let instances = self.positions.values().flat_map(|position| &position.instances);
        instances.filter(|instance| instance.lingers).map(Instance::footprint).sum()
    }

    /// The books can outgrow the node when an application is made larger, or instances are adopted.
    fn shed_excess_memory(&mut self) {
        let excess = self.booked_memory().saturating_sub(self.config.capacity.memory);
        if excess > Mib(0) {
            let (curve, anyone) = (self.curve(), Claimant::Minimum { priority: f64::INFINITY });
            if let Some(clearance) = self.clearance(&curve, excess, (anyone, None), curve.scale, f64::INFINITY) {
                self.unload(&clearance);
            }
        }
    }

    fn add_instance(&mut self, name: &AppName) {
        let Some(app) = self.position(name).map(|position| position.app.clone()) else { return };
        let Some(footprint) = self.config.footprint(&app) else { return };
        if self.failures.get(name).is_some_and(|failures| !self.context.reached(failures.pause.due())) {
            return;
        }
        if footprint + self.unstarted_services(&app) > self.free_memory() {
            return self.make_way(name, footprint + self.services_left_behind(name));
        }
        if !self.services.are_ready_for(&app, &self.context.catalogue) || !self.may_start(&app) {
            return;
        }
        let Some(position) = self.positions.get_mut(name) else { return };
        let id = InstanceId(self.context.rng.random());
        let grant = Grant { memory: app.spec.memory, ..position.first_grant(self.speed, self.config.capacity.cpu) };
        let overhead = footprint.saturating_sub(grant.memory);
        let reason = position.reason.clone();
        position.instances.push(Instance::new(id, &app, grant, overhead, reason, self.context.now));
        self.services.note_user(id, &app);
        self.context.actions.push_back(Action::Start { instance: id, app, grant });
        self.note_change(self.context.now);
    }

    /// Finds memory for a replacement: from spares if that is enough, or else from the instance that it replaces.
    fn make_way(&mut self, name: &AppName, footprint: Mib) {
        let Some(position) = self.position(name) else { return };
        let outdated = |instance: &Instance| instance.is_active() && instance.revision != position.app.revision;
        let Some(at) = position.instances.iter().position(outdated) else { return };
        let active: Mib = position.instances.iter().filter(|i| i.is_active()).map(Instance::footprint).sum();
        let others = self.booked_memory().saturating_sub(position.memory(&self.config));
        let needed = (others + active + footprint).saturating_sub(self.config.capacity.memory);
        let curve = self.curve();
        match self.clearance(&curve, needed, (Claimant::Modest, Some(name)), curve.scale, f64::INFINITY) {
            Some(clearance) => self.unload(&clearance),
            None => {
                if let Some(position) = self.positions.get_mut(name) {
                    position.instances[at].enter(Phase::Draining, self.context.now);
                }
            }
        }
    }
}

impl Position {
    /// Whether only the market's own choice would stop an instance of it, which is no reason to cut a connection.
    fn stops_voluntarily(&self, catalogue: &Catalogue, config: &TraderConfig, is_drained: bool) -> bool {
        let is_as_listed = catalogue.apps.get(&self.app.name).is_some_and(|app| app.revision == self.app.revision);
        is_as_listed
            && !(is_drained || self.evicted || self.app.spec.singleton)
            && config.could_run(&self.app, catalogue)
    }

    /// An instance that is still there for its clients is quicker to take back than another is to start.
    fn recall_lingering(&mut self) {
        let (missing, revision) = ((self.wanted as usize).saturating_sub(self.current().count()), self.app.revision);
        for instance in self.instances.iter_mut().filter(|it| it.lingers && it.revision == revision).take(missing) {
            (instance.phase, instance.lingers) = (Phase::Healthy, false);
        }
    }

    /// Drains the instances that are no longer wanted. An outdated one serves until a new one is healthy.
    fn retire_surplus(&mut self, now: bourse_protocol::Moment) {
        let revision = self.app.revision;
        if self.current().count() > self.wanted as usize {
            self.instances.sort_by_key(|instance| !instance.has_long_connections());
        }
        let mut places = self.wanted as usize;
        let mut places_for_outdated = places.saturating_sub(self.current().filter(|i| i.is_healthy()).count());
        for instance in self.instances.iter_mut().filter(|instance| instance.is_active()) {
            let places = if instance.revision == revision { &mut places } else { &mut places_for_outdated };
            let may_serve =
                instance.revision == revision || instance.is_healthy() || instance.reason == Reason::Adopted;
            match places.checked_sub(1).filter(|_| may_serve) {
                Some(left) => *places = left,
                None => instance.enter(Phase::Draining, now),
            }
        }
    }
}
