//! Jobs beside the applications: they hold memory, and take all the CPU that their weight and limit let them.

use bourse_protocol::{Cores, Grant, InstanceId, Mib};

use super::fair::Claim;
use super::{Violation, World};
use crate::NodeIndex;

/// The owner of a job's claim, which is no instance.
pub const NOBODY: usize = usize::MAX;

impl World<'_> {
    /// Starts a job, or changes its grant.
    pub fn run_job(&mut self, id: InstanceId, node: NodeIndex, grant: Grant) -> Result<(), Violation> {
        let state = &mut self.nodes[node];
        if state.jobs.insert(id, grant).is_none() {
            if grant.memory > state.free {
                return Err(Violation::JobOverfilled { node: self.node_models[node].name.clone() });
            }
            state.free = state.free.saturating_sub(grant.memory);
        }
        self.stale.mark_node(self.now, node);
        Ok(())
    }

    pub fn end_job(&mut self, id: InstanceId, node: NodeIndex) {
        let state = &mut self.nodes[node];
        state.free += state.jobs.remove(&id).map_or(Mib(0), |grant| grant.memory);
        self.stale.mark_node(self.now, node);
    }

    /// The grant of each job on a node, and the cores that it has now.
    pub fn jobs_on(&self, node: NodeIndex) -> impl Iterator<Item = (InstanceId, Grant, Cores)> {
        let (jobs, model) = (&self.nodes[node].jobs, &self.node_models[node]);
        let instances = self.nodes[node].instances.iter().map(|&slot| &self.instances[slot]);
        let requests: f64 = instances.map(|it| self.cpu_for(it, it.flow.served.rate())).sum();
        let granted: f64 = jobs.values().map(|grant| grant.cpu.0).sum();
        let part = ((model.cpu.0 - requests) / granted).clamp(0.0, 1.0);
        jobs.iter().map(move |(id, grant)| (*id, *grant, grant.cpu * part))
    }

    pub(super) fn job_claims(&self, node: NodeIndex) -> impl Iterator<Item = Claim> {
        let speed = self.node_models[node].speed;
        let claim = move |it: &Grant| Claim { owner: NOBODY, weight: it.cpu_weight.into(), amount: it.cpu.0 * speed };
        self.nodes[node].jobs.values().map(claim)
    }
}
