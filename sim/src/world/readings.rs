//! What can be measured in the world.

use std::time::Duration;

use bourse_protocol::{AppTraffic, Cores, InstanceId, InstanceTraffic, Moment, Rps, Usage};
use derive_more::Sub;
use serde::Serialize;

use super::{Instance, Phase, World};
use crate::{AppIndex, NodeIndex};

/// What a policy has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Sub)]
pub struct Counts {
    pub starts: u64,
    pub stops: u64,
    pub messages: u64,
    pub switch_offs: u64,
}

/// One application's requests since the run began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Sub)]
pub struct Totals {
    pub arrived: f64,
    pub refused: f64,
}

/// What one healthy instance is doing now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Served {
    pub node: NodeIndex,
    pub app: AppIndex,
    pub rate: Rps,
    /// The node's own cores that this takes.
    pub cpu: Cores,
}

impl World<'_> {
    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// The rate at which requests are arriving now.
    pub fn demand(&self, app: AppIndex) -> Rps {
        Rps(self.apps[app].arrived.rate())
    }

    pub fn totals(&self, app: AppIndex) -> Totals {
        let state = &self.apps[app];
        Totals { arrived: state.arrived.total(self.now), refused: state.refused.total(self.now) }
    }

    /// What a dispatcher has counted since the last call, in order of name. Whatever was idle is left out.
    pub fn take_traffic(&mut self) -> Vec<AppTraffic> {
        let now = self.now;
        let mut traffic = Vec::with_capacity(self.apps.len());
        for (name, &app) in &self.app_indices {
            let (state, model) = (&mut self.apps[app], &self.app_models[app]);
            let arrived = state.arrived_reader.added(state.arrived.total(now));
            let refused = state.refused_reader.added(state.refused.total(now));
            if arrived == 0.0 {
                continue;
            }
            let instances = state.instances.iter().filter_map(|&slot| {
                let Instance { id, node, flow, completed_reader, .. } = &mut self.instances[slot];
                let completed = completed_reader.added(flow.served.total(now));
                let in_use = flow.served.rate() > 0.0;
                if !in_use && completed == 0.0 {
                    return None;
                }
                // An instance with a ceiling is one worker, which each request keeps for its part of a second.
                let (workers, seconds) = match model.max_rps_per_instance {
                    Some(ceiling) => (Some(1.0), completed / ceiling.0),
                    None => (None, model.cores(Rps(completed)).0 / self.node_models[*node].speed),
                };
                let latency = Duration::from_nanos((1e9 * seconds) as u64);
                Some(InstanceTraffic {
                    instance: *id,
                    completed,
                    errors: 0.0,
                    latency,
                    in_use,
                    workers,
                    condition: None,
                })
            });
            let instances = instances.collect();
            traffic.push(AppTraffic::unqueued(name.clone(), arrived, refused, instances));
        }
        traffic
    }

    /// When the CPU that a node's instances use last changed.
    pub fn usage_changed(&self, node: NodeIndex) -> Moment {
        self.nodes[node].usage_changed
    }

    /// What a node's runtime reads from each of its healthy instances.
    pub fn usages(&self, node: NodeIndex) -> impl Iterator<Item = (InstanceId, Usage)> {
        self.serving_on(node).map(|instance| {
            let memory = self.app_models[instance.app].memory_mib;
            let cpu_time = Duration::from_secs_f64(self.cpu_for(instance, instance.flow.served.total(self.now)));
            (instance.id, Usage { cpu_time, working_set: memory, memory_held: memory, ..Usage::default() })
        })
    }

    /// Every healthy instance, in order of node.
    pub fn served(&self) -> impl Iterator<Item = Served> {
        (0..self.nodes.len()).flat_map(|node| self.serving_on(node)).map(|instance| {
            let rate = instance.flow.served.rate();
            let cpu = Cores(self.cpu_for(instance, rate));
            Served { node: instance.node, app: instance.app, rate: Rps(rate), cpu }
        })
    }

    fn serving_on(&self, node: NodeIndex) -> impl Iterator<Item = &Instance> {
        let instances = self.nodes[node].instances.iter().map(|&slot| &self.instances[slot]);
        instances.filter(|instance| instance.phase == Phase::Serving)
    }

    /// The seconds of its node's CPU that an instance takes for so many requests.
    pub(super) fn cpu_for(&self, instance: &Instance, requests: f64) -> f64 {
        self.app_models[instance.app].cores(Rps(requests)).0 / self.node_models[instance.node].speed
    }
}
