//! Answering offers and tenders.

use std::collections::BTreeSet;
use std::sync::Arc;

use bourse_protocol::{
    App, AppName, AuctionId, Bid, BidId, Cores, Lot, MemberId, Message, Mib, Moment, Offer, Priority, Quote, Standing,
};
use rand::RngExt;

use super::Trader;
use super::book::Claimant;
use crate::tuning::{BID_HOLD, BID_LIFE, COLD_DISCOUNT, FETCH_COST, MAX_BIDS, MEMORY_COST, START_COST};
use crate::valuation::{Curve, Line, Party, Scale, best_size, fraction, is_uneven, is_worthwhile, load_per_weight};

/// How many lots that need memory to be freed are tried with the knapsack.
const KNAPSACK_TRIES: usize = 3;

/// A bid that may yet be awarded.
pub struct OpenBid {
    pub id: BidId,
    pub seller: MemberId,
    pub app: Arc<App>,
    pub quote: Quote,
    pub weight: f64,
    pub standing: Standing,
    pub claimant: Claimant,
    /// The memory that it needs, and the most that may be lost to free it.
    pub memory: Mib,
    pub loss: f64,
    pub made: Moment,
}

/// The node as it would be if its latest bids all won.
#[derive(Clone)]
pub struct Outlook {
    pub curve: Curve,
    pub memory: Mib,
}

/// A lot that could be bid for.
pub struct Prospect<'a> {
    pub app: &'a Arc<App>,
    pub quote: Quote,
    pub weight: f64,
    pub standing: Standing,
    /// It is a spare that requests are waiting for.
    pub pressing: bool,
    /// The node's line for the application, without the lot.
    pub line: Line,
    /// None if the application already runs here.
    pub memory: Option<Mib>,
    /// The part of the outlay that is not lost by unloading.
    pub start_cost: f64,
    /// What the trade would gain if memory were free.
    pub gain: f64,
}

impl Prospect<'_> {
    /// What a job must be worth to have memory ahead of it.
    pub fn worth(&self) -> f64 {
        match self.standing {
            Standing::Minimum => f64::INFINITY,
            _ if self.pressing => self.gain,
            _ => self.line.priority * self.weight * load_per_weight(&self.quote),
        }
    }

    fn claimant(&self) -> Claimant {
        let priority = self.quote.priority;
        if self.pressing { Claimant::Pressing { priority: priority.0 } } else { Claimant::of(self.standing, priority) }
    }
}

impl Trader {
    pub(super) fn handle_offer(&mut self, seller: MemberId, offer: &Offer) {
        if seller == self.config.id || self.is_cut_off() {
            return;
        }
        let outlook = self.outlook();
        let theirs = Curve::new(offer.capacity.0, offer.lots.iter().map(Line::of));
        let scale = theirs.scale.with(outlook.curve.scale);
        let is_capped = |lot: &Lot| lot.ceiling.is_some_and(|ceiling| Line::of(lot).load > ceiling.0);
        let short = theirs.load > theirs.capacity || offer.lots.iter().any(is_capped);
        if !short && !is_uneven(theirs.utilisation(), outlook.curve.utilisation()) {
            return self.consider_counter_offer(seller, offer, &theirs, &outlook.curve);
        }
        let catalogue = self.context.catalogue.clone();
        let mut prospects: Vec<_> = (offer.lots.iter())
            .filter_map(|lot| self.appraise(lot, &theirs, &outlook, scale, |name| catalogue.apps.get(name)))
            .collect();
        let rank = |prospect: &Prospect, loss: f64| {
            (prospect.gain - loss) * if prospect.memory.is_some() { COLD_DISCOUNT } else { 1.0 }
        };
        prospects.sort_by(|a, b| rank(b, 0.0).total_cmp(&rank(a, 0.0)));

        let mut best: Option<(&Prospect, f64)> = None;
        let mut tries = 0;
        for prospect in &prospects {
            let to_beat = best.map_or(0.0, |(best, loss)| rank(best, loss));
            if rank(prospect, 0.0) <= to_beat {
                break;
            }
            tries += usize::from(self.shortfall(prospect, &outlook) > Mib(0));
            if (tries <= KNAPSACK_TRIES || self.shortfall(prospect, &outlook) == Mib(0))
                && let Some(loss) = self.loss_for(prospect, &outlook, scale, prospect.gain)
                && rank(prospect, loss) > to_beat
            {
                best = Some((prospect, loss));
            }
        }
        match best {
            Some((prospect, loss)) => {
                let bid = self.bid_for(offer.auction, prospect, loss, &outlook, scale);
                self.submit(seller, bid, prospect, loss);
            }
            None => {
                if let Some(prospect) = prospects.first() {
                    self.note_refusal(prospect.app, prospect.gain, prospect.worth());
                    self.make_room_by_moving(prospect.memory.unwrap_or_default(), prospect.gain);
                }
                self.consider_counter_offer(seller, offer, &theirs, &outlook.curve);
            }
        }
    }

