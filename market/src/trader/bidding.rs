//! Answering offers and tenders.

use std::sync::Arc;

use bourse_protocol::{
    App, AppName, AuctionId, Bid, BidId, Bidders, Cores, Lot, MemberId, Message, Mib, Moment, Offer, Priority, Quote,
    Standing, Tender, ZONE_LABEL,
};
use rand::RngExt;

use super::Trader;
use super::book::Claimant;
use crate::tuning::{BID_HOLD, BID_LIFE, COLD_DISCOUNT, FETCH_COST, MAX_BIDS, MEMORY_COST, START_COST};
use crate::valuation::{Curve, Line, Party, Scale, balance_gain, best_size, fraction, is_worthwhile, load_per_weight};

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
    /// The memory that it needs, and the most that may be lost to free it.
    pub memory: Mib,
    pub loss: f64,
    pub made: Moment,
}

/// The node as it would be if its latest bids all won.
struct Outlook {
    curve: Curve,
    memory: Mib,
}

/// A lot that could be bid for.
struct Prospect<'a> {
    app: &'a Arc<App>,
    quote: Quote,
    weight: f64,
    standing: Standing,
    /// The node's line for the application, without the lot.
    line: Line,
    /// None if the application already runs here.
    memory: Option<Mib>,
    /// The part of the outlay that is not lost by unloading.
    start_cost: f64,
    /// What the trade would gain if memory were free.
    gain: f64,
}

