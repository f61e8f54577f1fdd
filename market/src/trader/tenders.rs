//! Answering a steward's tender.

use bourse_protocol::{Bidders, Cover, MemberId, Mib, Standing, Tender, ZONE_LABEL};

use super::Trader;
use super::bidding::{Outlook, Prospect};
use crate::tuning::{COVER_VALUE, FULLEST_FOR_SPARES, OUTBID, SPARE_OUTBID};
use crate::valuation::{
    Party, Scale, balance_gain, cover_price, cover_value, fraction, load_per_weight, promise, request_load,
};

/// Bids are compared across nodes, so their small costs are all counted in this part of the application's priority.
const TIE_BREAK: f64 = 0.01;
/// What a full node costs an application that has no load to be placed by.
const SPREAD_COST: f64 = 0.03;
/// A node helps with a queue only if it has this part of its CPU to give.
const LEAST_ROOM: f64 = 0.1;
/// A node that is busier than this would make the requests wait too.
const HOT: f64 = 0.8;
/// The part of an application's load that one more instance is taken to save, when its requests wait.
const QUEUE_VALUE: f64 = 0.3;

fn is_idle(prospect: &Prospect) -> bool {
    prospect.standing == Standing::Minimum && load_per_weight(&prospect.quote) == 0.0
}

