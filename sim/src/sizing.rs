//! How many servers a scenario needs.

use crate::{NodeModel, Outcome, Scenario};

/// The search gives up at this many times the servers that could hold the peak.
const PATIENCE: usize = 8;

/// The end of a search for the fewest servers.
pub struct Sizing {
    /// With the fewest servers that are enough or, if none were, with the most that were tried.
    pub scenario: Scenario,
    pub outcome: Outcome,
    pub enough: bool,
}

impl Scenario {
    /// The same demand on `count` nodes, which repeat this scenario's in order.
    pub fn with_nodes(&self, count: usize) -> Self {
        let nodes = self.nodes.iter().cycle().take(count).enumerate();
        let nodes = nodes.map(|(index, node)| NodeModel { name: format!("node{index}"), ..node.clone() });
        Self { nodes: nodes.collect(), ..self.clone() }
    }

    /// Finds by bisection the fewest nodes with which `play` loses at most `tolerated` of the value.
    ///
    /// One node fewer is not enough. Losses do not fall quite steadily, so a still smaller cluster might be.
    pub fn size<E>(&self, tolerated: f64, mut play: impl FnMut(&Self) -> Result<Outcome, E>) -> Result<Sizing, E> {
        let mut attempt = |count| {
            let scenario = self.with_nodes(count);
            play(&scenario).map(|outcome| Sizing { enough: outcome.lost_value <= tolerated, scenario, outcome })
        };
        let guess = self.nodes_for_peak();
        let most = (guess * PATIENCE).min(Self::MAX_NODES);
        let (mut too_few, mut best) = (0, attempt(guess)?);
        while !best.enough && best.scenario.nodes.len() < most {
            too_few = best.scenario.nodes.len();
            best = attempt(most.min(too_few * 2))?;
        }
        while best.enough && best.scenario.nodes.len() > too_few + 1 {
            let count = too_few.midpoint(best.scenario.nodes.len());
            match attempt(count)? {
                sizing if sizing.enough => best = sizing,
                _ => too_few = count,
            }
        }
        Ok(best)
    }

    /// The nodes that would hold the busiest step and one instance of everything, were they a single pool.
    fn nodes_for_peak(&self) -> usize {
        let cores = |rates: &Vec<_>| self.apps.iter().zip(rates).map(|(app, &rate)| app.cores(rate).0).sum::<f64>();
        let mut cores = self.demand.iter().map(cores).fold(0.0, f64::max);
        let mut memory: f64 = self.apps.iter().map(|app| app.memory_mib.0 as f64).sum();
        let short = self.nodes.iter().cycle().take(Self::MAX_NODES - 1).take_while(|node| {
            cores -= node.power().0;
            memory -= node.memory_mib.0 as f64;
            cores > 0.0 || memory > 0.0
        });
        short.count() + 1
    }
}
