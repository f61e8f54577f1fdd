//! Finding a node for an application that needs one.

use std::sync::Arc;

use bourse_protocol::{
    AuctionId, Award, Bid, BidId, Bidders, MemberId, Message, Moment, Outcome, Reason, Receipt, Stake, Standing, Tender,
};
use rand::RngExt;

use super::ward::{Needs, Ward};
use crate::context::Context;
use crate::pacing::Backoff;
use crate::tuning::{AUDIENCE, BID_LIFE, BIDDING_TIME, MAX_BIDS, TENDER_PAUSE, TIDY_PAUSE, WIDEST_AUDIENCE};

#[derive(Default)]
pub struct Tendering {
    open: Option<Open>,
    /// A winner whose claim has yet to arrive.
    winner: Option<Winner>,
    retry: Backoff,
    /// The standing of the last tender, since a new kind of need does not wait out the pause of the old.
    last: Option<(Bidders, bool)>,
}

struct Open {
    tender: Arc<Tender>,
    closes: Moment,
    bids: Vec<(MemberId, Bid)>,
}

struct Winner {
    node: MemberId,
    bid: BidId,
    weight: f64,
    until: Moment,
}

/// What a tender should ask for.
struct Want {
    bidders: Bidders,
    weight: f64,
    standing: Standing,
    urgent: bool,
}

impl Tendering {
    pub fn hurry(&mut self, now: Moment) {
        self.retry.reset(now);
    }

    pub fn awaited(&self) -> u32 {
        u32::from(self.winner.is_some())
    }

    pub fn heard_from(&mut self, node: MemberId, stake: Option<&Stake>) {
        let arrived = |winner: &mut Winner| stake.is_some_and(|stake| stake.weight > 0.0 || winner.weight == 0.0);
        if self.winner.take_if(|winner| winner.node == node && arrived(winner)).is_some() {
            self.retry = Backoff::default();
        }
    }
}

impl Ward {
    pub fn handle_bid(&mut self, context: &mut Context, from: MemberId, bid: Bid) {
        if let Some(open) = &mut self.tendering.open
            && open.tender.auction == bid.auction
            && open.bids.len() < MAX_BIDS
        {
            open.bids.push((from, bid));
            self.due = self.due.min(open.closes);
            context.wake_at(open.closes.max(context.now));
        }
    }

    pub fn handle_receipt(&mut self, from: MemberId, receipt: Receipt) {
        let refused = |winner: &mut Winner| (winner.node, winner.bid) == (from, receipt.bid);
        if receipt.outcome == Outcome::Refused && self.tendering.winner.take_if(refused).is_some() {
            self.due = Moment::default();
        }
    }

    pub fn tender(&mut self, context: &mut Context, needs: &Needs) {
        self.tendering.winner.take_if(|winner| !context.roster.is_up(winner.node) || context.reached(winner.until));
        let Some(want) = self.want(context, needs).filter(|_| self.tendering.winner.is_none()) else {
            self.tendering.open = None;
            return;
        };
        let kind = Some((want.bidders, want.urgent));
        if std::mem::replace(&mut self.tendering.last, kind) != kind {
            self.tendering.open = None;
            self.tendering.hurry(context.now);
        }
        if let Some(open) = self.tendering.open.take_if(|open| !open.bids.is_empty() && context.reached(open.closes)) {
            self.award(context, open);
        } else if context.reached(self.tendering.retry.due()) {
            self.call(context, needs, &want);
        }
    }

    fn want(&self, context: &Context, needs: &Needs) -> Option<Want> {
        let fit = || self.holders().filter(|(_, stake)| !stake.unfit);
        let count = fit().count() as u32;
        let weight: f64 = self.holders().map(|(_, stake)| stake.weight).sum();
        let even_weight = if weight > 0.0 { weight / self.holders().count() as f64 } else { 1.0 };
        let running: u32 = fit().map(|(_, stake)| stake.instances).sum();
        let has_room = (self.holders().count() < context.roster.nodes().len())
            && needs.app.spec.max_instances.is_none_or(|most| running < most);
        let want = |bidders, standing, urgent| Some(Want { bidders, weight: even_weight, standing, urgent });

        if needs.dormant || needs.app.spec.singleton {
            None
        } else if count > 0 && weight == 0.0 {
            want(Bidders::Holders, Standing::Ordinary, true)
        } else if !has_room {
            None
        } else if count < needs.minimum.instances {
            want(Bidders::Newcomers, Standing::Minimum, true)
        } else if count == 0 && self.demand.0 > 0.0 || self.rollout.wants_room {
            want(Bidders::Newcomers, Standing::Ordinary, true)
        } else if needs.app.trial.is_some() {
            None
        } else if !context.catalogue.is_frozen(&needs.app)
            && (1..needs.minimum.instances as usize).contains(&self.zones().len())
        {
            want(Bidders::NewZone, Standing::Minimum, false)
        } else {
            None
        }
    }

    fn zones(&self) -> Vec<String> {
        let mut zones: Vec<_> =
            self.holders().filter(|(_, stake)| !stake.unfit).filter_map(|(_, stake)| stake.zone.clone()).collect();
        zones.sort();
        zones.dedup();
        zones
    }

    fn call(&mut self, context: &mut Context, needs: &Needs, want: &Want) {
        let audience = match want.bidders {
            Bidders::Holders => self.holders().map(|(node, _)| node).take(WIDEST_AUDIENCE).collect(),
            _ if want.standing == Standing::Minimum || !needs.app.spec.requires.is_empty() => {
                context.sample_nodes((AUDIENCE << self.tendering.retry.taken().min(8)).min(WIDEST_AUDIENCE))
            }
            _ => context.sample_nodes(AUDIENCE),
        };
        let held: f64 = self.holders().map(|(_, stake)| stake.weight).sum();
        let tender = Arc::new(Tender {
            auction: AuctionId(context.rng.random()),
            app: needs.app.name.clone(),
            quote: self.quote(needs, (held + want.weight).max(f64::MIN_POSITIVE)),
            weight: want.weight,
            standing: want.standing,
            bidders: want.bidders,
            zones: self.zones(),
        });
        for node in audience {
            context.send(node, Message::Tender(tender.clone()));
        }
        self.tendering.open = Some(Open { tender, closes: context.now + BIDDING_TIME, bids: Vec::new() });
        self.tendering.retry.pause(context.now, if want.urgent { TENDER_PAUSE } else { TIDY_PAUSE });
        context.wake_at(self.tendering.retry.due());
    }

    fn award(&mut self, context: &mut Context, Open { tender, bids, .. }: Open) {
        let best = bids.into_iter().max_by(|(_, a), (_, b)| {
            a.new_zone.cmp(&b.new_zone).then((a.gain - a.outlay).total_cmp(&(b.gain - b.outlay)))
        });
        let Some((node, bid)) = best else { return };
        let reason = if tender.weight > 0.0 { Reason::Minimum } else { Reason::Spare };
        context.send(node, Message::Award(Award { bid: bid.id, weight: tender.weight, reason }));
        let until = context.now + BID_LIFE;
        self.tendering.winner = Some(Winner { node, bid: bid.id, weight: tender.weight, until });
        context.wake_at(until);
    }
}
