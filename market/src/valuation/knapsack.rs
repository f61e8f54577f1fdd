//! Which applications a node keeps when they do not all fit in its memory.

use bourse_protocol::Mib;

use super::{Curve, Line};
use crate::tuning::KNAPSACK_BRANCHES;

/// Something that could be unloaded.
#[derive(Clone, Copy, Debug)]
pub struct Item {
    pub line: Line,
    pub memory: Mib,
    /// What it is worth apart from its load.
    pub bonus: f64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Room {
    /// Indices of the items to unload.
    pub unload: Vec<usize>,
    /// The value that goes with them, less what their CPU then earns on other work.
    pub loss: f64,
}

/// Frees `needed` memory for the least loss, if that is below `limit`. `curve` includes the items' load.
///
/// This is branch and bound. Unloading two items loses at least the sum of unloading each, since the CPU that they free
/// goes to ever cheaper work, so a fractional cover by single losses is a valid bound.
pub fn make_room(curve: &Curve, items: &[Item], needed: Mib, premium: f64, limit: f64) -> Option<Room> {
    if needed == Mib(0) {
        return Some(Room::default());
    }
    let mut order: Vec<_> = (items.iter().enumerate())
        .map(|(index, item)| Candidate { index, item, loss: loss_of(item, curve, premium) })
        .filter(|candidate| candidate.item.memory > Mib(0) && candidate.loss < limit)
        .collect();
    order.sort_by(|a, b| a.density().total_cmp(&b.density()));
    let mut search =
        Search { curve: curve.clone(), premium, chosen: Vec::new(), best: None, limit, branches: KNAPSACK_BRANCHES };
    search.branch(&order, needed, 0.0);
    search.best
}

fn loss_of(item: &Item, curve: &Curve, premium: f64) -> f64 {
    item.bonus - curve.gain(&item.line, -item.line.usable(), premium)
}

struct Candidate<'a> {
    index: usize,
    item: &'a Item,
    loss: f64,
}

impl Candidate<'_> {
    fn density(&self) -> f64 {
        self.loss / self.item.memory.0 as f64
    }
}

struct Search {
    curve: Curve,
    premium: f64,
    chosen: Vec<usize>,
    best: Option<Room>,
    limit: f64,
    branches: u32,
}

impl Search {
    fn branch(&mut self, mut rest: &[Candidate], needed: Mib, loss: f64) {
        if needed == Mib(0) {
            if loss < self.limit {
                self.limit = loss;
                self.best = Some(Room { unload: self.chosen.clone(), loss });
            }
            return;
        }
        while self.branches > 0 && loss + least_loss(rest, needed) < self.limit {
            let Some((Candidate { index, item, .. }, later)) = rest.split_first() else { return };
            self.branches -= 1;
            let extra = loss_of(item, &self.curve, self.premium);
            self.chosen.push(*index);
            self.curve.add(&item.line, -item.line.usable());
            self.branch(later, needed.saturating_sub(item.memory), loss + extra);
            self.curve.add(&item.line, item.line.usable());
            self.chosen.pop();
            rest = later;
        }
    }
}

/// A lower bound on the loss from freeing `needed` among `candidates`.
fn least_loss(candidates: &[Candidate], mut needed: Mib) -> f64 {
    let mut loss = 0.0;
    for candidate in candidates {
        if candidate.item.memory >= needed {
            return loss + candidate.density() * needed.0 as f64;
        }
        loss += candidate.loss;
        needed = needed.saturating_sub(candidate.item.memory);
    }
    f64::INFINITY
}
