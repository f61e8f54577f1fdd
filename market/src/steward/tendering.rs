//! Finding a node for an application that needs one.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::Arc;

use bourse_protocol::{
    AuctionId, Award, Backlog, Bid, BidId, Bidders, Cover, MemberId, Message, Moment, Outcome, Reason, Receipt, Stake,
    Standing, Tender,
};
use rand::RngExt;

use super::ward::{Needs, Ward};
use crate::context::Context;
use crate::pacing::{Backoff, differs};
use crate::tuning::{
    AUDIENCE, BID_LIFE, BIDDING_TIME, DISPLACEMENT_WAIT, MAX_BIDS, MINIMUM_WORTH, SPARE_PAUSE, SPARE_TRIES,
    TENDER_PAUSE, WIDE_OFFERS, WIDEST_AUDIENCE,
};

#[derive(Default)]
pub struct Tendering {
    open: Option<Open>,
    /// A winner whose claim has yet to arrive.
    winner: Option<Winner>,
    retry: Backoff,
    /// The demand at the last tender. Much more than that may win where it lost.
    stakes: f64,
    /// The last tender's bidders and urgency, and the holders then, since
    /// a new kind of need does not wait out the pause of the old.
    last: Option<(Bidders, bool, usize)>,
}

/// The nodes that have lately won a steward's tenders. Their other bids were made without knowing that.
#[derive(Default)]
pub struct Awards(VecDeque<(Moment, MemberId)>);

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
    pressing: bool,
    most_loss: Option<f64>,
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

impl Open {
    /// Displacing the wrong minimum would make it displace another in turn, so slower bidders are given time.
    fn awaits_a_gentler_bid(&self, context: &mut Context) -> bool {
        let displaces_a_minimum =
            |(_, bid): &(MemberId, Bid)| bid.outlay >= MINIMUM_WORTH * bid.capacity.0 * bid.premium;
        (1..context.roster.nodes().len()).contains(&self.bids.len())
            && self.bids.iter().all(displaces_a_minimum)
            && !context.reached(self.closes + DISPLACEMENT_WAIT)
    }
}

impl Ward {
    pub fn handle_bid(&mut self, from: MemberId, bid: Bid) {
        if let Some(open) = &mut self.tendering.open
            && open.tender.auction == bid.auction
            && open.bids.len() < MAX_BIDS
        {
            open.bids.push((from, bid));
            self.due = self.due.min(open.closes);
        }
    }

    /// Says whether the receipt was a refusal of this application's award.
    pub fn handle_receipt(&mut self, now: Moment, from: MemberId, receipt: Receipt) -> bool {
        let refused = receipt.outcome == Outcome::Refused
            && self.tendering.winner.take_if(|winner| (winner.node, winner.bid) == (from, receipt.bid)).is_some();
        if refused {
            self.due = now;
        }
        refused
    }

    pub fn tender(&mut self, context: &mut Context, needs: &Needs, awards: &mut Awards) {
        self.tendering.winner.take_if(|winner| !context.roster.is_up(winner.node) || context.reached(winner.until));
        let Some(want) = self.want(context, needs).filter(|_| self.tendering.winner.is_none()) else {
            self.tendering.open = None;
            return;
        };
        let kind = Some((want.bidders, want.urgent, self.holders().count()));
        if std::mem::replace(&mut self.tendering.last, kind) != kind {
            self.tendering.open = None;
            self.tendering.hurry(context.now);
        }
        if self.tendering.open.as_ref().is_some_and(|open| open.awaits_a_gentler_bid(context)) {
            return;
        }
        let stakes = if want.urgent { self.demand.0 } else { needs.peak.0 };
        if stakes > 1.5 * self.tendering.stakes {
            self.tendering.hurry(context.now + BIDDING_TIME);
        }
        if let Some(open) = self.tendering.open.take_if(|open| !open.bids.is_empty() && context.reached(open.closes)) {
            self.award(context, open, awards);
        } else if (want.urgent || self.tendering.retry.taken() < SPARE_TRIES)
            && context.reached(self.tendering.retry.due())
        {
            self.tendering.stakes = stakes;
            self.call(context, needs, &want);
        }
    }

