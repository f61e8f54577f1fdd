//! The `consolidate` baseline, after Yang and others: a central planner forecasts each machine's load, sorts the machines
//! by it, packs them first-fit and switches the empty hosts off.
//!
//! It packs whole machines, so each application is cut into equal ones here. Those that share a host are one instance.

use std::collections::BTreeMap;
use std::time::Duration;

use bourse_market::Forecaster;
use bourse_protocol::{Cores, InstanceId, Mib, Moment};
use serde::{Deserialize, Serialize};

use super::{Policy, Ratio, proportional_weight};
use crate::{AppIndex, Leg, NodeIndex, Notice, Scenario, Transition, Violation, World};

/// The paper's time between points.
const PERIOD: Duration = Duration::from_secs(60);
/// It reads demand this long after a round time, and so sees a step at once.
const OFFSET: Duration = Duration::from_secs(1);
/// How often it takes the next steps towards its plan.
const TICK: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConsolidateSettings {
    /// The part of a host's CPU that it fills.
    fill: Ratio,
    /// The largest machine, as a part of the smallest host.
    machine: Ratio,
}

impl Default for ConsolidateSettings {
    fn default() -> Self {
        Self { fill: Ratio(1.0), machine: Ratio(0.25) }
    }
}

impl ConsolidateSettings {
    pub fn policy(&self, scenario: &Scenario) -> Box<dyn Policy> {
        let first = Moment::default() + OFFSET;
        Box::new(FirstFit {
            settings: self.clone(),
            forecasters: vec![Forecaster::default(); scenario.apps.len()],
            plan: BTreeMap::new(),
            running: BTreeMap::new(),
            next_plan: first,
            next_tick: first,
        })
    }
}

struct FirstFit {
    settings: ConsolidateSettings,
    forecasters: Vec<Forecaster>,
    /// The cores of each application that are meant for each node.
    plan: BTreeMap<(AppIndex, NodeIndex), f64>,
    running: BTreeMap<(AppIndex, NodeIndex), Running>,
    next_plan: Moment,
    next_tick: Moment,
}

struct Running {
    id: InstanceId,
    ready: bool,
    /// What it was last meant to serve.
    cores: f64,
}

impl FirstFit {
    fn replan(&mut self, world: &World) {
        let smallest = world.nodes().iter().map(|node| node.power().0).fold(f64::INFINITY, f64::min);
        let mut machines = Vec::new();
        for (app, (model, forecaster)) in world.apps().iter().zip(&mut self.forecasters).enumerate() {
            forecaster.observe(model.cores(world.demand(app)).0);
            let cores = forecaster.predict(1).mean.max(1e-6);
            let count = (cores / (self.settings.machine.0 * smallest)).ceil().min(Scenario::MAX_NODES as f64);
            machines.extend(std::iter::repeat_n((app, cores / count), count as usize));
        }
        machines.sort_by(|(_, a), (_, b)| b.total_cmp(a));

        let fill = self.settings.fill.0;
        let mut rooms: Vec<_> = world.nodes().iter().map(|node| (fill * node.power().0, node.memory_mib)).collect();
        self.plan.clear();
        for (app, cores) in machines {
            let model = &world.apps()[app];
            let memory = |node| if self.plan.contains_key(&(app, node)) { Mib(0) } else { model.memory_mib };
            let able = (0..rooms.len()).filter(|&it| memory(it) <= rooms[it].1 && world.nodes()[it].admits(model));
            let roomiest = able.clone().max_by(|&a, &b| rooms[a].0.total_cmp(&rooms[b].0));
            let Some(node) = able.clone().find(|&it| cores <= rooms[it].0).or(roomiest) else { continue };
            rooms[node] = (rooms[node].0 - cores, rooms[node].1.saturating_sub(memory(node)));
            *self.plan.entry((app, node)).or_default() += cores;
        }
    }

    /// Instances that the plan has dropped serve on until all their successors are ready.
    fn follow_plan(&mut self, world: &mut World, app: AppIndex) -> Result<(), Violation> {
        let (own, mut complete) = ((app, 0)..(app + 1, 0), true);
        for (&(_, node), &cores) in self.plan.range(own.clone()) {
            let fits = world.is_up(node) && world.free_memory(node) >= world.apps()[app].memory_mib;
            if let Some(running) = self.running.get_mut(&(app, node)) {
                running.cores = cores;
                world.reweigh(running.id, proportional_weight(Cores(cores)));
            } else if fits {
                let id = InstanceId(world.counts().starts);
                world.start(id, node, app, proportional_weight(Cores(cores)))?;
                self.running.insert((app, node), Running { id, ready: false, cores });
            } else {
                world.wake(node);
            }
            complete &= self.running.get(&(app, node)).is_some_and(|running| running.ready);
        }
        let dropped = self.running.extract_if(own.clone(), |place, _| complete && !self.plan.contains_key(place));
        dropped.for_each(|(_, running)| world.stop(running.id));

        let ready = || self.running.range(own.clone()).map(|(_, running)| running).filter(|running| running.ready);
        let total: f64 = ready().map(|running| running.cores).sum();
        world.route(app, ready().map(|it| Leg { instance: it.id, share: it.cores / total, rate: None }));
        Ok(())
    }
}

impl Policy for FirstFit {
    fn retries(&self) -> bool {
        false
    }

    fn poll_timeout(&self) -> Option<Moment> {
        Some(self.next_tick)
    }

    fn handle_timeout(&mut self, world: &mut World) -> Result<(), Violation> {
        self.next_tick = world.now() + TICK;
        if world.now() >= self.next_plan {
            self.next_plan = self.next_plan + PERIOD;
            self.replan(world);
        }
        (0..world.apps().len()).try_for_each(|app| self.follow_plan(world, app))?;
        for (node, model) in world.nodes().iter().enumerate() {
            let is_empty = world.is_up(node) && world.free_memory(node) == model.memory_mib;
            if is_empty && self.plan.keys().all(|(_, planned)| *planned != node) {
                world.switch_off(node)?;
            }
        }
        Ok(())
    }

    fn handle_notice(&mut self, _: &mut World, notice: Notice) -> Result<(), Violation> {
        if let Some(running) = self.running.get_mut(&(notice.app, notice.node)) {
            running.ready |= running.id == notice.instance && notice.change == Transition::Ready;
        }
        Ok(())
    }
}
