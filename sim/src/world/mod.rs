//! What every policy is up against: nodes, instances that take time to start, fluid traffic and a lossy network.

mod fair;
mod flow;
mod jobs;
mod meter;
mod power;
mod readings;

use std::collections::BTreeMap;
use std::time::Duration;

use bourse_protocol::{AppName, Grant, InstanceId, Mib, Moment, Route, Rps};
use foldhash::HashMap;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use slab::Slab;

use self::flow::{Flow, Stale};
use self::meter::Meter;
pub use self::meter::Reader;
use self::power::Switch;
pub use self::readings::{Counts, Served, Totals};
use crate::{Agenda, AppIndex, AppModel, NetworkModel, NodeIndex, NodeModel, PowerModel, Scenario};

/// From a stop until the instance's memory is free.
const STOP_TIME: Duration = Duration::from_millis(100);

/// Something that an instance did.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Notice {
    pub instance: InstanceId,
    pub node: NodeIndex,
    pub app: AppIndex,
    pub change: Transition,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    Ready,
    Ended,
}

/// One target of a route.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Leg {
    pub instance: InstanceId,
    pub share: f64,
    pub rate: Option<Rps>,
}

/// A step that no correct policy asks for. It ends the run.
#[derive(Debug, thiserror::Error)]
pub enum Violation {
    #[error("the policy overfilled {node}: {app} needs {needed}, and {free} is free")]
    Overfilled { node: String, app: AppName, needed: Mib, free: Mib },
    #[error("the policy started {app} on {node}, which lacks a label that it requires")]
    Excluded { node: String, app: AppName },
    #[error("the policy overfilled {node} with a job")]
    JobOverfilled { node: String },
    #[error("the policy started instance {0} twice")]
    StartedTwice(InstanceId),
    #[error("the policy had an instance on {0} while that was off")]
    Unplugged(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Starting,
    Serving,
    Stopping,
}

struct Instance {
    id: InstanceId,
    node: NodeIndex,
    app: AppIndex,
    phase: Phase,
    cpu_weight: u32,
    leg: Option<Leg>,
    flow: Flow,
    completed_reader: Reader,
}

#[derive(Default)]
struct NodeState {
    free: Mib,
    instances: Vec<usize>,
    usage_changed: Moment,
    switch: Switch,
    jobs: BTreeMap<InstanceId, Grant>,
}

#[derive(Default)]
struct AppState {
    instances: Vec<usize>,
    arrived: Meter,
    refused: Meter,
    arrived_reader: Reader,
    refused_reader: Reader,
}

/// The cluster as it really is. It holds no demand but the present, so no policy can look ahead.
pub struct World<'a> {
    node_models: &'a [NodeModel],
    app_models: &'a [AppModel],
    network: NetworkModel,
    power: PowerModel,
    retries: bool,
    now: Moment,
    rng: Xoshiro256PlusPlus,
    nodes: Vec<NodeState>,
    apps: Vec<AppState>,
    instances: Slab<Instance>,
    /// Never iterated, since its order differs from run to run.
    slots: HashMap<InstanceId, usize>,
    app_indices: BTreeMap<AppName, AppIndex>,
    transitions: Agenda<(InstanceId, Transition)>,
    stale: Stale,
    counts: Counts,
}

impl<'a> World<'a> {
    pub(crate) fn new(scenario: &'a Scenario, retries: bool, seed: u64) -> Self {
        let Scenario { nodes, apps, .. } = scenario;
        let empty = |node: &NodeModel| NodeState { free: node.memory_mib, ..NodeState::default() };
        Self {
            node_models: nodes,
            app_models: apps,
            network: scenario.network,
            power: scenario.power,
            retries,
            now: Moment::default(),
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
            nodes: nodes.iter().map(empty).collect(),
            apps: apps.iter().map(|_| AppState::default()).collect(),
            instances: Slab::new(),
            slots: HashMap::default(),
            app_indices: apps.iter().enumerate().map(|(index, app)| (app.name.clone(), index)).collect(),
            transitions: Agenda::default(),
            stale: Stale::new(nodes.len(), apps.len()),
            counts: Counts::default(),
        }
    }

    pub fn now(&self) -> Moment {
        self.now
    }

