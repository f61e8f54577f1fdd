//! Offering the book, awarding lots and handing them over.

use std::collections::VecDeque;
use std::sync::Arc;

use bourse_protocol::{
    AppName, AuctionId, Award, Bid, Cores, MemberId, Message, Moment, Offer, Outcome, Reason, Receipt, Trade,
};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::Trader;
use super::claims::Posted;
use super::offerings::Offerings;
use super::position::{DUST, Position};
use crate::pacing::Backoff;
use crate::tuning::{
    AUDIENCE, BALANCE_FROM, BID_LIFE, BIDDING_TIME, COLD_DISCOUNT, MAX_BIDS, NEWS, OFFER_PAUSE, PEERS_ASKED,
    RECEIPT_LIFE, RESEND_PAUSE, TIDY_PAUSE, TRADES_KEPT, WIDE_OFFERS,
};
use crate::valuation::{Curve, Line, Party, Scale, balance_gain, is_uneven, is_worthwhile, load_per_weight};

#[derive(Default)]
pub struct Selling {
    auction: Option<Auction>,
    pause: Backoff,
    /// The utilisation at the last offer, and whether the node was short.
    offered_at: (f64, bool),
    /// Whether that shortage shows in the CPU or in a queue, so that buyers may start instances for it.
    is_felt: bool,
    /// Peers that were seen to have more room than this node.
    leads: Vec<MemberId>,
    sales: Vec<Sale>,
    pub trades: VecDeque<Trade>,
    pub offerings: Offerings,
}

struct Auction {
    id: AuctionId,
    opened: Moment,
    bids: Vec<(MemberId, Bid)>,
    /// Those who have bid, so that a repeated bid counts once.
    bidders: Vec<MemberId>,
}

/// Weight that has left the book, and is still routed here until the buyer serves it.
struct Sale {
    buyer: MemberId,
    app: AppName,
    award: Award,
    heard: Moment,
    resend: Backoff,
}

/// How much of a bid to accept.
struct Acceptance {
    weight: f64,
    rank: f64,
    relieves: bool,
}

impl Selling {
    pub fn hurry(&mut self, now: Moment) {
        self.pause.reset(now);
    }

    pub fn is_short(&self) -> bool {
        self.offered_at.1
    }

    pub fn is_for(&self, bid: &Bid) -> bool {
        self.auction.as_ref().is_some_and(|auction| auction.id == bid.auction)
    }
}

impl Trader {
    pub(super) fn handle_bid(&mut self, buyer: MemberId, bid: Bid) {
        let now = self.context.now;
        let Some(auction) = &mut self.selling.auction else { return };
        if now - auction.opened < BID_LIFE && !auction.bidders.contains(&buyer) && auction.bidders.len() < MAX_BIDS {
            auction.bidders.push(buyer);
            self.selling.offerings.count_bid();
            auction.bids.push((buyer, bid));
            self.context.wake_at(now.max(auction.opened + BIDDING_TIME));
        }
    }

    pub(super) fn handle_receipt(&mut self, buyer: MemberId, receipt: Receipt) {
        let sales = &mut self.selling.sales;
        let Some(at) = sales.iter().position(|sale| (sale.buyer, sale.award.bid) == (buyer, receipt.bid)) else {
            return;
        };
        if receipt.outcome == Outcome::Pending {
            sales[at].heard = self.context.now;
            return;
        }
        let sale = sales.remove(at);
        self.note_change(self.context.now);
        if receipt.outcome == Outcome::Refused {
            // A fresh claim wins back any leave to add an instance that the sale used up.
            self.claims.entry(sale.app.clone()).and_modify(Posted::renew);
        }
        if let Some(position) = self.positions.get_mut(&sale.app) {
            position.outgoing = (position.outgoing - sale.award.weight).max(0.0);
            if receipt.outcome == Outcome::Taken {
                let left = position.weight - sale.award.weight;
                position.weight = if left > DUST * position.quote.total_weight { left } else { 0.0 };
            }
        }
    }

