//! Which nodes are awake under the goal `pack`.
//!
//! Nodes tell each other their supply and the demand that they steward, and each values the cluster's nodes by the same
//! rule. A node decides only for itself when to rest, and any node may call any other back. The work itself moves by
//! ordinary offers and tenders.

mod calling;
mod census;
mod interface;
mod need;
mod resting;
mod waking;

use std::sync::Arc;
use std::time::Duration;

use bourse_protocol::{
    Catalogue, Cores, Goal, Job, MemberId, Message, Moment, PowerPhase, PowerReport, Pulse, Sleeper, Stance, Stay,
};

use self::calling::Calling;
use self::census::Census;
pub use self::interface::{Equipment, PowerAction, PowerEvent};
pub(crate) use self::interface::{Situation, Want};
use self::need::Need;
use self::waking::Waking;
use crate::Action;
use crate::context::Context;
use crate::pacing::Backoff;
use crate::tuning::{CALM, MOST_PACKED, POWER_TICK, PULSE_PERIOD, PULSE_SPACING};

#[derive(Default)]
pub(crate) struct Power {
    pub equipment: Equipment,
    phase: PowerPhase,
    /// When the phase began, or the cluster began to pack.
    since: Moment,
    bequeathed: bool,
    /// It is idle after a power-off command, and stays listed in case that still takes effect.
    may_go_off: bool,
    /// Since when it has been waiting for its turn to empty.
    willing: Option<Moment>,
    census: Census,
    need: Need,
    calling: Calling,
    waking: Waking,
    stays: Option<Stay>,
    failure: Option<String>,
    /// After a failure to empty or to switch off.
    pause: Backoff,
    withdrawal: Backoff,
    next_pulse: Moment,
    /// `None` while the cluster neither packs nor has sleepers.
    due: Option<Moment>,
}

impl Power {
    pub fn is_resting(&self) -> bool {
        self.phase != PowerPhase::Trading
    }

    /// Nothing can call it back any more, so it must take nothing on.
    pub fn is_switching_off(&self) -> bool {
        self.phase == PowerPhase::SwitchingOff
    }

    /// When `review` next has something to do.
    pub fn due(&self) -> Option<Moment> {
        self.due
    }

    /// The roster or the catalogue has changed.
    pub fn handle_news(&mut self, context: &Context) {
        if self.due.is_none() {
            self.since = context.now;
        }
        if self.due.is_some() || is_called_for(context) {
            self.due = Some(context.now);
        }
    }

    pub fn handle_pulse(&mut self, now: Moment, from: MemberId, pulse: Arc<Pulse>) {
        if let Some(due) = &mut self.due
            && self.census.hear(from, pulse)
        {
            *due = now.min(*due);
        }
    }

    pub fn handle_event(&mut self, context: &mut Context, event: PowerEvent) {
        match event {
            PowerEvent::Bequeathed => self.bequeathed = self.phase == PowerPhase::Bequeathing,
            PowerEvent::Failed { detail } if self.is_switching_off() => self.fail_to_switch_off(context, detail),
            PowerEvent::Failed { detail } if self.phase == PowerPhase::Bequeathing => {
                self.fail(context, PowerPhase::Idle, detail)
            }
            PowerEvent::Failed { .. } => {}
            PowerEvent::WakeSent { node } => self.waking.note_sent(node),
            PowerEvent::WakeFailed { node, detail } => self.waking.fail(context.now, node, detail),
        }
        self.due = self.due.map(|_| context.now);
    }

    /// Says whether any node has begun or ceased to trade.
    pub fn review(&mut self, context: &mut Context, situation: &Situation) -> bool {
        // A pulse may have come late, from a node that has gone.
        self.census.handle_roster(context);
        let (lead, calm) = (self.lead(context), self.calm());
        self.need.follow(context, self.census.demand(context), self.largest_node(), lead, calm);
        self.calling.review(context, &self.census, situation, calm);
        self.waking.review(context, &self.census, &self.calling.calls);
        self.review_phase(context, situation);
        self.pulse(context, situation);

        self.due = Some(context.now + POWER_TICK);
        if !is_called_for(context) && !self.is_resting() {
            *self = Self { equipment: std::mem::take(&mut self.equipment), ..Self::default() };
        }
        let trading = self.due.map(|_| self.census.open_nodes(context));
        std::mem::replace(&mut context.trading, trading) != context.trading
    }

    pub fn report(&self) -> PowerReport {
        PowerReport {
            phase: self.phase,
            means: self.equipment.means,
            stays: self.stays.clone(),
            failure: self.failure.clone(),
            wakes: self.waking.attempts(),
        }
    }

    /// How far ahead demand must be foreseen, for the slowest node to be awake in time.
    pub fn lead(&self, context: &Context) -> Duration {
        let sleepers = context.catalogue.sleepers.values().map(|sleeper| sleeper.wake_time);
        sleepers.fold(self.equipment.wake_time, Duration::max).min(Sleeper::LONGEST_WAKE)
    }

    /// In standard cores.
    pub fn largest_node(&self) -> f64 {
        self.census.all().map(|(_, pulse)| pulse.supply.0).fold(0.0, f64::max)
    }

    /// Whether any node, awake or not, could run `job`, so that it is demand for the cores of the cluster as a whole.
    pub fn suits_every_node(&self, job: &Job, catalogue: &Catalogue) -> bool {
        let awake = self.census.all().map(|(_, pulse)| &*pulse.profile);
        let mut nodes = awake.chain(catalogue.sleepers.values().map(|sleeper| &sleeper.profile));
        nodes.all(|node| interface::could_run_job(node, job, catalogue))
    }

    /// How long a node must have been needless before it rests.
    fn calm(&self) -> Duration {
        self.equipment.wake_time * CALM
    }

    fn pulse(&mut self, context: &mut Context, situation: &Situation) {
        let stance = Stance {
            phase: self.phase,
            ring: self.census.ring(context.now),
            switches_off: self.why_never_off(context).is_none(),
            means: self.equipment.means,
            willing: self.willing.is_some(),
            has_machines: situation.has_machines,
            wary: self.calling.is_wary(context.now),
            urgent: self.calling.urgent,
            calls: self.calling.calls.clone(),
            wakes: self.waking.attempts(),
        };
        if context.now < self.next_pulse && self.census.get(context.id).is_some_and(|last| last.stance == stance) {
            return;
        }
        let pulse = Arc::new(Pulse {
            sequence: context.next_sequence(),
            profile: situation.profile.clone(),
            supply: situation.supply,
            demand: situation.demand,
            need: Cores(self.need.lately()),
            committed: situation.committed,
            occupancy: self.is_resting().then_some(situation.occupancy),
            stance,
        });
        let (roster, own) = (context.roster.clone(), context.id);
        if !is_too_large(context) {
            let peers = roster.nodes().iter().filter(|node| **node != own);
            peers.for_each(|peer| context.send(*peer, Message::Pulse(pulse.clone())));
        }
        self.next_pulse = context.now + pulse_period(context);
        self.census.hear(own, pulse);
    }
}

fn is_called_for(context: &Context) -> bool {
    context.catalogue.goal == Goal::Pack || !context.catalogue.sleepers.is_empty()
}

/// Whether too many nodes are up for each to hear from every other.
fn is_too_large(context: &Context) -> bool {
    context.roster.nodes().len() > MOST_PACKED
}

fn pulse_period(context: &Context) -> Duration {
    PULSE_PERIOD.max(PULSE_SPACING * context.roster.nodes().len() as u32)
}

fn act(context: &mut Context, action: PowerAction) {
    context.actions.push_back(Action::Power(action));
}
