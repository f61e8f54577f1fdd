//! The node's positions as the valuation sees them.

use bourse_protocol::{AppName, Backlog, Cost, Mib, Rps, Standing};

use super::Trader;
use super::position::Position;
use crate::pacing::differs;
use crate::tuning::{ASSUMED_COST, CUT_COST, MINIMUM_WORTH, RESALE, RESALE_PAUSE, UNLOAD_COST};
use crate::valuation::{Curve, Item, Scale, cover_value, promise};

/// What could be unloaded to make room, and what that would lose.
#[derive(Default)]
pub struct Clearance {
    pub unload: Vec<AppName>,
    pub loss: f64,
}

/// Who wants memory, which decides what may be unloaded for it.
#[derive(Clone, Copy)]
pub enum Claimant {
    /// Only what serves nothing yields to it.
    Modest,
    /// All but minimums yield to it. Only lower priorities have their open connections cut for it.
    Ordinary { priority: f64 },
    /// The same, except for an application's only instance in use. Its gain is a guess, and that loss is certain.
    Pressing { priority: f64 },
    /// The minimums of lower priorities yield too.
    Minimum { priority: f64 },
}

impl Trader {
    pub(super) fn held(&self) -> impl Iterator<Item = &Position> {
        self.positions.values().filter(|position| !position.is_leaving())
    }

    pub(super) fn position(&self, app: &AppName) -> Option<&Position> {
        self.positions.get(app).filter(|position| !position.is_leaving())
    }

    pub(super) fn curve(&self) -> Curve {
        Curve::new(self.capacity(), self.held().map(Position::line))
    }

    /// The memory that will be in use once every start and stop is complete.
    pub(super) fn booked_memory(&self) -> Mib {
        self.held().map(|position| position.memory(&self.config)).sum::<Mib>()
            + self.lingering_memory()
            + self.booked_for_services()
            + self.jobs.booked_memory()
    }

    /// The memory that no instance holds now.
    pub(super) fn free_memory(&self) -> Mib {
        let instances = self.positions.values().flat_map(|position| &position.instances);
        let held: Mib = instances.map(|instance| instance.footprint()).sum();
        self.config.capacity.memory.saturating_sub(held + self.services.footprint() + self.jobs.footprint())
    }

    /// The cheapest way to free `needed` from applications other than `except`, if it loses less than `limit`.
    pub(super) fn clearance(
        &self,
        curve: &Curve,
        needed: Mib,
        (claimant, except): (Claimant, Option<&AppName>),
        scale: Scale,
        limit: f64,
    ) -> Option<Clearance> {
        if needed == Mib(0) {
            return Some(Clearance::default());
        }
        let yields = |position: &&Position| match (position.brief.standing, claimant) {
            _ if Some(&position.app.name) == except || position.app.spec.singleton => false,
            (Standing::Minimum, Claimant::Minimum { priority }) => position.quote.priority.0 < priority,
            (Standing::Minimum, _) => false,
            (_, Claimant::Modest) if position.has_long_connections() => false,
            (_, Claimant::Pressing { .. }) if position.brief.peers.is_empty() && position.line().load > 0.0 => false,
            (_, Claimant::Ordinary { priority } | Claimant::Pressing { priority })
                if position.has_long_connections() && position.quote.priority.0 >= priority =>
            {
                false
            }
            (_, Claimant::Ordinary { .. } | Claimant::Pressing { .. }) if position.frozen => position.booked() == 0.0,
            (_, Claimant::Modest) => position.booked() == 0.0 && position.outgoing == 0.0,
            _ => true,
        };
        let candidates: Vec<_> = self.held().filter(yields).collect();
        let rested = self.unloaded_at.is_none_or(|then| self.context.now - then > RESALE_PAUSE);
        let resale = if rested && !self.selling.is_short() { RESALE } else { 0.0 };
        let item = |position: &&Position| self.item(position, curve.capacity, scale, resale);
        let items: Vec<_> = candidates.iter().map(item).collect();
        let room = self.make_room_among((&candidates, &items), except, (curve, scale.premium), needed, limit)?;
        let unload = room.unload.into_iter().map(|index| candidates[index].app.name.clone()).collect();
        Some(Clearance { unload, loss: room.loss })
    }