    /// An offer shows how loaded its seller is. One with room to spare is worth an offer in return.
    pub(super) fn consider_counter_offer(&mut self, peer: MemberId, offer: &Offer, theirs: &Curve, ours: &Curve) {
        let in_common = || offer.lots.iter().any(|lot| self.position(&lot.app).is_some_and(|held| held.booked() > 0.0));
        if is_uneven(ours.utilisation(), theirs.utilisation()) && self.selling.leads.len() < PEERS_ASKED && in_common()
        {
            self.selling.leads.push(peer);
            self.selling.hurry(self.context.now + OFFER_PAUSE.0);
            self.context.wake_at(self.selling.pause.due().max(self.context.now));
        }
    }

    pub(super) fn sell(&mut self) {
        self.follow_up_sales();
        if let Some(auction) = &mut self.selling.auction
            && !auction.bids.is_empty()
        {
            if !self.context.reached(auction.opened + BIDDING_TIME) {
                return;
            }
            let bids = std::mem::take(&mut auction.bids);
            self.award(bids);
        }
        self.offer();
    }

    fn follow_up_sales(&mut self) {
        let (context, positions) = (&mut self.context, &mut self.positions);
        positions.values_mut().for_each(|position| position.outgoing = 0.0);
        self.selling.sales.retain_mut(|sale| {
            let Some(position) = positions.get_mut(&sale.app).filter(|position| !position.is_leaving()) else {
                return false;
            };
            if !context.roster.is_up(sale.buyer) || context.reached(sale.heard + RECEIPT_LIFE) {
                return false;
            }
            if context.reached(sale.resend.due()) {
                context.send(sale.buyer, Message::Award(sale.award.clone()));
                sale.resend.pause(context.now, RESEND_PAUSE);
                context.wake_at(sale.resend.due());
            }
            position.outgoing += sale.award.weight;
            true
        });
    }

    fn offer(&mut self) {
        let now = self.context.now;
        let utilisation = self.curve().utilisation();
        let capped = |position: &Position| position.line().load > position.line().ceiling;
        let short = utilisation > 1.0 + NEWS / 4.0 || self.held().any(capped);
        let is_felt = short
            && (self.is_full || self.held().any(|position| position.supply.starved || !position.backlog.is_none()));
        let was_felt = std::mem::replace(&mut self.selling.is_felt, is_felt);
        let (then, was_short) = self.selling.offered_at;
        if (utilisation - then).abs() > NEWS.max(0.1 * (1.0 - utilisation))
            || short && !was_short
            || is_felt && !was_felt
        {
            let last = self.selling.auction.as_ref().map_or(Moment::default(), |auction| auction.opened);
            self.selling.hurry(last + OFFER_PAUSE.0);
        }
        // A node that has just become quiet says so once, since that invites offers from its busier peers.
        if !short && utilisation.max(then) <= BALANCE_FROM || !self.context.reached(self.selling.pause.due()) {
            return;
        }
        self.selling.offered_at = (utilisation, short);
        self.selling.pause.pause(now, if short { OFFER_PAUSE } else { TIDY_PAUSE });
        self.context.wake_at(self.selling.pause.due());

        let id = AuctionId(self.context.rng.random());
        let lots = self.held().map(|position| position.lot(self.is_full)).collect();
        let offer = Arc::new(Offer { auction: id, capacity: Cores(self.capacity()), lots });
        let audience = self.audience(short);
        self.selling.offerings.offered(self.context.wall(), short, audience.len());
        for peer in audience {
            self.context.send(peer, Message::Offer(offer.clone()));
        }
        self.selling.auction = Some(Auction { id, opened: now, bids: Vec::new(), bidders: Vec::new() });
    }

    /// Some holders of the same applications and, if starts are called for, some nodes at random.
    fn audience(&mut self, short: bool) -> Vec<MemberId> {
        let mut peers: Vec<_> = self.held().flat_map(|position| position.brief.peers.iter().copied()).collect();
        peers.sort();
        peers.dedup();
        let mut audience: Vec<_> = peers.sample(&mut self.context.rng, PEERS_ASKED).copied().collect();
        audience.append(&mut self.selling.leads);
        if short {
            // The search widens for a few offers, since only the odd node may have room, and then narrows for good.
            let fruitless = self.selling.pause.taken().saturating_sub(1);
            let widening = if fruitless <= WIDE_OFFERS { fruitless.min(2) } else { 0 };
            audience.extend(self.context.sample_nodes(AUDIENCE << widening));
        }
        audience.sort();
        audience.dedup();
        audience.retain(|peer| *peer != self.config.id && self.context.roster.is_up(*peer));
        audience
    }

