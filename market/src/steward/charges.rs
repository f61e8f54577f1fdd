//! What a steward knows of its applications that bears on how many nodes are needed.

use std::sync::Arc;

use bourse_protocol::{App, Moment, Rps};

use super::Steward;
use super::ward::Ward;
use crate::Minimum;
use crate::valuation::load_of;

pub struct Charge<'a> {
    pub app: &'a Arc<App>,
    ward: &'a Ward,
}

impl Steward {
    pub fn charges(&self) -> impl Iterator<Item = Charge<'_>> {
        self.wards.values().filter_map(|ward| Some(Charge { app: ward.app.as_ref()?, ward }))
    }

    /// Other nodes are trading now, so what found no place may find one.
    pub fn hurry(&mut self, now: Moment) {
        for ward in self.wards.values_mut() {
            ward.tendering.hurry(now);
            ward.due = now;
        }
        self.wake_at(now);
    }
}

impl Charge<'_> {
    /// What `demand` needs, as far as any number of nodes of `node_cores` could serve it.
    pub fn load(&self, demand: Rps, node_cores: f64) -> f64 {
        let each = self.ward.saturation().or(self.app.spec.max_cpu).map_or(node_cores, |most| most.0.min(node_cores));
        let most = self.app.spec.max_instances.map_or(f64::INFINITY, |instances| each * f64::from(instances));
        load_of(demand, self.ward.cost).min(most)
    }

    /// Whether it has lately failed on more nodes than it serves on without failing.
    pub fn is_crashing(&self) -> bool {
        let (failing, sound): (Vec<_>, Vec<_>) =
            self.ward.claims.values().partition(|claimant| claimant.failing == Some(self.app.revision));
        failing.len() > sound.iter().filter_map(|claimant| claimant.stake.as_ref()?.serving).count()
    }

    pub fn lacks_a_node(&self, minimum: Minimum) -> bool {
        let fit = self.ward.holders().filter(|(_, stake)| !stake.unfit).count() as u32;
        !self.app.spec.singleton && fit < minimum.instances.max(u32::from(self.ward.demand.0 > 0.0))
    }
}
