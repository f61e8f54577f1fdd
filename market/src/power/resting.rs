//! A node's way from trading to sleep, and all that may keep it awake.

use std::cmp::Reverse;
use std::sync::Arc;

use bourse_protocol::{App, Goal, HostName, Member, Mib, PowerPhase, Pulse, Role, Sleeper, Stay};

use super::census::spread;
use super::waking::patience;
use super::{Power, PowerAction, Situation, act, is_too_large, pulse_period};
use crate::context::Context;
use crate::tuning::{
    EMPTYING_TIME, FEWEST_AWAKE, LATE_SHUTDOWN, POWER_TICK, RESEND_PAUSE, REST_BATCHES, REST_MARGIN, REST_PAUSE,
};
use crate::{Minimum, footprint_on};

impl Power {
    /// Takes the next step towards sleep or back.
    pub(super) fn review_phase(&mut self, context: &mut Context, situation: &Situation) {
        let (now, packs) = (context.now, context.catalogue.goal == Goal::Pack);
        let bound = self.why_bound(context, situation);
        let listing = context.catalogue.sleepers.get(&context.id);
        let (is_listed, is_summoned) = (listing.is_some(), listing.is_some_and(|own| own.wanted));
        let is_wanted = !packs || bound.is_some() || is_summoned || self.census.is_called(context.id);
        let frozen = context.catalogue.frozen.then_some(Stay::Frozen);
        self.stays = None;
        match self.phase {
            PowerPhase::Trading if !packs => {}
            PowerPhase::Trading => {
                self.stays = bound.or(frozen).or_else(|| self.why_needed(context, situation));
                if self.stays.is_none() && self.has_turn(context) {
                    self.enter(context, PowerPhase::Emptying);
                }
            }
            PowerPhase::SwitchingOff if self.has_outlived_command() => {
                if now - self.since >= LATE_SHUTDOWN {
                    self.enter(context, PowerPhase::Idle);
                }
            }
            PowerPhase::SwitchingOff if now - self.since >= patience(self.equipment.wake_time) => {
                self.fail_to_switch_off(context, "it still runs after its power-off command".to_owned());
            }
            PowerPhase::SwitchingOff => {}
            _ if is_wanted => self.enter(context, PowerPhase::Trading),
            PowerPhase::Emptying if frozen.is_some() => self.enter(context, PowerPhase::Trading),
            PowerPhase::Emptying if situation.is_empty => self.enter(context, PowerPhase::Idle),
            PowerPhase::Emptying if now - self.since >= EMPTYING_TIME => {
                self.fail(context, PowerPhase::Trading, "other nodes did not take all its work".to_owned());
            }
            PowerPhase::Emptying => {}
            _ if !situation.is_empty => self.enter(context, PowerPhase::Trading),
            PowerPhase::Idle | PowerPhase::Bequeathing => {
                self.stays = frozen.or_else(|| self.why_not_off(context));
                match self.phase {
                    PowerPhase::Bequeathing if self.stays.is_some() => self.enter(context, PowerPhase::Idle),
                    PowerPhase::Bequeathing if self.bequeathed => {
                        self.enter(context, PowerPhase::SwitchingOff);
                        act(context, PowerAction::SwitchOff);
                    }
                    // By then every peer knows that it rests, and any that objects has called.
                    PowerPhase::Idle if self.stays.is_none() && now - self.since >= pulse_period(context) => {
                        self.bequeath(context, situation);
                    }
                    _ => {}
                }
            }
        }
        if is_listed && !self.must_be_listed() && now >= self.withdrawal.due() {
            self.withdrawal.pause(now, RESEND_PAUSE);
            act(context, PowerAction::Withdraw);
        }
        let is_willing = packs && self.phase == PowerPhase::Trading && self.stays.is_none();
        self.willing = is_willing.then(|| self.willing.unwrap_or(now));
    }

    pub(super) fn fail(&mut self, context: &mut Context, back_to: PowerPhase, detail: String) {
        self.enter(context, back_to);
        self.failure = Some(detail);
        self.pause.pause(context.now, REST_PAUSE);
    }

