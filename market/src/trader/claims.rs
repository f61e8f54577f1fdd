//! What a holder and each application's steward tell each other.

use bourse_protocol::{
    Brief, Claim, Cores, Cost, MemberId, Message, Moment, Notice, Sequence, Stake, Standing, ZONE_LABEL,
};

use super::Trader;
use super::position::Position;
use super::warming::is_relied_on;
use crate::pacing::{Backoff, differs, differs_if_known};
use crate::steward_of;
use crate::tuning::{ADOPTION_GRACE, BUSY, BUSY_MEMORY, CLAIM_LIFE, CLAIM_REFRESH, RESEND_PAUSE};

/// The latest claim on one application.
#[derive(Default)]
pub struct Posted {
    /// The steward that it went to, and how many times that node had started.
    steward: Option<(MemberId, u64)>,
    sequence: Sequence,
    stake: Option<Stake>,
    /// When it last had a stake.
    held: Moment,
    acknowledged: Option<Moment>,
    resend: Backoff,
}

impl Posted {
    /// Has the claim sent afresh. To forget it instead would leave the steward believing the last one.
    pub fn renew(&mut self) {
        self.steward = None;
    }
}

impl Trader {
    pub(super) fn handle_notice(&mut self, from: MemberId, Notice { app, heard, brief }: Notice) {
        let is_withdrawn = |posted: &Posted| posted.stake.is_none() && posted.sequence != heard;
        if self.context.catalogue.apps.contains_key(&app) && self.claims.get(&app).is_none_or(is_withdrawn) {
            // The steward still believes an earlier claim.
            self.claims.insert(app, Posted { held: self.context.now, ..Posted::default() });
            return self.note_change(self.context.now);
        }
        let Some(posted) = self.claims.get_mut(&app) else { return };
        if posted.steward.is_none_or(|(steward, _)| steward != from) || heard != posted.sequence {
            return;
        }
        posted.acknowledged.get_or_insert(self.context.now);
        let Some(position) = self.positions.get_mut(&app).filter(|_| posted.stake.is_some()) else { return };
        let adopted = std::mem::take(&mut position.needs_weight);
        if adopted && brief.standing != Standing::Retired {
            let others = brief.others_weight;
            position.weight = if others > 0.0 { others / brief.peers.len().max(1) as f64 } else { 1.0 };
        }
        // A new standing or new peers matter only when something else calls for a decision.
        let terms = |brief: &Brief| {
            (
                brief.standing == Standing::Retired,
                brief.may_add,
                brief.cost,
                brief.saturation,
                brief.leave,
                brief.relief,
            )
        };
        let is_called_up =
            position.instances.is_empty() && is_relied_on(brief.standing) && !is_relied_on(position.brief.standing);
        let pressing = adopted
            || is_called_up
            || terms(&brief) != terms(&position.brief)
            || self.context.roster.dispatchers().is_empty();
        position.brief = brief;
        if pressing {
            self.note_change(self.context.now);
        }
    }

    pub(super) fn post_claims(&mut self) {
        let wanted: f64 = self.held().map(|position| position.allotment.wanted).sum();
        if wanted.min(self.cpu_lately() * self.speed) > BUSY * self.capacity() {
            self.busy_at = Some(self.context.now);
        }
        let busy = self.busy_at.is_some_and(|then| self.context.now - then < BUSY_MEMORY);
        let context = &mut self.context;
        for (name, position) in &mut self.positions {
            if position.needs_weight && context.reached(self.started + ADOPTION_GRACE) {
                (position.needs_weight, position.weight) = (false, 1.0);
                context.wake_at(context.now);
            }
            if !position.is_leaving() && !self.claims.contains_key(name) {
                self.claims.insert(name.clone(), Posted::default());
            }
        }
        let roster_changed = std::mem::take(&mut self.roster_changed);
        let zone = self.config.labels.get(ZONE_LABEL);
        self.claims.retain(|name, posted| {
            let position = self.positions.get(name).filter(|position| !position.is_leaving());
            let stake = position.map(|position| position.stake(self.speed, zone, busy));
            let appointed = || steward_of(name, &context.roster).map(|steward| (steward, context.boot_of(steward)));
            let steward = if roster_changed { appointed() } else { posted.steward.or_else(appointed) };
            // The refresh is no cause to wake, so that one decision makes several.
            let stale = stake.is_some() && posted.acknowledged.is_some_and(|at| context.now - at > CLAIM_REFRESH);
            let held = if stake.is_some() || posted.stake.is_some() { context.now } else { posted.held };
            if stale || steward != posted.steward || is_news(posted.stake.as_ref(), stake.as_ref()) {
                *posted = Posted { steward, sequence: context.next_sequence(), stake, ..Posted::default() };
            }
            posted.held = held;
            if let Some((steward, _)) = steward
                && posted.acknowledged.is_none()
                && context.reached(posted.resend.due())
            {
                let failing = self.failures.get(name).map(|failures| failures.revision);
                let claim =
                    Claim { sequence: posted.sequence, app: name.clone(), stake: posted.stake.clone(), failing };
                context.send(steward, Message::Claim(Box::new(claim)));
                posted.resend.pause(context.now, RESEND_PAUSE);
                context.wake_at(posted.resend.due());
            }
            // A withdrawal is kept for as long as any steward may believe the claim, in case that one is appointed again.
            context.now - held < CLAIM_LIFE
                && (context.catalogue.apps.contains_key(name)
                    || posted.acknowledged.is_none() && posted.resend.taken() < 4)
        });
    }
}

impl Position {
    fn stake(&self, speed: f64, zone: Option<&String>, busy: bool) -> Stake {
        Stake {
            // An adopted position is about to have a weight, so the steward need not find it one.
            weight: if self.needs_weight { f64::MIN_POSITIVE } else { self.weight + self.incoming },
            instances: self.wanted,
            serving: self.healthy().last().map(|instance| instance.revision),
            transition: self.transition(),
            unfit: self.unfit,
            short: self.app.spec.max_instances.is_some() && self.is_short(),
            busy,
            limit: Cores(self.allotment.limit.min(self.ceiling().unwrap_or(f64::INFINITY))),
            zone: zone.cloned(),
            cost: self.meter.sure_cost().map(|cost| Cost(cost * speed)),
            start_time: self.start_time,
            saturation: self.learned_saturation(speed),
        }
    }

    pub fn is_short(&self) -> bool {
        self.allotment.given < 0.99 * self.allotment.wanted
    }
}

fn is_news(posted: Option<&Stake>, stake: Option<&Stake>) -> bool {
    let Some((old, new)) = posted.zip(stake) else { return posted.is_some() != stake.is_some() };
    (old.instances, old.serving, old.unfit, old.short) != (new.instances, new.serving, new.unfit, new.short)
        || old.transition != new.transition
        || old.busy != new.busy
        // The limit matters only where being busy has not called for spares already.
        || !new.busy && differs(old.limit.0, new.limit.0, 0.3)
        || differs_if_known(old.saturation.map(|cpu| cpu.0), new.saturation.map(|cpu| cpu.0), 0.1)
        || differs(old.weight, new.weight, 0.3)
        || differs_if_known(old.cost.map(|cost| cost.0), new.cost.map(|cost| cost.0), 0.05)
}
