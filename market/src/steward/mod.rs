//! What no single holder can do: place an application, keep to its minimum and maximum, and keep spares warm.
//!
//! A steward's state is all rebuilt from claims and demand, so any node can take over at any time.

mod briefing;
mod charges;
mod outlook;
mod ring;
mod rollout;
mod tendering;
mod ward;

use std::collections::BTreeMap;

use bourse_protocol::{AppName, Backlog, Bid, Claim, MemberId, Moment, Receipt, Rps};

pub use self::ring::steward_of;
use self::tendering::Awards;
use self::ward::Ward;
use crate::context::Context;
use crate::tuning::{BATCH, LONGEST_SLEEP, STEWARD_GRACE};

#[derive(Default)]
pub struct Steward {
    /// The applications that this node stewards, and those that a holder with another roster thinks it does.
    wards: BTreeMap<AppName, Ward>,
    awards: Awards,
    due: Option<Moment>,
    last_awake: Moment,
}

impl Steward {
    /// Takes on and lets go of applications. Those that another node stewarded until now may have unheard holders.
    pub fn appoint(&mut self, context: &Context, listen_until: Moment) {
        let is_mine = ring::stewarded_by(context.id, &context.roster);
        for (name, ward) in &mut self.wards {
            if !is_mine(name) || !context.catalogue.apps.contains_key(name) {
                ward.resign();
            }
        }
        for (name, app) in context.catalogue.apps.iter().filter(|(name, _)| is_mine(name)) {
            self.ward(name, context.now).appoint(app, context.now, listen_until);
        }
    }

    pub fn handle_roster(&mut self, context: &Context) {
        self.appoint(context, context.now + STEWARD_GRACE);
        self.wards.values_mut().for_each(|ward| ward.handle_roster(context));
    }

    pub fn handle_claim(&mut self, context: &Context, from: MemberId, claim: Claim) {
        self.ward(&claim.app, context.now).handle_claim(context, from, claim);
        self.wake_at(context.now + BATCH);
    }

    pub fn handle_bid(&mut self, from: MemberId, bid: Bid) {
        let Some(ward) = self.wards.get_mut(&bid.app) else { return };
        ward.handle_bid(from, bid);
        let due = ward.due;
        self.wake_at(due);
    }

    pub fn handle_receipt(&mut self, now: Moment, from: MemberId, receipt: Receipt) {
        if self.wards.values_mut().any(|ward| ward.handle_receipt(now, from, receipt)) {
            self.wake_at(now);
        }
    }

    pub fn follow_demand(&mut self, now: Moment, demand: impl Fn(&AppName) -> (Rps, Backlog)) {
        self.wards.iter_mut().for_each(|(name, ward)| ward.follow(now, demand(name)));
        self.due = self.wards.values().map(|ward| ward.due).min();
    }

    /// When `review` next has something to do.
    pub fn due(&self) -> Option<Moment> {
        self.due
    }

    pub fn review(&mut self, context: &mut Context) {
        // Holders that were unheard because this node slept, or its clock leapt, have not lapsed.
        if context.now - std::mem::replace(&mut self.last_awake, context.now) > 2 * LONGEST_SLEEP {
            self.wards.values_mut().for_each(|ward| ward.handle_waking(context));
        }
        if self.due.is_some_and(|due| due <= context.now) {
            self.wards.retain(|name, ward| {
                ward.review(context, name, &mut self.awards);
                !ward.is_empty()
            });
            self.due = self.wards.values().map(|ward| ward.due).min();
        }
    }

    fn wake_at(&mut self, at: Moment) {
        self.due = Some(self.due.map_or(at, |due| due.min(at)));
    }

    fn ward(&mut self, app: &AppName, now: Moment) -> &mut Ward {
        self.wards.entry(app.clone()).or_insert_with(|| Ward::new(now))
    }
}