    /// What would go with a position, if its other holders could take `resale` of its load.
    fn item(&self, position: &Position, capacity: f64, scale: Scale, resale: f64) -> Item {
        let mut line = position.line();
        let standing = match position.brief.standing {
            Standing::Minimum => MINIMUM_WORTH * capacity * (scale.premium + line.priority),
            Standing::Cover(cover) => cover_value(cover, line.priority, capacity, scale.unit),
            Standing::Ordinary | Standing::Retired => 0.0,
        };
        // Nothing is quite free to unload, so that no more is unloaded than need be.
        let upheaval = scale.unit * capacity * if line.load > 0.0 { UNLOAD_COST } else { 1e-9 };
        if !position.brief.peers.is_empty() {
            line.load *= 1.0 - resale;
        }
        let spill = position.quote.cost.map_or(0.0, |cost| cost.0 * position.spill.0) * (1.0 - resale);
        let connections = if position.has_long_connections() { CUT_COST * scale.unit * capacity } else { 0.0 };
        let bonus = standing + upheaval + connections + spill * line.priority + promise(&position.quote, capacity);
        Item { line, memory: position.memory(&self.config), bonus }
    }

    pub(super) fn unload(&mut self, clearance: &Clearance) {
        for app in &clearance.unload {
            if let Some(position) = self.positions.get_mut(app) {
                if position.booked() > 0.0 {
                    self.unloaded_at = Some(self.context.now);
                }
                position.evicted = position.has_long_connections();
                position.leave();
            }
        }
    }

    /// Brings each position's quote up to date with what has been heard and measured.
    pub(super) fn requote(&mut self) {
        self.learn_speed();
        for (name, position) in &mut self.positions {
            let quote = &mut position.quote;
            match self.dispatchers.sight(name) {
                Some(sight) => {
                    (quote.demand, position.spill) = (sight.demand, sight.spill);
                    (position.backlog, position.workers) = (sight.backlog, sight.workers);
                    if sight.total_weight > 0.0 {
                        quote.total_weight = sight.total_weight;
                    }
                }
                None if self.context.roster.dispatchers().is_empty() => {
                    (quote.demand, position.spill) = (Rps(0.0), Rps(0.0));
                    position.backlog = Backlog::None;
                    quote.total_weight = position.brief.others_weight + position.weight;
                }
                None => {}
            }
            quote.total_weight = quote.total_weight.max(position.weight).max(position.incoming).max(f64::MIN_POSITIVE);
            let here = |cost: Option<f64>| cost.map(|cost| Cost(cost * self.speed));
            let elsewhere = position.brief.cost.or(quote.cost.filter(|_| position.weight == 0.0));
            quote.cost = here(position.meter.sure_cost()).or(elsewhere).or(here(position.meter.cost())).or(quote.cost);
            quote.priority = position.app.worth().priority(quote.cost.unwrap_or(ASSUMED_COST).0);
            quote.guaranteed = self.context.minimum(&position.app).cpu;
            let cap = position.app.spec.max_cpu.map(|cap| cap * self.speed);
            let ceilings = cap.into_iter().chain(position.learned_saturation(self.speed).or(position.brief.saturation));
            position.quote.saturation = ceilings.min_by(|a, b| a.0.total_cmp(&b.0));
            position.unfit = !self.config.could_run(&position.app, &self.context.catalogue);
            position.frozen = self.context.catalogue.is_frozen(&position.app);
        }
    }

    /// Compares what requests cost here with what they cost on the other holders.
    fn learn_speed(&mut self) {
        let ratios =
            self.held().filter_map(|position| Some((position.brief.cost?.0 / position.meter.sure_cost()?).ln()));
        let (count, sum) = ratios.fold((0.0, 0.0), |(count, sum), ratio| (count + 1.0, sum + ratio));
        // Speeds are only known relative to each other, so a slight pull towards 1 keeps them all from drifting.
        let speed = (0.95 * sum / count).exp().clamp(0.05, 20.0);
        if count > 0.0 && differs(speed, self.speed, 0.05) {
            self.speed = speed;
        }
    }
}
