//! What a node's work is worth, and what a trade would change. All CPU is in standard cores.

mod cover;
mod curve;
mod deal;
mod knapsack;
mod power;
#[cfg(test)]
mod tests;

use bourse_protocol::{Cost, Lot, Mib, Quote, Rps};
pub use cover::{cover_price, cover_value};
pub use curve::{Curve, Scale};
pub use deal::{Party, balance_gain, best_size, is_uneven, is_worthwhile};
pub use knapsack::{Item, Room, make_room};
pub use power::break_even;

use crate::tuning::{ASSUMED_COST, ASSUMED_LOAD, HOPED_COST};

/// The CPU that one application wants from one node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Line {
    pub priority: f64,
    pub load: f64,
    /// The part of the load that is guaranteed, from 0 to 1.
    pub guaranteed: f64,
    /// The most that its instances can use.
    pub ceiling: f64,
}

impl Line {
    pub fn new(quote: &Quote, weight: f64, ceiling: Option<f64>) -> Self {
        let whole = whole_load(quote);
        Self {
            priority: quote.priority.0,
            load: weight * load_per_weight(quote),
            guaranteed: if whole > 0.0 { quote.guaranteed.0 / whole } else { 0.0 },
            ceiling: ceiling.unwrap_or(f64::INFINITY),
        }
    }

    pub fn of(lot: &Lot) -> Self {
        Self::new(&lot.quote, lot.weight, lot.ceiling.map(|cores| cores.0))
    }

    /// The load that it could serve with the node to itself.
    pub fn usable(&self) -> f64 {
        self.load.min(self.ceiling)
    }

    /// How much more it could use with `extra` load, which may be negative.
    pub fn growth(&self, extra: f64) -> f64 {
        (self.load + extra).min(self.ceiling) - self.usable()
    }
}

/// The CPU that an application's requests need.
pub fn request_load(quote: &Quote) -> f64 {
    load_of(quote.demand, quote.cost)
}

pub fn load_of(demand: Rps, cost: Option<Cost>) -> f64 {
    match cost {
        Some(cost) => demand.0 * cost.0,
        None => (demand.0 * ASSUMED_COST.0).min(ASSUMED_LOAD.0),
    }
}

/// What an application's requests might be worth beyond what is booked, while their cost has yet to be measured.
///
/// Without this benefit of the doubt, an application that was never tried could never win the memory to be tried.
pub fn promise(quote: &Quote, capacity: f64) -> f64 {
    let load = if quote.cost.is_some() { 0.0 } else { (quote.demand.0 * HOPED_COST.0).min(capacity / 8.0) };
    quote.priority.0 * (load - request_load(quote)).max(0.0)
}

/// The CPU to book for an application. A guarantee is booked even while it is idle, so that it has a place to run.
fn whole_load(quote: &Quote) -> f64 {
    request_load(quote).max(quote.guaranteed.0)
}

pub fn load_per_weight(quote: &Quote) -> f64 {
    if quote.total_weight > 0.0 { whole_load(quote) / quote.total_weight } else { 0.0 }
}

/// The part of `whole` that `part` is.
pub fn fraction(part: Mib, whole: Mib) -> f64 {
    part.0 as f64 / whole.0.max(1) as f64
}