    pub(super) fn outlook(&mut self) -> Outlook {
        let now = self.context.now;
        self.bids.retain(|bid| now - bid.made < BID_LIFE);
        let books = self.books.take().unwrap_or_else(|| Outlook { curve: self.curve(), memory: self.booked_memory() });
        let mut outlook = self.books.insert(books).clone();
        let mut starts = BTreeSet::new();
        for bid in self.bids.iter().filter(|bid| now - bid.made < BID_HOLD) {
            let line = Line::new(&bid.quote, bid.weight, None);
            outlook.curve.add(&line, line.load);
            // A seller and the steward may both be looking for a place, and one instance would serve both.
            if bid.memory > Mib(0) && self.position(&bid.app.name).is_none() && starts.insert(&bid.app.name) {
                outlook.memory += bid.memory;
            }
        }
        outlook
    }

    /// The node's line for an application and the memory that it would need to start it, if it can take any on.
    pub(super) fn terms_for(&self, app: &App, quote: &Quote) -> Option<(Line, Option<Mib>)> {
        if app.spec.singleton || self.is_vacating() || self.stuck_runtimes.contains(&app.spec.program.runtime()) {
            return None;
        }
        let footprint = self.footprint_with_services(app)?;
        match self.position(&app.name) {
            Some(position) => Some((Line { priority: quote.priority.0, ..position.line() }, None)),
            None if self.is_backing_off(&app.name) => None,
            None => {
                let ceiling = quote.saturation.map(|each| match app.spec.max_instances {
                    Some(_) => each.0,
                    None => each.0 * self.instances_that_fit(footprint).max(1) as f64,
                });
                Some((Line::new(quote, 0.0, ceiling), Some(footprint)))
            }
        }
    }

