//! One application in a steward's care.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bourse_protocol::{
    App, AppName, Backlog, Brief, Claim, Cores, Cost, MemberId, Moment, Quote, Revision, Rps, Sequence, Stake,
};

use super::outlook::Outlook;
use super::rollout::Rollout;
use super::tendering::{Awards, Tendering};
use crate::Minimum;
use crate::context::Context;
use crate::pacing::differs;
use crate::tuning::{ADOPTION_GRACE, ASSUMED_COST, CLAIM_LIFE, IDLE_TIME, LONGEST_IDLE_TIME};

pub struct Ward {
    /// `None` unless this node is the steward.
    pub app: Option<Arc<App>>,
    pub claims: BTreeMap<MemberId, Claimant>,
    pub tendering: Tendering,
    pub rollout: Rollout,
    pub demand: Rps,
    pub backlog: Backlog,
    /// When a holder that nothing calls for is next let go.
    pub shrinks_at: Option<Moment>,
    /// The latest measure, which outlasts the holders that took it.
    pub cost: Option<Cost>,
    start_time: Duration,
    outlook: Outlook,
    listen_until: Moment,
    /// Until then another node may think that it is the steward, and would pick other holders to retire.
    pub contested_until: Moment,
    last_request: Moment,
    idle_time: Duration,
    /// Whether it was stopped for want of requests.
    dormant: bool,
    /// When it next needs a look, unless something changes first.
    pub due: Moment,
}

pub struct Claimant {
    pub sequence: Sequence,
    pub stake: Option<Stake>,
    pub failing: Option<Revision>,
    /// What it was last told; `None` if it is owed a notice.
    pub told: Option<Brief>,
    pub told_at: Moment,
    pub minimum: bool,
    /// It is being let go, as the application has long had no use for it.
    pub surplus: bool,
    pub live: bool,
    /// Its node has been away or has restarted since it was made.
    pub doubted: bool,
    expires: Moment,
}

/// What an application needs now.
pub struct Needs {
    pub app: Arc<App>,
    pub minimum: Minimum,
    /// It has no minimum and has long had no request.
    pub dormant: bool,
    /// The CPU that it may need before a new instance could be ready.
    pub peak: Cores,
}

