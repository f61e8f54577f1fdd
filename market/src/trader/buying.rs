//! Taking delivery of an awarded lot.

use bourse_protocol::{AppName, Award, BidId, MemberId, Message, Moment, Outcome, Reason, Receipt, Standing};

use super::Trader;
use super::bidding::OpenBid;
use super::position::Position;
use crate::tuning::RECEIPT_LIFE;
use crate::valuation::Line;

pub struct Purchase {
    seller: MemberId,
    bid: BidId,
    app: AppName,
    weight: f64,
    outcome: Outcome,
    /// When the seller last asked, or the outcome last changed.
    touched: Moment,
}

impl Trader {
    pub(super) fn handle_award(&mut self, seller: MemberId, award: Award) {
        let now = self.context.now;
        let Award { bid, weight, reason } = award;
        let outcome = if let Some(known) = self.purchases.iter_mut().find(|p| (p.seller, p.bid) == (seller, bid)) {
            known.touched = now;
            known.outcome
        } else if let Some(at) = self.bids.iter().position(|open| (open.seller, open.id) == (seller, bid)) {
            let open = self.bids.remove(at);
            if (0.0..=open.weight).contains(&weight) && self.take_on(&open, weight, reason).is_some() {
                self.note_change(now);
                let app = open.app.name.clone();
                self.purchases.push(Purchase { seller, bid, app, weight, outcome: Outcome::Pending, touched: now });
                return;
            }
            Outcome::Refused
        } else {
            Outcome::Refused
        };
        self.context.send(seller, Message::Receipt(Receipt { bid, outcome }));
    }

    /// Books the weight, unless things have changed so much since the bid that there is no longer room.
    fn take_on(&mut self, bid: &OpenBid, weight: f64, reason: Reason) -> Option<()> {
        let app = self.context.catalogue.apps.get(&bid.app.name)?.clone();
        if self.position(&app.name).is_none() {
            let footprint = self.footprint_with_services(&app).filter(|_| bid.memory.0 > 0)?;
            let needed = (self.booked_memory() + footprint).saturating_sub(self.config.capacity.memory);
            let (mut curve, line) = (self.curve(), Line::new(&bid.quote, weight, None));
            curve.add(&line, line.load);
            let limit = if bid.standing == Standing::Minimum { f64::INFINITY } else { bid.loss };
            let clearance = self.clearance(&curve, needed, (bid.claimant, Some(&app.name)), curve.scale, limit)?;
            self.unload(&clearance);

            let mut position = Position::new(app.clone(), bid.quote, reason);
            position.brief.standing = bid.standing;
            self.spare_the_trial(&mut position);
            position.instances = self.positions.remove(&app.name).map_or_else(Vec::new, |old| old.instances);
            self.positions.insert(app.name.clone(), position);
        }
        self.positions.get_mut(&app.name)?.incoming += weight;
        Some(())
    }

    /// Moves bought weight into service once there is a healthy instance for it, and tells the seller.
    pub(super) fn settle_purchases(&mut self) {
        let now = self.context.now;
        self.positions.values_mut().for_each(|position| position.incoming = 0.0);
        for purchase in self.purchases.iter_mut().filter(|purchase| purchase.outcome == Outcome::Pending) {
            purchase.outcome = match self.positions.get_mut(&purchase.app).filter(|position| !position.is_leaving()) {
                None => Outcome::Refused,
                Some(position) if position.is_serving() => {
                    position.weight += purchase.weight;
                    Outcome::Taken
                }
                Some(position) => {
                    position.incoming += purchase.weight;
                    continue;
                }
            };
            purchase.touched = now;
            let receipt = Receipt { bid: purchase.bid, outcome: purchase.outcome };
            self.context.send(purchase.seller, Message::Receipt(receipt));
        }
        self.purchases.retain(|purchase| purchase.outcome == Outcome::Pending || now - purchase.touched < RECEIPT_LIFE);
    }
}