    /// Accepts the best bid, then the best of the rest given that, until none gains.
    fn award(&mut self, mut bids: Vec<(MemberId, Bid)>) {
        loop {
            let curve = self.curve();
            let judged = bids.iter().enumerate().filter_map(|(at, (_, bid))| Some((at, self.judge(bid, &curve)?)));
            let Some((at, acceptance)) = judged.max_by(|(_, a), (_, b)| a.rank.total_cmp(&b.rank)) else { return };
            let (buyer, bid) = bids.swap_remove(at);
            self.hand_over(buyer, bid, &acceptance);
        }
    }

    fn judge(&self, bid: &Bid, curve: &Curve) -> Option<Acceptance> {
        let lot = self.position(&bid.app)?.lot(self.is_full);
        let seller = Party { curve, line: Line::of(&lot) };
        let per_weight = load_per_weight(&lot.quote);
        let most = bid.weight.min(lot.for_sale) * per_weight;
        let scale = Scale { unit: bid.unit.0, premium: bid.premium };
        let capacity = bid.capacity.0;
        let even = (curve.utilisation() - bid.utilisation) * curve.capacity * capacity / (curve.capacity + capacity);
        let beyond_ceiling = seller.line.load - seller.line.usable();
        let relieving = [0.0, even, curve.load - curve.capacity, -curve.room_at(seller.line.priority)];

        let sizes = relieving.into_iter().map(|load| load + beyond_ceiling).chain([most]);
        let accept = |load: f64| {
            let value = seller.gain(-load, scale) + bid.gain * load / (bid.weight * per_weight);
            let balance = balance_gain(curve.capacity, curve.utilisation(), seller.line.growth(-load))
                + balance_gain(capacity, bid.utilisation, load);
            let total = value + scale.unit * balance - bid.outlay;
            let allowed = bid.warm || lot.may_add && value > 0.0;
            (allowed && is_worthwhile(value, total, curve, bid.utilisation, scale.unit)).then(|| Acceptance {
                weight: (load / per_weight).min(bid.weight).min(lot.for_sale),
                rank: if bid.warm { total } else { total * COLD_DISCOUNT },
                relieves: curve.load > curve.capacity || beyond_ceiling > 0.0,
            })
        };
        sizes.filter(|load| *load > 0.0 && *load <= most).filter_map(accept).max_by(|a, b| a.rank.total_cmp(&b.rank))
    }

    fn hand_over(&mut self, buyer: MemberId, bid: Bid, &Acceptance { weight, relieves, .. }: &Acceptance) {
        let (now, seller) = (self.context.now, self.config.id);
        let Some(position) = self.positions.get_mut(&bid.app) else { return };
        position.outgoing += weight;
        // Under a maximum each new instance needs the steward's leave.
        position.brief.may_add &= bid.warm || position.app.spec.max_instances.is_none();

        let reason = if relieves { Reason::Overflow { seller } } else { Reason::Balance { seller } };
        self.selling.offerings.count_award();
        let trades = &mut self.selling.trades;
        let number = trades.back().map_or(1, |last| last.number + 1);
        if trades.len() == TRADES_KEPT {
            trades.pop_front();
        }
        let (at, share) = (self.context.wall(), weight / position.quote.total_weight);
        trades.push_back(Trade { number, at, app: bid.app.clone(), buyer, share, reason: reason.clone() });

        let award = Award { bid: bid.id, weight, reason };
        self.context.send(buyer, Message::Award(award.clone()));
        let mut resend = Backoff::default();
        resend.pause(now, RESEND_PAUSE);
        self.context.wake_at(resend.due());
        self.selling.sales.push(Sale { buyer, app: bid.app, award, heard: now, resend });
        self.selling.hurry(now + OFFER_PAUSE.0);
    }
}