    fn want(&self, context: &Context, needs: &Needs) -> Option<Want> {
        let fit = || self.holders().filter(|(_, stake)| stake.stays());
        let count = fit().count() as u32;
        let weight: f64 = self.holders().map(|(_, stake)| stake.weight).sum();
        let even_weight = if weight > 0.0 { weight / self.holders().count() as f64 } else { 1.0 };
        let running: u32 = fit().map(|(_, stake)| stake.instances).sum();
        let has_room = (self.holders().count() < context.roster.nodes().len())
            && needs.app.spec.max_instances.is_none_or(|most| running < most);
        let plain = |bidders, standing, urgent| Want {
            bidders,
            weight: even_weight,
            standing,
            urgent,
            pressing: false,
            most_loss: None,
        };
        let want = |bidders, standing, urgent| Some(plain(bidders, standing, urgent));
        let yields =
            || self.holders().filter(|(_, stake)| !stake.unfit).filter_map(|(_, stake)| stake.transition.yields);
        let serving = fit().filter(|(_, stake)| stake.serving.is_some()).count() as u32;

        if needs.dormant || needs.app.spec.singleton {
            None
        } else if count > 0 && weight == 0.0 {
            want(Bidders::Holders, Standing::Ordinary, true)
        } else if !has_room {
            None
        } else if count + (yields().count() as u32) < needs.minimum.instances {
            want(Bidders::Newcomers, Standing::Minimum, true)
        } else if count < needs.minimum.instances {
            Some(Want { most_loss: yields().reduce(f64::min), ..plain(Bidders::Newcomers, Standing::Ordinary, true) })
        } else if count == 0 && self.demand.0 > 0.0 || self.rollout.wants_room {
            want(Bidders::Newcomers, Standing::Ordinary, true)
        } else if needs.app.trial.is_some() {
            None
        } else if self.backlog == Backlog::Some && count - serving <= serving && serving > 0 {
            Some(Want { weight: 0.0, pressing: true, ..plain(Bidders::Newcomers, Standing::Ordinary, true) })
        } else if !context.catalogue.is_frozen(&needs.app)
            && (1..needs.minimum.instances as usize).contains(&self.zones().len())
        {
            want(Bidders::NewZone, Standing::Minimum, false)
        } else {
            let cover = Standing::Cover(Cover { peak: needs.peak, rank: count + 1 });
            let weight = if count == 0 { even_weight } else { 0.0 };
            let want = Want { weight, ..plain(Bidders::Newcomers, cover, false) };
            (self.wants_cover(needs) && !context.catalogue.is_frozen(&needs.app)).then_some(want)
        }
    }

    /// A quiet cluster keeps no spares, except the one instance of an application that asks to be kept warm.
    pub fn wants_cover(&self, needs: &Needs) -> bool {
        if self.holders().next().is_none() {
            return needs.app.spec.keep_warm;
        }
        // A holder that is still starting will have the capacity that it bid with.
        let limit = |stake: &Stake| if stake.serving.is_some() { stake.limit.0 } else { f64::INFINITY };
        let exposed = self.cost.is_some() && 2.0 * needs.peak.0 > self.holders().map(|(_, stake)| limit(stake)).sum();
        let in_use = needs.peak.0 > 0.0 || needs.app.spec.keep_warm;
        exposed || in_use && self.holders().any(|(_, stake)| stake.busy)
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
            _ if want.urgent && (1..=WIDE_OFFERS).contains(&self.tendering.retry.taken()) => {
                context.sample_nodes(2 * AUDIENCE)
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
            pressing: want.pressing,
            most_loss: want.most_loss,
        });
        for node in audience {
            context.send(node, Message::Tender(tender.clone()));
        }
        self.tendering.open = Some(Open { tender, closes: context.now + BIDDING_TIME, bids: Vec::new() });
        self.tendering.retry.pause(context.now, if want.urgent { TENDER_PAUSE } else { SPARE_PAUSE });
        context.wake_at(self.tendering.retry.due());
    }

    fn award(&mut self, context: &mut Context, Open { tender, bids, closes }: Open, Awards(awards): &mut Awards) {
        while awards.pop_front_if(|(at, _)| context.now - *at > BID_LIFE).is_some() {}
        let score = |(node, bid): &(MemberId, Bid)| {
            let won_since = awards.iter().filter(|(at, winner)| winner == node && *at + BIDDING_TIME >= closes);
            bid.gain - bid.outlay - if bid.crowding > 0.0 { bid.crowding * won_since.count() as f64 } else { 0.0 }
        };
        // Stewards award at the same time, so each breaks ties in its own order.
        let distance = |(node, _): &(MemberId, Bid)| node.0.wrapping_sub(context.id.0);
        let best = bids.iter().max_by(|a, b| {
            let by_score =
                if differs(score(a), score(b), 1e-9) { score(a).total_cmp(&score(b)) } else { Ordering::Equal };
            a.1.new_zone.cmp(&b.1.new_zone).then(by_score).then(distance(b).cmp(&distance(a)))
        });
        let Some(&(node, ref bid)) = best else { return };
        awards.push_back((context.now, node));
        let reason = match tender.standing {
            _ if tender.pressing => Reason::Waiting,
            _ if tender.most_loss.is_some() => Reason::Room,
            Standing::Cover(_) => Reason::Spare,
            _ => Reason::Minimum,
        };
        context.send(node, Message::Award(Award { bid: bid.id, weight: tender.weight, reason }));
        let until = context.now + BID_LIFE;
        self.tendering.winner = Some(Winner { node, bid: bid.id, weight: tender.weight, until });
        context.wake_at(until);
    }
}
