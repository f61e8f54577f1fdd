//! The gain from moving load between two nodes.

use super::{Curve, Line, Scale};
use crate::tuning::{BALANCE_FROM, BALANCE_GAP, LOAD_COST, MARGIN, NEWS};

/// One side of a trade: a node's load, and its line for the application.
#[derive(Clone, Copy)]
pub struct Party<'a> {
    pub curve: &'a Curve,
    pub line: Line,
}

impl Party<'_> {
    /// How much the value served would rise with `load` more, or less if it is negative.
    pub fn gain(&self, load: f64, scale: Scale) -> f64 {
        self.curve.gain(&self.line, self.line.growth(load), scale.premium)
    }
}

/// How much the cost of a node's load would fall with `load` more, in units of the lowest priority.
///
/// The cost is convex, and goes on rising past a full node. So pressure spreads along chains of nodes that share
/// applications, and reaches idle CPU that the overloaded node has no instance in common with.
pub fn balance_gain(capacity: f64, utilisation: f64, load: f64) -> f64 {
    let cost = |u: f64| if u < 2.0 { u * u / 2.0 } else { 2.0 * u - 2.0 };
    LOAD_COST * capacity * (cost(utilisation) - cost(utilisation + load / capacity))
}

/// Whether a trade is worth making, given the `value` that it adds to what is served and its `total` gain.
pub fn is_worthwhile(value: f64, total: f64, seller: &Curve, buyer_utilisation: f64, unit: f64) -> bool {
    let margin = MARGIN * unit * seller.capacity;
    total > margin && (value > 100.0 * margin || value > -margin && is_uneven(seller.utilisation(), buyer_utilisation))
}

/// Whether two utilisations are far enough apart to be evened out. The fuller the nodes, the less it takes.
pub fn is_uneven(seller: f64, buyer: f64) -> bool {
    seller > BALANCE_FROM && seller - buyer > (BALANCE_GAP * (1.0 - seller).abs()).max(NEWS / 2.0)
}

/// A size of lot, and what moving it would gain.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub load: f64,
    /// The rise in the value that the two serve.
    pub value: f64,
    /// The same with the gain in balance.
    pub total: f64,
}

/// The best amount to move, up to `most`.
///
/// The gain is piecewise smooth, so the best amount is one that just fills or relieves a node, or evens the two out.
pub fn best_size(seller: Party, buyer: Party, most: f64, scale: Scale) -> Option<Size> {
    let (from, to, priority) = (seller.curve, buyer.curve, seller.line.priority);
    let beyond_ceiling = seller.line.load - seller.line.usable();
    let most = most.min(buyer.line.ceiling - buyer.line.load);
    let even = (from.load * to.capacity - to.load * from.capacity) / (from.capacity + to.capacity);
    let relieving = [0.0, even, from.load - from.capacity, -from.room_at(priority)].map(|load| load + beyond_ceiling);
    let filling = [to.capacity - to.load, to.room_at(priority), most];
    let guaranteed = (seller.line.guaranteed > 0.0)
        .then(|| [-from.room_for_guarantees(), to.room_for_guarantees()].map(|load| load / seller.line.guaranteed));

    let mut best: Option<Size> = None;
    for load in relieving.into_iter().chain(filling).chain(guaranteed.into_iter().flatten()) {
        if load <= 0.0 || load > most {
            continue;
        }
        let value = seller.gain(-load, scale) + buyer.gain(load, scale);
        let balance = balance_gain(from.capacity, from.utilisation(), seller.line.growth(-load))
            + balance_gain(to.capacity, to.utilisation(), load);
        let total = value + scale.unit * balance;
        // Balance is never worth any value.
        if value > -MARGIN * scale.unit * from.capacity && total > best.map_or(0.0, |best| best.total) {
            best = Some(Size { load, value, total });
        }
    }
    best
}
