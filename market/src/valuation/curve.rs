//! The value that a node's CPU yields.

use super::Line;

/// The range of the priorities at stake in a decision.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scale {
    /// The lowest, in which the small costs are counted.
    pub unit: f64,
    /// What guaranteed CPU is worth beyond its priority: more than any other work.
    pub premium: f64,
}

impl Scale {
    pub const EMPTY: Self = Self { unit: f64::INFINITY, premium: 0.0 };

    pub fn of(priority: f64) -> Self {
        Self { unit: priority, premium: 2.0 * priority }
    }

    pub fn with(self, other: Self) -> Self {
        Self { unit: self.unit.min(other.unit), premium: self.premium.max(other.premium) }
    }
}

/// The order in which load is served, highest first.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
struct Rank {
    guaranteed: bool,
    priority: f64,
}

type Tier = (Rank, f64);

fn tiers_of(line: &Line, load: f64) -> [Tier; 2] {
    let rank = |guaranteed| Rank { guaranteed, priority: line.priority };
    [(rank(true), load * line.guaranteed), (rank(false), load * (1.0 - line.guaranteed))]
}

/// A node's load, stacked in the order in which it is served.
#[derive(Clone, Debug)]
pub struct Curve {
    pub capacity: f64,
    /// All that its instances could use.
    pub load: f64,
    pub scale: Scale,
    tiers: Vec<Tier>,
}

impl Curve {
    pub fn new(capacity: f64, lines: impl IntoIterator<Item = Line>) -> Self {
        let mut curve = Self { capacity, load: 0.0, scale: Scale::EMPTY, tiers: Vec::new() };
        for line in lines {
            curve.add(&line, line.usable());
        }
        curve
    }

    /// Adds `load`, which may be negative, at the rank of `line`.
    pub fn add(&mut self, line: &Line, load: f64) {
        self.load += load;
        self.scale = self.scale.with(Scale::of(line.priority));
        for (rank, load) in tiers_of(line, load).into_iter().filter(|(_, load)| *load != 0.0) {
            let at = self.tiers.partition_point(|(other, _)| *other > rank);
            match self.tiers.get_mut(at) {
                Some((same, sum)) if *same == rank => *sum += load,
                _ => self.tiers.insert(at, (rank, load)),
            }
        }
    }

    pub fn utilisation(&self) -> f64 {
        self.load / self.capacity
    }

    /// The value served for each second.
    pub fn value(&self, premium: f64) -> f64 {
        self.value_of(self.tiers.iter().copied(), premium)
    }

    /// How much the value would rise with `load` more, or less if it is negative, at the rank of `line`.
    pub fn gain(&self, line: &Line, load: f64, premium: f64) -> f64 {
        let [first, second] = tiers_of(line, load);
        let (above, rest) = self.tiers.split_at(self.tiers.partition_point(|(rank, _)| *rank > first.0));
        let (between, below) = rest.split_at(rest.partition_point(|(rank, _)| *rank > second.0));
        let merged = above.iter().chain([&first]).chain(between).chain([&second]).chain(below);
        self.value_of(merged.copied(), premium) - self.value(premium)
    }

    /// The capacity left after all load of at least `priority`; negative if that is too much already.
    pub fn room_at(&self, priority: f64) -> f64 {
        let rank = Rank { guaranteed: false, priority };
        self.capacity - self.tiers.iter().take_while(|(other, _)| *other >= rank).map(|(_, load)| load).sum::<f64>()
    }

    /// The capacity left after the guarantees.
    pub fn room_for_guarantees(&self) -> f64 {
        self.room_at(f64::INFINITY)
    }

    /// The priority of the best load that goes unserved, which is what one more core would earn.
    pub fn price(&self) -> f64 {
        let mut room = self.capacity;
        let first_unserved = self.tiers.iter().find(|(_, load)| {
            room -= load;
            room < 0.0
        });
        first_unserved.map_or(0.0, |(rank, _)| rank.priority)
    }

    fn value_of(&self, tiers: impl Iterator<Item = Tier>, premium: f64) -> f64 {
        let (_, value) = tiers.fold((0.0, 0.0), |(before, value): (f64, f64), (rank, load)| {
            let served = (before + load).min(self.capacity) - before.min(self.capacity);
            (before + load, value + served * (rank.priority + if rank.guaranteed { premium } else { 0.0 }))
        });
        value
    }
}
