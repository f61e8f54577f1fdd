//! Whether a node takes a block, and what that costs it.

use bourse_protocol::{Amounts, Block, Occupancy, Resource};

use crate::tuning::UNEVEN_COST;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("too little {0} is free")]
    Short(Resource),
    #[error("its load would be {:.0}%", .0 * 100.0)]
    Loaded(f64),
}

/// Why `node` would not bid for `block`.
pub fn refusal(node: &Occupancy, block: &Block) -> Option<Refusal> {
    overfilling(&node.with(block))
}

#[inline]
pub(super) fn overfilling(node: &Occupancy) -> Option<Refusal> {
    match node.booked.excess_over(&node.capacity) {
        Some(resource) => Some(Refusal::Short(resource)),
        None => Some(node.load()).filter(|load| *load > node.refuse + 1e-9).map(Refusal::Loaded),
    }
}

/// The cost of a node's load: convex in each resource, as it is in CPU for shares, and in its distance from the others'.
///
/// What a block adds to it is each resource's utilisation times the block's part of that resource. So its dominant
/// resource weighs most, and the node that is richest in that one bids best.
fn strain(node: &Occupancy, usual_load: f64) -> f64 {
    let utilisation = node.utilisation();
    Amounts::from_fn(|it| utilisation[it].powi(2)).total() + UNEVEN_COST * (node.load() - usual_load).powi(2)
}

/// The change in the node's utility. The highest wins.
pub(super) fn bid(node: &Occupancy, block: &Block, usual_load: f64) -> f64 {
    strain(node, usual_load) - strain(&node.with(block), usual_load)
}
