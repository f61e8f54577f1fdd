//! Who holds one application, under the white paper's rule.

use bourse_protocol::InstanceId;

use super::DUST;
use crate::{AppIndex, Leg, NodeIndex, World};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Its node has yet to free the memory for it.
    Waiting,
    Starting(InstanceId),
    Ready(InstanceId),
    /// Its node wants the memory for something better.
    Unloading(InstanceId),
}

pub struct Holding {
    pub node: NodeIndex,
    pub share: f64,
    pub stage: Stage,
    /// The cores that its node's knapsack gave it.
    pub granted: f64,
    /// Until it is ready, the shares that it bought still go to their sellers.
    pub bought: Vec<(InstanceId, f64)>,
}

pub struct Book {
    /// The application's whole demand.
    pub cores: f64,
    /// The share that nobody holds.
    pub unsold: f64,
    pub holdings: Vec<Holding>,
}

impl Book {
    pub fn place_of(&self, node: NodeIndex) -> Option<usize> {
        self.holdings.iter().position(|holding| holding.node == node && !matches!(holding.stage, Stage::Unloading(_)))
    }

    /// Routes by the shares of the ready instances, and stops those that are left with nothing.
    pub fn publish(&mut self, world: &mut World, app: AppIndex) {
        let lent: Vec<_> = self.holdings.iter().flat_map(|holding| holding.bought.iter().copied()).collect();
        let mut weights = Vec::new();
        self.holdings.retain(|holding| {
            let (Stage::Ready(instance) | Stage::Unloading(instance)) = holding.stage else { return true };
            let weight = holding.share + lent.iter().filter(|loan| loan.0 == instance).map(|loan| loan.1).sum::<f64>();
            let stays = weight > DUST && holding.stage == Stage::Ready(instance);
            if stays {
                weights.push((instance, weight));
            } else {
                world.stop(instance);
            }
            stays
        });
        let total: f64 = weights.iter().map(|&(_, weight)| weight).sum();
        world.route(
            app,
            weights.into_iter().map(|(instance, weight)| Leg { instance, share: weight / total, rate: None }),
        );
    }
}