    /// The host may be going down all the same, so the node stays listed and takes no work.
    pub(super) fn fail_to_switch_off(&mut self, context: &mut Context, detail: String) {
        if self.has_outlived_command() {
            self.failure = Some(detail);
        } else {
            self.fail(context, PowerPhase::SwitchingOff, detail);
        }
    }

    /// No command is run during a pause, so one that ends after the phase began is for this command's failure.
    fn has_outlived_command(&self) -> bool {
        self.pause.due() > self.since
    }

    fn must_be_listed(&self) -> bool {
        self.phase > PowerPhase::Idle || self.may_go_off
    }

    pub(super) fn why_never_off(&self, context: &Context) -> Option<Stay> {
        if !self.equipment.switches_off {
            return Some(Stay::NoCommand);
        }
        // A dispatcher or console that is down may only be restarting.
        let shares_host = |member: &&Member| {
            member.id != context.id
                && (member.up || member.role != Role::Node)
                && self.equipment.host.contains(&member.address.ip())
        };
        let lodger = context.roster.members().find(shares_host)?;
        let role = match lodger.role {
            Role::Node => "node",
            Role::Dispatcher => "dispatcher",
            Role::Console | Role::Unknown => "console",
        };
        Some(Stay::SharesHost { member: format!("the {role} {}", lodger.name) })
    }

    fn enter(&mut self, context: &mut Context, phase: PowerPhase) {
        let was_listed = self.must_be_listed();
        self.may_go_off = (self.phase, phase) == (PowerPhase::SwitchingOff, PowerPhase::Idle);
        if (self.phase, phase) == (PowerPhase::Emptying, PowerPhase::Idle) {
            self.failure = None;
        }
        (self.phase, self.since, self.bequeathed) = (phase, context.now, false);
        if was_listed && !self.must_be_listed() {
            act(context, PowerAction::Withdraw);
        }
    }

    fn bequeath(&mut self, context: &mut Context, situation: &Situation) {
        let Some(own) = context.roster.get(context.id).cloned() else { return };
        let name = match HostName::try_from(own.name) {
            Ok(name) => name,
            Err(error) => return self.fail(context, PowerPhase::Idle, error.to_string()),
        };
        let sleeper = Box::new(Sleeper {
            name,
            address: own.address,
            boot: own.boot,
            profile: (*situation.profile).clone(),
            occupancy: situation.occupancy,
            card: self.equipment.card,
            wake_time: self.equipment.wake_time,
            wanted: false,
        });
        let heirs = self.census.trading().map(|(node, _)| node).collect();
        self.enter(context, PowerPhase::Bequeathing);
        act(context, PowerAction::Bequeath { sleeper, heirs });
    }

    /// The other nodes that trade.
    fn others(&self, context: &Context) -> impl Iterator<Item = &Pulse> + Clone {
        let own = context.id;
        self.census.trading().filter(move |(node, _)| *node != own).map(|(_, pulse)| pulse)
    }

    /// Nodes rest in the reverse of the order in which they are called, but those with machines last. Only a few empty at once.
    fn has_turn(&self, context: &Context) -> bool {
        let emptying = self.census.all().filter(|(_, pulse)| pulse.stance.phase == PowerPhase::Emptying).count();
        let last_willing = self
            .census
            .trading()
            .filter(|(_, pulse)| pulse.stance.willing)
            .max_by_key(|(node, pulse)| (!pulse.stance.has_machines, *node));
        emptying <= self.others(context).count() / REST_BATCHES
            && last_willing.is_some_and(|(node, _)| node == context.id)
            && self.willing.is_some_and(|since| context.now - since >= POWER_TICK)
    }