impl Ward {
    pub fn new(now: Moment) -> Self {
        Self {
            app: None,
            claims: BTreeMap::new(),
            tendering: Tendering::default(),
            rollout: Rollout::default(),
            demand: Rps(0.0),
            backlog: Backlog::None,
            shrinks_at: None,
            cost: None,
            start_time: Duration::ZERO,
            outlook: Outlook::default(),
            listen_until: now,
            contested_until: now,
            last_request: now,
            idle_time: IDLE_TIME,
            dormant: false,
            due: now,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.app.is_none() && self.claims.is_empty()
    }

    pub fn appoint(&mut self, app: &Arc<App>, now: Moment, listen_until: Moment) {
        if self.app.is_none() {
            (self.listen_until, self.last_request) = (listen_until, now);
        }
        // Any change to the catalogue may have made room.
        self.tendering.hurry(now);
        self.app = Some(app.clone());
        self.due = now;
    }

    pub fn resign(&mut self) {
        self.app = None;
        self.tendering = Tendering::default();
        self.rollout = Rollout::default();
    }

    pub fn handle_roster(&mut self, context: &Context) {
        self.contested_until = context.now + ADOPTION_GRACE;
        for (node, claimant) in &mut self.claims {
            claimant.live = context.roster.is_up(*node);
            claimant.doubted |= !claimant.live || context.boot_of(*node) > claimant.sequence.boot;
            // A node that no longer holds it will say so, if it is briefed as if it did.
            claimant.told.take_if(|_| !claimant.live);
            claimant.expires = claimant.expires.min(context.now + life_of(claimant.sequence, *node, context));
        }
        self.due = context.now;
    }

    /// Holds against nobody the time for which this node was not running.
    pub fn handle_waking(&mut self, context: &Context) {
        self.rollout.stalled = None;
        self.shrinks_at = None;
        self.claims.values_mut().for_each(|claimant| claimant.expires = context.now + CLAIM_LIFE);
        self.handle_roster(context);
    }

    pub fn handle_claim(&mut self, context: &Context, from: MemberId, claim: Claim) {
        let known = self.claims.get(&from);
        if known.is_some_and(|known| known.sequence > claim.sequence) {
            return;
        }
        let claimant = Claimant {
            sequence: claim.sequence,
            told: None,
            told_at: context.now,
            minimum: known.is_some_and(|known| known.minimum),
            surplus: known.is_some_and(|known| known.surplus) && claim.stake.is_some(),
            // A node that has just joined may be heard before the roster lists it.
            live: context.roster.get(from).is_none_or(|member| member.up),
            doubted: context.boot_of(from) > claim.sequence.boot,
            expires: context.now + life_of(claim.sequence, from, context),
            stake: claim.stake,
            failing: claim.failing,
        };
        self.tendering.heard_from(from, claimant.stake.as_ref());
        self.claims.insert(from, claimant);
        self.due = context.now;
    }

    /// The live holders, in order of id.
    pub fn holders(&self) -> impl Iterator<Item = (MemberId, &Stake)> + Clone {
        let live = self.claims.iter().filter(|(_, claimant)| claimant.live);
        live.filter_map(|(node, claimant)| Some((*node, claimant.stake.as_ref()?)))
    }

    pub fn saturation(&self) -> Option<Cores> {
        self.holders().filter_map(|(_, stake)| stake.saturation).max_by(|a, b| a.0.total_cmp(&b.0))
    }

    pub fn quote(&self, needs: &Needs, total_weight: f64) -> Quote {
        Quote {
            priority: needs.app.worth().priority(self.cost.unwrap_or(ASSUMED_COST).0),
            demand: self.demand,
            total_weight,
            cost: self.cost,
            guaranteed: needs.minimum.cpu,
            saturation: self.saturation().or(needs.app.spec.max_cpu),
        }
    }

    pub fn review(&mut self, context: &mut Context, name: &AppName, awards: &mut Awards) {
        if context.now < self.due {
            return;
        }
        let demand = self.demand;
        // The alarm is borrowed, to learn when this application alone next needs a look.
        let others = std::mem::replace(&mut context.alarm, context.now + CLAIM_LIFE);
        self.claims.retain(|_, claimant| !context.reached(claimant.expires));
        if let Some(app) = self.app.clone()
            && context.reached(self.listen_until)
        {
            let minimum = context.minimum(&app);
            let may_stop = minimum.instances == 0 && !app.spec.keep_warm;
            self.dormant = may_stop && demand.0 == 0.0 && context.reached(self.last_request + self.idle_time);
            self.start_time = self.holders().filter_map(|(_, stake)| stake.start_time).max().unwrap_or(self.start_time);
            let expected = self.outlook.follow(context, demand, self.start_time);
            let peak = Cores(expected.0 * self.cost.unwrap_or(ASSUMED_COST).0);
            let needs = Needs { app, minimum, dormant: self.dormant, peak };
            self.pace_update(context, &needs.app);
            self.shrink(context, &needs);
            self.brief_holders(context, name, &needs);
            self.tender(context, &needs, awards);
        }
        self.due = std::mem::replace(&mut context.alarm, others);
    }

    pub fn follow(&mut self, now: Moment, (demand, backlog): (Rps, Backlog)) {
        if std::mem::replace(&mut self.backlog, backlog) != backlog {
            self.due = now;
        }
        if !differs(demand.0, self.demand.0, 0.05) {
            return;
        }
        self.due = now;
        if self.dormant && demand.0 > 0.0 && now - self.last_request < LONGEST_IDLE_TIME {
            self.idle_time = (self.idle_time * 4).min(LONGEST_IDLE_TIME);
        }
        if demand.0 > 0.0 || self.demand.0 > 0.0 {
            self.last_request = now;
        }
        self.demand = demand;
    }
}

/// A claim from before its node restarted stands only until that node has had time to renew it.
fn life_of(claim: Sequence, node: MemberId, context: &Context) -> Duration {
    if context.boot_of(node) > claim.boot { ADOPTION_GRACE } else { CLAIM_LIFE }
}