impl Trader {
    pub(super) fn handle_offer(&mut self, seller: MemberId, offer: &Offer) {
        if seller == self.config.id || !(offer.capacity.0 > 0.0 && offer.capacity.0.is_finite()) {
            return;
        }
        let outlook = self.outlook();
        let theirs = Curve::new(offer.capacity.0, offer.lots.iter().map(Line::of));
        let scale = theirs.scale.with(outlook.curve.scale);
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
            None => self.consider_counter_offer(seller, offer, &theirs),
        }
    }

    pub(super) fn handle_tender(&mut self, steward: MemberId, tender: &Tender) {
        let Some(app) = self.context.catalogue.apps.get(&tender.app).cloned() else { return };
        let new_zone = self.config.labels.get(ZONE_LABEL).is_some_and(|zone| !tender.zones.contains(zone));
        let Some((line, memory)) = self.terms_for(&app, &tender.quote) else { return };
        let invited = match tender.bidders {
            Bidders::Holders => memory.is_none(),
            Bidders::Newcomers => memory.is_some(),
            Bidders::NewZone => memory.is_some() && new_zone,
            Bidders::Unknown => false,
        };
        if !invited {
            return;
        }
        let outlook = self.outlook();
        let scale = outlook.curve.scale.with(Scale::of(line.priority));
        let load = tender.weight * load_per_weight(&tender.quote);
        let cover = if let Standing::Cover { value } = tender.standing { value } else { 0.0 };
        let prospect = Prospect {
            app: &app,
            quote: tender.quote,
            weight: tender.weight,
            standing: tender.standing,
            line,
            memory,
            start_cost: memory.map_or(0.0, |memory| {
                self.memory_cost(memory, &outlook) + self.fetch_cost(&app) * outlook.curve.capacity
            }),
            // Even a full node gains by taking an application that has none, since it can then sell the load on.
            gain: cover + Party { curve: &outlook.curve, line }.gain(load, scale).max(0.01 * load * line.priority),
        };
        let limit = if tender.standing == Standing::Minimum { f64::INFINITY } else { prospect.gain };
        let Some(loss) = self.loss_for(&prospect, &outlook, scale, limit) else { return };
        let mut bid = self.bid_for(tender.auction, &prospect, loss, &outlook, scale);
        // Bids are compared across nodes, so their small costs are all counted in the application's own priority.
        bid.gain += 0.01 * line.priority * balance_gain(outlook.curve.capacity, bid.utilisation, load.max(0.1));
        bid.outlay = loss + 0.01 * line.priority * prospect.start_cost;
        bid.new_zone = new_zone;
        self.submit(steward, bid, &prospect, loss);
    }

    fn outlook(&mut self) -> Outlook {
        let now = self.context.now;
        self.bids.retain(|bid| now - bid.made < BID_LIFE);
        let mut outlook = Outlook { curve: self.curve(), memory: self.booked_memory() };
        for bid in self.bids.iter().filter(|bid| now - bid.made < BID_HOLD) {
            let line = Line::new(&bid.quote, bid.weight, None);
            outlook.curve.add(&line, line.load);
            outlook.memory += bid.memory;
        }
        outlook
    }

    /// The node's line for an application and the memory that it would need to start it, if it can take any on.
    fn terms_for(&self, app: &App, quote: &Quote) -> Option<(Line, Option<Mib>)> {
        if app.spec.singleton || self.is_vacating() || self.stuck_runtimes.contains(&app.spec.program.runtime()) {
            return None;
        }
        let footprint = self.footprint_with_services(app)?;
        match self.position(&app.name) {
            Some(position) => Some((Line { priority: quote.priority.0, ..position.line() }, None)),
            None if self.is_backing_off(&app.name) => None,
            None => Some((Line::new(quote, 0.0, quote.saturation.map(|cores| cores.0)), Some(footprint))),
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
            line,
            memory,
            start_cost,
            gain,
        })
    }

    fn fetch_cost(&self, app: &App) -> f64 {
        if app.spec.contents().is_subset(&self.stock) { 0.0 } else { FETCH_COST }
    }

    /// The cost of filling `extra` more of the node's memory, in units of the lowest priority.
    fn memory_cost(&self, extra: Mib, outlook: &Outlook) -> f64 {
        let filled = |memory| fraction(memory, self.config.capacity.memory).powi(2);
        MEMORY_COST * outlook.curve.capacity * (filled(outlook.memory + extra) - filled(outlook.memory))
    }

    fn shortfall(&self, prospect: &Prospect, outlook: &Outlook) -> Mib {
        prospect.memory.map_or(Mib(0), |memory| (outlook.memory + memory).saturating_sub(self.config.capacity.memory))
    }

    /// What would be lost by unloading others to make room, if that is below `limit`.
    fn loss_for(&self, prospect: &Prospect, outlook: &Outlook, scale: Scale, limit: f64) -> Option<f64> {
        let mut curve = outlook.curve.clone();
        curve.add(&prospect.line, prospect.line.growth(prospect.weight * load_per_weight(&prospect.quote)));
        let claimant = Claimant::of(prospect.standing, prospect.quote.priority);
        Some(
            self.clearance(
                &curve,
                self.shortfall(prospect, outlook),
                (claimant, Some(&prospect.app.name)),
                scale,
                limit,
            )?
            .loss,
        )
    }

    fn bid_for(&mut self, auction: AuctionId, prospect: &Prospect, loss: f64, outlook: &Outlook, scale: Scale) -> Bid {
        let buyer = Party { curve: &outlook.curve, line: prospect.line };
        Bid {
            id: BidId(self.context.rng.random()),
            auction,
            app: prospect.app.name.clone(),
            weight: prospect.weight,
            gain: buyer.gain(prospect.weight * load_per_weight(&prospect.quote), scale),
            outlay: prospect.start_cost + loss,
            utilisation: outlook.curve.utilisation(),
            capacity: Cores(outlook.curve.capacity),
            unit: Priority(scale.unit),
            premium: scale.premium,
            warm: prospect.memory.is_none(),
            new_zone: false,
        }
    }

    fn submit(&mut self, seller: MemberId, bid: Bid, prospect: &Prospect, loss: f64) {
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
            Standing::Cover { .. } => Self::Modest,
            Standing::Ordinary | Standing::Retired => Self::Ordinary,
        }
    }
}
