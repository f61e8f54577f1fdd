//! A value that no allocation can exceed.

use bourse_protocol::Rps;

use crate::Scenario;

const BISECTIONS: usize = 50;

impl Scenario {
    /// The most value that could be served at `rates`, were all nodes one pool and instances divisible.
    ///
    /// Memory is priced rather than rationed. Every price gives a bound, and the least is where demand meets supply.
    pub fn value_bound(&self, rates: &[Rps]) -> f64 {
        let powers = self.nodes.iter().map(|node| node.power().0);
        let (all_cores, largest_node) = (powers.clone().sum::<f64>(), powers.fold(0.0, f64::max));
        let all_mib: f64 = self.nodes.iter().map(|node| node.memory_mib.0 as f64).sum();
        let wants = self.apps.iter().zip(rates).filter(|(_, rate)| rate.0 > 0.0).map(|(app, &rate)| {
            let cores = app.cores(rate).0;
            Want { cores, priority: app.priority, mib_per_core: app.memory_mib.0 as f64 / cores.min(largest_node) }
        });
        let mut wants: Vec<_> = wants.collect();

        let (mut low, mut high) = (0.0, wants.iter().map(|want| want.priority / want.mib_per_core).fold(0.0, f64::max));
        let mut least = f64::INFINITY;
        for _ in 0..BISECTIONS {
            let price = f64::midpoint(low, high);
            wants.sort_by(|a, b| b.profit(price).total_cmp(&a.profit(price)));
            let (mut value, mut cores_left, mut mib_left) = (0.0, all_cores, all_mib);
            for want in wants.iter().take_while(|want| want.profit(price) > 0.0) {
                let cores = want.cores.min(cores_left);
                value += cores * want.priority;
                cores_left -= cores;
                mib_left -= cores * want.mib_per_core;
            }
            least = least.min(value + price * mib_left);
            *(if mib_left < 0.0 { &mut low } else { &mut high }) = price;
        }
        least
    }
}

struct Want {
    cores: f64,
    priority: f64,
    /// At the least, since no instance is larger than the largest node.
    mib_per_core: f64,
}

impl Want {
    fn profit(&self, price: f64) -> f64 {
        self.priority - price * self.mib_per_core
    }
}
