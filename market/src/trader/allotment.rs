//! Dividing the node's CPU among the requests that are routed to it now.

use super::Trader;
use super::position::Position;
use super::rationing::{Contender, is_full, supplies};
use crate::tuning::EXHAUSTION_MEMORY;
use crate::valuation::request_load;

/// One application's part of the CPU, in standard cores.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allotment {
    /// What its share and the spill to it need.
    pub wanted: f64,
    pub given: f64,
    /// The most that it could have: that, the idle CPU, and all that less valuable work has.
    pub limit: f64,
    /// What it is guaranteed here, used or not.
    pub guaranteed: f64,
}

/// Kinds of load, in rising order of precedence within one priority.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Kind {
    Spill,
    Share,
}

struct Portion {
    position: usize,
    /// Whether it is guaranteed, its priority, and its kind.
    rank: (bool, f64, Kind),
    load: f64,
}

impl Trader {
    pub(super) fn allot(&mut self) {
        let (capacity, speed) = (self.capacity(), self.speed);
        let mut positions: Vec<_> = self.positions.values_mut().collect();
        let mut portions = Vec::with_capacity(positions.len());
        for (index, position) in positions.iter_mut().enumerate() {
            portions.extend(position.portions(index, speed).into_iter().filter(|portion| portion.load > 0.0));
        }
        portions.sort_by(|a, b| b.rank.partial_cmp(&a.rank).unwrap_or(std::cmp::Ordering::Equal));

        // What instances use without any request is not there to give, but cannot take the whole node.
        let baseline: f64 = positions.iter().map(|position| position.meter.idle() * speed).sum();
        let mut idle = capacity - (baseline + self.services.cpu_used() * speed).min(capacity / 2.0);
        for equals in portions.chunk_by_mut(|a, b| a.rank == b.rank) {
            let wanted: f64 = equals.iter().map(|portion| portion.load).sum();
            let served = (idle / wanted).min(1.0);
            idle = (idle - wanted).max(0.0);
            for portion in equals {
                portion.load *= served;
                positions[portion.position].allotment.given += portion.load;
            }
        }
        for (index, position) in positions.iter_mut().enumerate() {
            let others = || portions.iter().filter(|other| other.position != index && !other.rank.0);
            let outranked = others().filter(|other| other.rank.1 < position.quote.priority.0);
            let Allotment { given, guaranteed, .. } = position.allotment;
            let by_priority = given + idle + outranked.map(|other| other.load).sum::<f64>();
            let by_guarantee = match guaranteed > by_priority {
                true => guaranteed.min(given + idle + others().map(|other| other.load).sum::<f64>()),
                false => 0.0,
            };
            position.allotment.limit = by_priority.max(by_guarantee).min(position.cap(speed));
        }
        self.ration();
    }

    /// The cores of this node that instances and services have used lately.
    pub(super) fn cpu_lately(&self) -> f64 {
        self.positions.values().map(Position::cpu_lately).sum::<f64>() + self.services.cpu_used()
    }

    fn ration(&mut self) {
        let (capacity, speed) = (self.capacity() / self.speed, self.speed);
        self.is_full = is_full(self.cpu_lately(), capacity, self.is_full);
        let contender = |position: &Position| {
            let (used, wanted) = (position.cpu_lately(), position.allotment.wanted / speed);
            Contender {
                priority: position.quote.priority.0,
                weight: position.healthy().map(|instance| f64::from(instance.grant.cpu_weight)).sum::<f64>().max(1.0),
                instances: position.healthy().count() as f64,
                used,
                peak: used.max(position.instances.iter().map(|instance| instance.cpu_used).sum()),
                needed: if position.backlog.is_none() { used } else { used.max(wanted) },
                guaranteed: position.allotment.guaranteed / speed,
                cap: position.cap(speed) / speed,
                enforced: self.config.enforces(&position.app),
                throttled: position.healthy().any(|instance| instance.usage.throttled),
                before: position.supply,
            }
        };
        let contenders: Vec<_> = self.positions.values().map(contender).collect();
        let supplies = supplies(self.context.now, &contenders, capacity - self.services.cpu_used(), self.is_full);
        for (position, supply) in self.positions.values_mut().zip(supplies) {
            if supply.starved || position.supply.starved {
                position.saturation.note_starvation(self.context.now);
            }
            let before = std::mem::replace(&mut position.supply, supply);
            if supply.exhausted || before.exhausted {
                let each = position.cpu_lately() / position.healthy().count().max(1) as f64;
                let cores = ((each - 0.1).ceil() as u32).max(position.exhausted.map_or(1, |(cores, _)| cores));
                position.exhausted = Some((cores, self.context.now + EXHAUSTION_MEMORY));
            }
            if !supply.exhausted {
                position.exhausted.take_if(|(_, until)| self.context.reached(*until));
            }
            position.instances.iter_mut().for_each(|instance| instance.cpu_at_review = instance.cpu_lately);
        }
    }
}

impl Position {
    /// The manifest's limit on its healthy instances together.
    fn cap(&self, speed: f64) -> f64 {
        self.app.spec.max_cpu.map_or(f64::INFINITY, |each| each.0 * speed * self.healthy().count() as f64)
    }

    /// Splits what it needs by rank, and clears its allotment.
    fn portions(&mut self, position: usize, speed: f64) -> [Portion; 3] {
        let share = self.share() * request_load(&self.quote);
        let spill = self.quote.cost.filter(|_| self.is_serving()).map_or(0.0, |cost| cost.0 * self.spill.0);
        let guaranteed = self.share() * self.quote.guaranteed.0;
        self.allotment = Allotment { wanted: share + spill, given: 0.0, limit: 0.0, guaranteed };

        // A learned ceiling frees CPU for others, but may be wrong, so it never limits the application's own rate.
        let utmost = self.saturation.ceiling().map_or(f64::INFINITY, |cores| cores * speed);
        let ceiling = self.cap(speed).min(utmost * self.healthy().count().max(1) as f64);
        let share = share.min(ceiling);
        let portion = |first, kind, load| Portion { position, rank: (first, self.quote.priority.0, kind), load };
        [
            portion(true, Kind::Share, share.min(guaranteed)),
            portion(false, Kind::Share, share - share.min(guaranteed)),
            portion(false, Kind::Spill, spill.min(ceiling - share)),
        ]
    }
}
