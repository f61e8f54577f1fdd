//! The `static` baseline: each application keeps a part of the cluster in proportion to its mean demand.

use std::num::NonZeroU8;

use bourse_protocol::{Cores, InstanceId, Moment, fraction};
use serde::{Deserialize, Serialize};

use super::{Policy, proportional_weight};
use crate::{AppIndex, Leg, Notice, Scenario, Violation, World};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StaticSettings {
    /// The fewest instances among which an application's part is divided.
    minimum: NonZeroU8,
}

impl Default for StaticSettings {
    fn default() -> Self {
        Self { minimum: NonZeroU8::MIN }
    }
}

impl StaticSettings {
    pub fn policy(&self, scenario: &Scenario) -> Box<dyn Policy> {
        Box::new(Fixed::new(scenario, self))
    }
}

/// It is told the mean demand in advance, which its administrator would know from last week.
struct Fixed {
    minimum: u32,
    /// The parts that are yet to be placed, most valuable first.
    parts: Vec<(AppIndex, Cores)>,
}

impl Fixed {
    fn new(scenario: &Scenario, settings: &StaticSettings) -> Self {
        let means: Vec<_> = (0..scenario.apps.len()).map(|app| scenario.mean_cores(app)).collect();
        let power: Cores = scenario.nodes.iter().map(|node| node.power()).sum();
        let scale = fraction(power.0, means.iter().map(|mean| mean.0).sum());
        let mut parts: Vec<_> = means.into_iter().map(|mean| mean * scale).enumerate().collect();
        let rank = |&(app, part): &(AppIndex, Cores)| (scenario.apps[app].priority, part.0);
        parts.sort_by(|a, b| rank(b).0.total_cmp(&rank(a).0).then(rank(b).1.total_cmp(&rank(a).1)));
        Self { minimum: settings.minimum.get().into(), parts }
    }
}

impl Policy for Fixed {
    fn retries(&self) -> bool {
        false
    }

    fn poll_timeout(&self) -> Option<Moment> {
        (!self.parts.is_empty()).then(Moment::default)
    }

    fn handle_timeout(&mut self, world: &mut World) -> Result<(), Violation> {
        let mut free: Vec<f64> = world.nodes().iter().map(|node| node.power().0).collect();
        for (app, part) in self.parts.drain(..) {
            let model = &world.apps()[app];
            let largest_piece = part.0 / f64::from(self.minimum.max(model.min_instances));
            let mut pieces = Vec::new();
            let mut left = part.0;
            while left > part.0 * 1e-6 && pieces.len() < model.max_instances.unwrap_or(u32::MAX) as usize {
                let fits = |&node: &usize| {
                    world.free_memory(node) >= model.memory_mib
                        && world.nodes()[node].admits(model)
                        && pieces.iter().all(|&(_, taken, _)| taken != node)
                };
                let roomiest = (0..free.len()).filter(fits).max_by(|&a, &b| free[a].total_cmp(&free[b]));
                // One instance on a node that is spoken for still gets its idle cycles.
                let Some(node) = roomiest.filter(|&node| free[node] > 0.0 || pieces.is_empty()) else { break };
                let piece = left.min(largest_piece).min(if free[node] > 0.0 { free[node] } else { left });
                let instance = InstanceId(world.counts().starts);
                world.start(instance, node, app, proportional_weight(Cores(piece)))?;
                pieces.push((instance, node, piece));
                free[node] -= piece;
                left -= piece;
            }
            let placed = part.0 - left;
            world.route(
                app,
                pieces.iter().map(|&(instance, _, piece)| Leg { instance, share: piece / placed, rate: None }),
            );
        }
        Ok(())
    }

    fn handle_notice(&mut self, _: &mut World, _: Notice) -> Result<(), Violation> {
        Ok(())
    }
}
