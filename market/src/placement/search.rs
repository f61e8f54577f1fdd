//! A genetic search for a better layout. Its effort is counted in steps, not time, so that its answer is repeatable.

use bourse_protocol::Goal;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use super::layout::Layout;
use crate::tuning::{MOST_SEARCH_STEPS, POPULATION, SEARCH_STEPS_PER_PAIR};

/// `seed` stays in the population until something beats it, so the result is never worse.
pub fn improve(seed: Layout<'_>) -> Layout<'_> {
    let (blocks, nodes) = (seed.auction.blocks.len(), seed.auction.bids.len());
    if blocks < 2 || nodes < 2 {
        return seed;
    }
    let steps = (SEARCH_STEPS_PER_PAIR * blocks * blocks).min(MOST_SEARCH_STEPS);
    let mut search = Search { rng: Xoshiro256PlusPlus::seed_from_u64(0), steps };
    let mut population = vec![seed];
    search.descend(&mut population[0]);
    while search.steps > 0 {
        let mut child = search.parent(&population).clone();
        let mate = search.parent(&population);
        search.cross(&mut child, mate);
        search.mutate(&mut child);
        search.descend(&mut child);
        // Copies of one layout would soon crowd out all others.
        let score = child.score();
        let is_twin = |other: &Layout| other.score().0 == score.0 && (other.score().1 - score.1).abs() < 1e-9;
        if !population.iter().any(is_twin) {
            population.insert(population.partition_point(|other| other.score() <= score), child);
            population.truncate(POPULATION);
        }
    }
    population.swap_remove(0)
}

struct Search {
    rng: Xoshiro256PlusPlus,
    steps: usize,
}

impl Search {
    /// The better of two, since the population is sorted.
    fn parent<'p, 'a>(&mut self, population: &'p [Layout<'a>]) -> &'p Layout<'a> {
        &population[self.rng.random_range(0..population.len()).min(self.rng.random_range(0..population.len()))]
    }

    /// Gives a few nodes the blocks that they have in `mate`. A gene is a node's whole set, since that is what fits together.
    fn cross(&mut self, child: &mut Layout, mate: &Layout) {
        let part = self.rng.random_range(0.0..0.3);
        let inherited: Vec<bool> = child.auction.bids.iter().map(|_| self.rng.random_bool(part)).collect();
        let is_inherited = |home: Option<usize>| home.is_some_and(|node| inherited[node]);
        for (block, theirs) in mate.homes.iter().copied().enumerate() {
            if is_inherited(theirs) {
                child.set_home(block, theirs);
            } else if is_inherited(child.homes[block]) {
                child.set_home(block, None);
            }
        }
    }

    /// Empties a few nodes, and places again all that has no home.
    fn mutate(&mut self, child: &mut Layout) {
        let mut in_use: Vec<usize> = child.homes.iter().flatten().copied().collect();
        in_use.sort_unstable();
        in_use.dedup();
        in_use.shuffle(&mut self.rng);
        let mut emptied: Vec<_> = in_use.iter().copied().take(self.rng.random_range(1..=3)).collect();
        if child.auction.goal == Goal::Pack {
            emptied.extend(in_use.iter().min_by(|a, b| child.load(**a).total_cmp(&child.load(**b))));
        }
        for block in 0..child.homes.len() {
            if child.homes[block].is_some_and(|node| emptied.contains(&node)) {
                child.set_home(block, None);
            }
        }
        let mut homeless = child.homeless();
        if self.rng.random() {
            homeless.shuffle(&mut self.rng);
        }
        self.spend(child.homes.len() + homeless.len() * child.auction.bids.len());
        child.place_all(homeless);
    }

    /// Moves and swaps blocks for as long as that helps. Only blocks on nodes that changed are tried again.
    fn descend(&mut self, layout: &mut Layout) {
        let (blocks, nodes) = (layout.homes.len(), layout.auction.bids.len());
        let mut unsettled = layout.take_changed();
        while let Some(node) = unsettled.pop() {
            for block in 0..blocks {
                if layout.homes[block] != Some(node) {
                    continue;
                }
                if self.steps == 0 {
                    return;
                }
                self.spend(blocks + nodes);
                let start = self.rng.random_range(0..blocks + nodes);
                _ = (start..blocks + nodes).chain(0..start).any(|choice| match choice.checked_sub(blocks) {
                    Some(to) => layout.try_trade(block, to, None),
                    None => layout.homes[choice].is_some_and(|to| layout.try_trade(block, to, Some(choice))),
                });
            }
            if unsettled.is_empty() {
                unsettled = layout.take_changed();
            }
        }
    }

    fn spend(&mut self, steps: usize) {
        self.steps = self.steps.saturating_sub(steps);
    }
}
