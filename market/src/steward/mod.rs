//! What no single holder can do: place an application, keep to its minimum and maximum, and keep spares warm.
//!
//! A steward's state is all rebuilt from claims and demand, so any node can take over at any time.

mod briefing;
mod ring;
mod rollout;
mod tendering;
mod ward;

use std::collections::BTreeMap;

use bourse_protocol::{AppName, Bid, Claim, MemberId, Moment, Receipt, Rps};

pub use self::ring::steward_of;
use self::ward::Ward;
use crate::context::Context;
use crate::tuning::STEWARD_GRACE;

#[derive(Default)]
pub struct Steward {
    /// The applications that this node stewards, and those that a holder with another roster thinks it does.
    wards: BTreeMap<AppName, Ward>,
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
    }

    pub fn handle_bid(&mut self, context: &mut Context, from: MemberId, bid: Bid) {
        if let Some(ward) = self.wards.get_mut(&bid.app) {
            ward.handle_bid(context, from, bid);
        }
    }

    pub fn handle_receipt(&mut self, from: MemberId, receipt: Receipt) {
        self.wards.values_mut().for_each(|ward| ward.handle_receipt(from, receipt));
    }

    pub fn review(&mut self, context: &mut Context, demand: impl Fn(&AppName) -> Rps) {
        self.wards.retain(|name, ward| {
            ward.review(context, name, demand(name));
            !ward.is_empty()
        });
    }

    fn ward(&mut self, app: &AppName, now: Moment) -> &mut Ward {
        self.wards.entry(app.clone()).or_insert_with(|| Ward::new(now))
    }
}
