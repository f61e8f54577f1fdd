//! Answering a steward's tender.

use bourse_protocol::{Bidders, Cover, MemberId, Standing, Tender, ZONE_LABEL};

use super::Trader;
use super::bidding::{Outlook, Prospect};
use crate::tuning::{FULLEST_FOR_SPARES, OUTBID, SPARE_OUTBID};
use crate::valuation::{Party, Scale, balance_gain, cover_price, cover_value, fraction, load_per_weight, promise};

/// Bids are compared across nodes, so their small costs are all counted in this part of the application's priority.
const TIE_BREAK: f64 = 0.01;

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
        if !invited {
            return;
        }
        let outlook = self.outlook();
        let Tender { quote, weight, standing, .. } = *tender;
        let mut prospect = Prospect { app: &app, quote, weight, standing, line, memory, start_cost: 0.0, gain: 0.0 };
        let scale = outlook.curve.scale.with(Scale::of(line.priority));
        let terms = match standing {
            Standing::Cover(cover) => self.terms_for_cover(cover, &mut prospect, &outlook, scale),
            _ => self.terms_for_load(&mut prospect, &outlook, scale),
        };
        let Some((score, loss)) = terms else { return };
        let mut bid = self.bid_for(tender.auction, &prospect, loss, &outlook, scale);
        (bid.gain, bid.new_zone) = (score, new_zone);
        self.submit(steward, bid, &prospect, loss);
    }

    /// The gain to bid for an application that needs a place, and what would be lost to make one.
    fn terms_for_load(&mut self, prospect: &mut Prospect, outlook: &Outlook, scale: Scale) -> Option<(f64, f64)> {
        let (curve, priority) = (&outlook.curve, prospect.line.priority);
        let load = prospect.weight * load_per_weight(&prospect.quote);
        let served = Party { curve, line: prospect.line }.gain(load, scale);
        // Even a full node gains a little by an application that has no other, since it can then sell the load on.
        prospect.gain = served.max(TIE_BREAK * load * priority) + promise(&prospect.quote, curve.capacity);
        let limit = if prospect.standing == Standing::Minimum { f64::INFINITY } else { prospect.gain / OUTBID };
        let Some(loss) = self.loss_for(prospect, outlook, scale, limit) else {
            self.note_refusal(prospect.app, prospect.gain, prospect.worth());
            return None;
        };
        let fit = balance_gain(curve.capacity, curve.utilisation(), load.max(0.1))
            - prospect.memory.map_or(0.0, |memory| {
                self.memory_cost(memory, outlook) + self.fetch_cost(prospect.app) * curve.capacity
            });
        Some((served + TIE_BREAK * priority * fit, loss))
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

        let part = |memory| fraction(memory, self.config.capacity.memory);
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