    /// What makes the node trade, whatever the demand.
    fn why_bound(&self, context: &Context, situation: &Situation) -> Option<Stay> {
        // One that stays on anyway takes work from those that could be off.
        let others_switch_off =
            !context.catalogue.sleepers.is_empty() || self.census.all().any(|(_, pulse)| pulse.stance.switches_off);
        let drained = (situation.supply.0 == 0.0).then_some(Stay::Drained);
        let too_many = is_too_large(context).then_some(Stay::TooMany);
        drained
            .or(too_many)
            .or_else(|| self.why_never_off(context).filter(|_| others_switch_off))
            .or_else(|| situation.anchor.clone())
    }

    /// Why a node that trades should not begin to empty.
    fn why_needed(&self, context: &Context, situation: &Situation) -> Option<Stay> {
        let others = self.others(context);
        let need = self.census.need(context);
        let is_stirred = |(_, pulse): (_, &Pulse)| pulse.stance.wary || pulse.stance.urgent;
        if others.clone().count() < FEWEST_AWAKE {
            Some(Stay::LastTwo)
        } else if others.map(|pulse| pulse.supply.0).sum::<f64>() < need + REST_MARGIN * situation.supply.0 {
            Some(Stay::Demand)
        } else if context.now < self.pause.due() {
            Some(Stay::Pausing)
        } else if let Some(stay) = self.why_waker(context).or_else(|| self.why_irreplaceable(context, situation)) {
            Some(stay)
        } else {
            let unsettled = context.now - self.since < self.calm()
                || self.census.demand(context).is_none()
                || self.census.all().any(is_stirred);
            unsettled.then_some(Stay::Unsettled)
        }
    }

    /// Why an empty node should not switch off.
    fn why_not_off(&self, context: &Context) -> Option<Stay> {
        let pausing = (context.now < self.pause.due()).then_some(Stay::Pausing);
        let too_few = (self.others(context).count() < FEWEST_AWAKE).then_some(Stay::LastTwo);
        self.why_never_off(context).or(pausing).or(too_few).or_else(|| self.why_waker(context))
    }

    /// Every sleeper keeps two nodes that could wake it, so that the death of one strands none.
    fn why_waker(&self, context: &Context) -> Option<Stay> {
        let is_covered =
            |card| self.others(context).filter(|pulse| pulse.stance.means.reach(card)).nth(FEWEST_AWAKE - 1).is_some();
        let mut sleepers = context.catalogue.sleepers.iter().filter(|(node, _)| **node != context.id);
        if self.why_never_off(context).is_none() && !is_covered(self.equipment.card) {
            return Some(Stay::Unwakeable);
        }
        let relied_on =
            sleepers.any(|(_, sleeper)| self.equipment.means.reach(sleeper.card) && !is_covered(sleeper.card));
        (relied_on || self.waking.is_under_way()).then_some(Stay::Waker)
    }

    /// Whether minimums keep their spread without the node, and its instances fit first-fit, the largest first.
    fn why_irreplaceable(&self, context: &Context, situation: &Situation) -> Option<Stay> {
        let others = || self.others(context).map(|pulse| &*pulse.profile);
        let loses_spread = |app: &&Arc<App>| {
            let wanted = Minimum::soon(app, context.wall(), self.lead(context)).instances;
            wanted > 1
                && spread(context, app, wanted, others())
                    < spread(context, app, wanted, others().chain([&*situation.profile]))
        };
        if let Some(app) = context.catalogue.apps.values().find(loses_spread) {
            return Some(Stay::Spread { app: app.name.clone() });
        }

        let free = |pulse: &Pulse| pulse.profile.capacity.memory.saturating_sub(pulse.committed);
        let mut rooms: Vec<(_, Mib)> = self.others(context).map(|pulse| (&*pulse.profile, free(pulse))).collect();
        let mut apps: Vec<_> = situation.essential.iter().collect();
        apps.sort_by_key(|app| Reverse(app.spec.memory));
        let homeless = apps.into_iter().find(|app| {
            !rooms.iter_mut().any(|(profile, free)| {
                let taken = footprint_on(profile, &app.spec, &context.catalogue).filter(|taken| taken <= free);
                taken.inspect(|taken| *free = free.saturating_sub(*taken)).is_some()
            })
        });
        homeless.map(|app| Stay::NoRoom { app: app.name.clone() })
    }
}