impl Trader {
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
        // A node that a dispatcher cannot reach is better only than none.
        let is_last_resort = self.is_cut_off();
        if !invited || is_last_resort && tender.weight < tender.quote.total_weight {
            return;
        }
        let outlook = self.outlook();
        let Tender { quote, weight, standing, pressing, .. } = *tender;
        let mut prospect =
            Prospect { app: &app, quote, weight, standing, pressing, line, memory, start_cost: 0.0, gain: 0.0 };
        let scale = outlook.curve.scale.with(Scale::of(line.priority));
        let terms = match standing {
            Standing::Cover(cover) => self.terms_for_cover(cover, &mut prospect, &outlook, scale),
            _ if pressing => self.terms_for_queue(&mut prospect, &outlook, scale),
            _ => self.terms_for_load(&mut prospect, &outlook, scale, tender.most_loss),
        };
        let Some((score, loss)) = terms else { return };
        let mut bid = self.bid_for(tender.auction, &prospect, loss, &outlook, scale);
        (bid.gain, bid.new_zone) = (score, new_zone);
        if is_idle(&prospect) {
            bid.crowding = TIE_BREAK * line.priority * SPREAD_COST * self.part_of_memory(memory.unwrap_or_default());
        }
        if is_last_resort {
            (bid.gain, bid.new_zone) = (score - line.priority * outlook.curve.capacity, false);
        }
        self.submit(steward, bid, &prospect, loss);
    }

    /// The gain to bid for an application that needs a place, and what would be lost to make one.
    fn terms_for_load(
        &mut self,
        prospect: &mut Prospect,
        outlook: &Outlook,
        scale: Scale,
        most_loss: Option<f64>,
    ) -> Option<(f64, f64)> {
        let (curve, priority) = (&outlook.curve, prospect.line.priority);
        let load = prospect.weight * load_per_weight(&prospect.quote);
        let served = Party { curve, line: prospect.line }.gain(load, scale);
        // Even a full node gains a little by an application that has no other, since it can then sell the load on.
        prospect.gain = served.max(TIE_BREAK * load * priority) + promise(&prospect.quote, curve.capacity);
        let limit = if prospect.standing == Standing::Minimum { f64::INFINITY } else { prospect.gain / OUTBID };
        let Some(loss) = self.loss_for(prospect, outlook, scale, most_loss.unwrap_or(limit)) else {
            if most_loss.is_none() {
                self.note_refusal(prospect.app, prospect.gain, prospect.worth());
            }
            return None;
        };
        if is_idle(prospect) {
            return Some((-TIE_BREAK * priority * SPREAD_COST * self.crowdedness(prospect), loss));
        }
        let fit = balance_gain(curve.capacity, curve.utilisation(), load.max(0.1))
            - prospect.memory.map_or(0.0, |memory| {
                self.memory_cost(memory, outlook) + self.fetch_cost(prospect.app) * curve.capacity
            });
        Some((served + TIE_BREAK * priority * fit, loss))
    }

    /// How full the node would be with an idle application. Its other bids are left out, as most will lose.
    fn crowdedness(&self, prospect: &Prospect) -> f64 {
        let spares =
            self.held().filter(|position| position.brief.standing != Standing::Minimum && position.booked() == 0.0);
        let firm = self.booked_memory().saturating_sub(spares.map(|position| position.memory(&self.config)).sum());
        let own = self.part_of_memory(prospect.memory.unwrap_or_default());
        let fetch = if self.fetch_cost(prospect.app) > 0.0 { own / 2.0 } else { 0.0 };
        self.curve().utilisation() + self.part_of_memory(firm) + own + fetch
    }

    fn part_of_memory(&self, memory: Mib) -> f64 {
        fraction(memory, self.config.capacity.memory)
    }

    /// The same for another instance of an application whose requests wait. It is of use only beside free CPU.
    fn terms_for_queue(&mut self, prospect: &mut Prospect, outlook: &Outlook, scale: Scale) -> Option<(f64, f64)> {
        let (curve, priority) = (&outlook.curve, prospect.line.priority);
        let room = curve.room_at(priority);
        // A hot node displaces nothing for want of CPU: what it displaced would have a backlog, and take the place back.
        let is_hot = curve.utilisation() > HOT && prospect.quote.saturation.is_none();
        let filled = self.part_of_memory(outlook.memory + prospect.memory.unwrap_or_default());
        if room < LEAST_ROOM * curve.capacity || is_hot && filled > FULLEST_FOR_SPARES {
            return None;
        }
        // However little CPU its requests take, it comes before a spare that nothing waits for.
        let load = request_load(&prospect.quote).max(curve.capacity * COVER_VALUE);
        prospect.gain = priority * QUEUE_VALUE * load.min(room);
        let Some(loss) = self.loss_for(prospect, outlook, scale, prospect.gain / OUTBID) else {
            self.note_refusal(prospect.app, prospect.gain, prospect.worth());
            self.make_room_by_moving(prospect.memory.unwrap_or_default(), prospect.gain);
            return None;
        };
        let fetch = self.fetch_cost(prospect.app) * curve.capacity;
        Some((prospect.gain + TIE_BREAK * priority * (room - fetch), loss))
    }

    /// The same for a spare, which takes only free memory or that of far poorer spares.
    fn terms_for_cover(
        &self,
        cover: Cover,
        prospect: &mut Prospect,
        outlook: &Outlook,
        scale: Scale,
    ) -> Option<(f64, f64)> {
        let (curve, priority, memory) = (&outlook.curve, prospect.line.priority, prospect.memory?);
        let worth = cover_value(cover, priority, curve.capacity, scale.unit);
        // Cover is only as good as the CPU that the node could then give. Even a full one can make a little room.
        let room = curve.room_at(priority).max(0.0) + 0.1 * curve.capacity;
        prospect.gain = worth * room / (room + 0.3 * cover.peak.0);
        let score = |cost: f64| TIE_BREAK * priority * (prospect.gain - cost) / worth;

        let part = |memory| self.part_of_memory(memory);
        let price_at = |filled| cover_price(part(memory), filled, curve.capacity, scale.unit);
        let (price, highest) = (price_at(part(outlook.memory + memory)), price_at(FULLEST_FOR_SPARES));
        if price < prospect.gain {
            return Some((score(price), 0.0));
        }
        if prospect.gain < 1.5 * highest {
            return None;
        }
        let loss = self.loss_for(prospect, outlook, scale, prospect.gain / SPARE_OUTBID)?;
        Some((score(highest + loss), loss))
    }
}