    fn appraise<'a>(
        &self,
        lot: &Lot,
        theirs: &Curve,
        outlook: &Outlook,
        scale: Scale,
        find: impl Fn(&AppName) -> Option<&'a Arc<App>>,
    ) -> Option<Prospect<'a>> {
        let per_weight = load_per_weight(&lot.quote);
        let seller = Party { curve: theirs, line: Line::of(lot) };
        let seller_is_short = theirs.load > theirs.capacity || seller.line.load > seller.line.ceiling;
        if lot.for_sale * per_weight <= 0.0 || !(lot.may_add && seller_is_short || self.position(&lot.app).is_some()) {
            return None;
        }
        let app = find(&lot.app)?;
        let (line, memory) = self.terms_for(app, &lot.quote)?;
        let size = best_size(seller, Party { curve: &outlook.curve, line }, lot.for_sale * per_weight, scale)?;
        let start_cost = memory.map_or(0.0, |memory| {
            let per_core = START_COST + self.fetch_cost(app);
            scale.unit * (per_core * theirs.capacity.min(outlook.curve.capacity) + self.memory_cost(memory, outlook))
        });
        let gain = size.total - start_cost;
        let worthwhile = is_worthwhile(size.value, gain, theirs, outlook.curve.utilisation(), scale.unit);
        (worthwhile && (memory.is_none() || size.value > 0.0)).then(|| Prospect {
            app,
            quote: lot.quote,
            weight: (size.load / per_weight).min(lot.for_sale),
            standing: Standing::Ordinary,
            pressing: false,
            line,
            memory,
            start_cost,
            gain,
        })
    }

    pub(super) fn fetch_cost(&self, app: &App) -> f64 {
        if app.spec.contents().is_subset(&self.stock) { 0.0 } else { FETCH_COST }
    }

    /// The cost of filling `extra` more of the node's memory, in units of the lowest priority.
    pub(super) fn memory_cost(&self, extra: Mib, outlook: &Outlook) -> f64 {
        let filled = |memory| fraction(memory, self.config.capacity.memory).powi(2);
        MEMORY_COST * outlook.curve.capacity * (filled(outlook.memory + extra) - filled(outlook.memory))
    }

    fn shortfall(&self, prospect: &Prospect, outlook: &Outlook) -> Mib {
        let is_held = |bid: &OpenBid| bid.app.name == prospect.app.name && self.context.now - bid.made < BID_HOLD;
        let more = |memory| if self.bids.iter().any(is_held) { Mib(0) } else { memory };
        prospect
            .memory
            .map_or(Mib(0), |memory| (outlook.memory + more(memory)).saturating_sub(self.config.capacity.memory))
    }

    /// What would be lost by unloading others to make room, if that is below `limit`.
    pub(super) fn loss_for(&self, prospect: &Prospect, outlook: &Outlook, scale: Scale, limit: f64) -> Option<f64> {
        let mut curve = outlook.curve.clone();
        curve.add(&prospect.line, prospect.line.growth(prospect.weight * load_per_weight(&prospect.quote)));
        Some(
            self.clearance(
                &curve,
                self.shortfall(prospect, outlook),
                (prospect.claimant(), Some(&prospect.app.name)),
                scale,
                limit,
            )?
            .loss,
        )
    }

    pub(super) fn bid_for(
        &mut self,
        auction: AuctionId,
        prospect: &Prospect,
        loss: f64,
        outlook: &Outlook,
        scale: Scale,
    ) -> Bid {
        let buyer = Party { curve: &outlook.curve, line: prospect.line };
        Bid {
            id: BidId(self.context.rng.random()),
            auction,
            app: prospect.app.name.clone(),
            weight: prospect.weight,
            gain: buyer.gain(prospect.weight * load_per_weight(&prospect.quote), scale),
            outlay: prospect.start_cost + loss,
            utilisation: buyer.curve.utilisation(),
            capacity: Cores(buyer.curve.capacity),
            unit: Priority(scale.unit),
            premium: scale.premium,
            warm: prospect.memory.is_none(),
            new_zone: false,
            crowding: 0.0,
        }
    }

    pub(super) fn submit(&mut self, seller: MemberId, bid: Bid, prospect: &Prospect, loss: f64) {
        if self.bids.len() == MAX_BIDS {
            self.bids.remove(0);
        }
        self.bids.push(OpenBid {
            id: bid.id,
            seller,
            app: prospect.app.clone(),
            quote: prospect.quote,
            weight: prospect.weight,
            standing: prospect.standing,
            claimant: prospect.claimant(),
            memory: prospect.memory.unwrap_or_default(),
            loss: loss + 0.5 * (prospect.gain - loss).max(0.0),
            made: self.context.now,
        });
        self.context.send(seller, Message::Bid(Box::new(bid)));
    }
}

impl Claimant {
    pub fn of(standing: Standing, priority: Priority) -> Self {
        match standing {
            Standing::Minimum => Self::Minimum { priority: priority.0 },
            Standing::Cover(_) => Self::Modest,
            Standing::Ordinary | Standing::Retired => Self::Ordinary { priority: priority.0 },
        }
    }
}
