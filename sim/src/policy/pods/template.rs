//! How large each application's pods are.

use bourse_protocol::Cores;

use crate::Scenario;

/// The settings that do not depend on the autoscaler.
pub struct Template {
    /// A pod's request, as a multiple of its application's mean demand.
    pub pod: f64,
    /// The smallest request, as a multiple of the CPU that goes with the pod's memory in this cluster.
    pub smallest_pod: f64,
    /// The largest request, as a part of the smallest node.
    pub largest_pod: f64,
    pub minimum: u32,
    /// Whether it is lent the market's CPU weights and its late binding.
    pub assisted: bool,
}

impl Template {
    /// Each application's CPU request.
    pub fn requests(&self, scenario: &Scenario) -> impl Iterator<Item = Cores> {
        let cores = scenario.nodes.iter().map(|node| node.cpu.0);
        let largest = self.largest_pod * cores.clone().fold(f64::INFINITY, f64::min);
        let cores_per_mib =
            cores.sum::<f64>() / scenario.nodes.iter().map(|node| node.memory_mib.0 as f64).sum::<f64>();
        scenario.apps.iter().enumerate().map(move |(index, app)| {
            let smallest = self.smallest_pod * cores_per_mib * app.memory_mib.0 as f64;
            Cores((self.pod * scenario.mean_cores(index).0).max(smallest).min(largest))
        })
    }
}
