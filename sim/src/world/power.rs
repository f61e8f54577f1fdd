//! Switching nodes off and on. A node draws power while it shuts down and while it boots.

use std::time::Duration;

use bourse_protocol::Moment;

use super::{Violation, World};
use crate::{NodeIndex, PowerModel};

#[derive(Default)]
pub struct Switch {
    /// When its shutdown is or was over.
    off_from: Option<Moment>,
    booted_at: Moment,
    slept: Duration,
}

impl World<'_> {
    pub fn power(&self) -> PowerModel {
        self.power
    }

    /// Whether the node can run instances now.
    pub fn is_up(&self, node: NodeIndex) -> bool {
        let switch = &self.nodes[node].switch;
        switch.off_from.is_none() && self.now >= switch.booted_at
    }

    pub fn switch_off(&mut self, node: NodeIndex) -> Result<(), Violation> {
        if !self.nodes[node].instances.is_empty() || !self.is_up(node) {
            return Err(Violation::Unplugged(self.node_models[node].name.clone()));
        }
        self.nodes[node].switch.off_from = Some(self.now + Duration::from_secs_f64(self.power.shutdown_s));
        self.counts.switch_offs += 1;
        Ok(())
    }

    /// Says when the node will be up. One that is on, or still shutting down, takes no notice.
    pub fn wake(&mut self, node: NodeIndex) -> Option<Moment> {
        let (now, switch) = (self.now, &mut self.nodes[node].switch);
        switch.slept += now - switch.off_from.take_if(|from| *from <= now)?;
        switch.booted_at = now + Duration::from_secs_f64(self.power.wake_s);
        Some(switch.booted_at)
    }

    /// The time for which nodes have been off so far, added up.
    pub(crate) fn time_off(&self) -> Duration {
        let time_off = |switch: &Switch| switch.slept + (self.now - switch.off_from.unwrap_or(self.now).min(self.now));
        self.nodes.iter().map(|node| time_off(&node.switch)).sum()
    }
}