    pub fn nodes(&self) -> &'a [NodeModel] {
        self.node_models
    }

    pub fn apps(&self) -> &'a [AppModel] {
        self.app_models
    }

    pub fn app_index(&self, name: &AppName) -> Option<AppIndex> {
        self.app_indices.get(name).copied()
    }

    /// Memory that no instance holds, be it starting, serving or stopping.
    pub fn free_memory(&self, node: NodeIndex) -> Mib {
        self.nodes[node].free
    }

    /// The run's one source of chance.
    pub fn rng(&mut self) -> &mut Xoshiro256PlusPlus {
        &mut self.rng
    }

    /// Counts one message, and says when it arrives, unless it is lost.
    pub fn transmit(&mut self) -> Option<Moment> {
        self.counts.messages += 1;
        let delay = Duration::from_secs_f64(self.network.delay_ms / 1000.0 * self.rng.random_range(0.5..1.5));
        (!self.rng.random_bool(self.network.loss)).then_some(self.now + delay)
    }

    /// Takes the instance's memory now. [`Transition::Ready`] follows after the application's start time.
    pub fn start(&mut self, id: InstanceId, node: NodeIndex, app: AppIndex, cpu_weight: u32) -> Result<(), Violation> {
        let (host, model, free) = (&self.node_models[node], &self.app_models[app], self.nodes[node].free);
        if model.memory_mib > free {
            let (node, app) = (host.name.clone(), model.name.clone());
            return Err(Violation::Overfilled { node, app, needed: model.memory_mib, free });
        }
        if !host.admits(model) {
            return Err(Violation::Excluded { node: host.name.clone(), app: model.name.clone() });
        }
        if !self.is_up(node) {
            return Err(Violation::Unplugged(host.name.clone()));
        }
        if self.slots.contains_key(&id) {
            return Err(Violation::StartedTwice(id));
        }
        let slot = self.instances.insert(Instance {
            id,
            node,
            app,
            phase: Phase::Starting,
            cpu_weight,
            leg: None,
            flow: Flow::default(),
            completed_reader: Reader::default(),
        });
        self.slots.insert(id, slot);
        self.nodes[node].free = free.saturating_sub(model.memory_mib);
        self.nodes[node].instances.push(slot);
        self.apps[app].instances.push(slot);
        self.transitions.push(self.now + Duration::from_secs_f64(model.start_s), (id, Transition::Ready));
        self.counts.starts += 1;
        Ok(())
    }

    /// Sets the instance's claim on its node's CPU when that is contended.
    pub fn reweigh(&mut self, id: InstanceId, cpu_weight: u32) {
        let Some(instance) = self.slots.get(&id).map(|&slot| &mut self.instances[slot]) else { return };
        if std::mem::replace(&mut instance.cpu_weight, cpu_weight) != cpu_weight {
            self.stale.mark_node(self.now, instance.node);
        }
    }

    /// The instance serves no more. Its memory is free at [`Transition::Ended`].
    pub fn stop(&mut self, id: InstanceId) {
        let Some(&slot) = self.slots.get(&id) else { return };
        if self.instances[slot].phase != Phase::Stopping {
            self.enter(slot, Phase::Stopping);
            self.transitions.push(self.now + STOP_TIME, (id, Transition::Ended));
            self.counts.stops += 1;
        }
    }

    /// Replaces an application's route. What it sends to an instance that is not serving is refused.
    pub fn route(&mut self, app: AppIndex, legs: impl IntoIterator<Item = Leg>) {
        for &slot in &self.apps[app].instances {
            self.instances[slot].leg = None;
        }
        for leg in legs {
            if let Some(&slot) = self.slots.get(&leg.instance) {
                self.instances[slot].leg = Some(leg);
            }
        }
        self.stale.mark_app(self.now, app);
    }

    /// [`World::route`], for a router's own routes. There are no sessions, so a draining target gets nothing.
    pub fn follow(&mut self, route: &Route) {
        let Some(app) = self.app_index(&route.app.name) else { return };
        let open = route.targets.iter().filter(|target| !target.draining);
        self.route(app, open.map(|target| Leg { instance: target.instance, share: target.share, rate: target.rate }));
    }

    pub(crate) fn set_demand(&mut self, rates: &[Rps]) {
        for (app, rate) in rates.iter().enumerate() {
            self.apps[app].arrived.set(self.now, rate.0);
            self.stale.mark_app(self.now, app);
        }
        self.settle();
    }

    /// When the next instance becomes ready or ends.
    pub(crate) fn next_transition(&self) -> Option<Moment> {
        self.transitions.next_due()
    }

    /// Moves the clock, which must not pass [`World::next_transition`].
    pub(crate) fn advance(&mut self, to: Moment) {
        if let Some(due) = self.stale.due().filter(|&due| due <= to) {
            self.now = due;
            self.settle();
        }
        self.now = self.now.max(to);
    }

    /// Carries out one transition that is due.
    pub(crate) fn poll_notice(&mut self) -> Option<Notice> {
        loop {
            let (id, change) = self.transitions.pop_due(self.now)?;
            let Some(&slot) = self.slots.get(&id) else { continue };
            let Instance { node, app, phase, .. } = self.instances[slot];
            match change {
                Transition::Ready if phase != Phase::Starting => continue,
                Transition::Ready => self.enter(slot, Phase::Serving),
                Transition::Ended => self.remove(slot),
            }
            return Some(Notice { instance: id, node, app, change });
        }
    }

    fn enter(&mut self, slot: usize, phase: Phase) {
        let instance = &mut self.instances[slot];
        instance.phase = phase;
        self.stale.mark_app(self.now, instance.app);
        self.stale.mark_node(self.now, instance.node);
    }

    fn remove(&mut self, slot: usize) {
        let Instance { id, node, app, .. } = self.instances.remove(slot);
        self.slots.remove(&id);
        self.nodes[node].free += self.app_models[app].memory_mib;
        self.nodes[node].instances.retain(|&other| other != slot);
        self.apps[app].instances.retain(|&other| other != slot);
        self.stale.mark_app(self.now, app);
    }
}
