//! Which resting and sleeping nodes are wanted back.
//!
//! Calls are worked out afresh each time, and in one order everywhere, so nodes that see the same need name the same node.

use std::time::Duration;

use bourse_protocol::{Catalogue, Goal, MemberId, Moment, PowerPhase, Profile, WakeState};

use super::census::{Census, spread};
use super::interface::{Recruit, Want};
use super::{Situation, is_too_large};
use crate::context::Context;
use crate::tuning::{FEWEST_AWAKE, MOST_STRIKES, ROOM_WAIT, UNPLACED_TIME};

#[derive(Default)]
pub struct Calling {
    pub calls: Vec<MemberId>,
    pub urgent: bool,
    /// Since when work has lacked room, without another node's coming to its aid.
    wanting: Option<Moment>,
    trading: usize,
    /// When a node last ceased to trade, and how many times in a row that soon left work without room.
    departure: Option<Moment>,
    strikes: u32,
    wary_until: Moment,
}

/// The nodes that trade or soon will, and those that could be called.
struct Muster<'a> {
    present: Vec<&'a Profile>,
    /// Those of the present that are still on their way, each with the cores that no want has taken.
    coming: Vec<(Recruit<'a>, f64)>,
    supply: f64,
    /// The quickest to come first.
    reserve: Vec<(MemberId, Recruit<'a>)>,
    calls: Vec<MemberId>,
}

impl<'a> Muster<'a> {
    fn new(context: &'a Context, census: &'a Census) -> Self {
        let (present, supplies): (_, Vec<_>) = census.trading().map(|(_, it)| (&*it.profile, it.supply.0)).unzip();
        let supply = supplies.iter().sum();
        let mut muster = Self { present, coming: Vec::new(), supply, reserve: Vec::new(), calls: Vec::new() };
        let mut reserve = Vec::new();
        for (node, pulse) in census.all().filter(|(_, pulse)| pulse.supply.0 > 0.0) {
            if !matches!(pulse.stance.phase, PowerPhase::Trading | PowerPhase::SwitchingOff) {
                let recruit =
                    Recruit { profile: &pulse.profile, occupancy: pulse.occupancy.as_ref(), cores: pulse.supply.0 };
                reserve.push(((pulse.stance.phase, 0), (node, recruit)));
            }
        }
        // Only a sleeper's own word vouches for its size, and to count on too much would keep the others asleep.
        let largest = census.all().map(|(_, pulse)| pulse.profile.capacity.cpu.0).fold(0.0, f64::max);
        for (node, sleeper) in context.catalogue.asleep(&context.roster) {
            let cores = largest.min(sleeper.profile.capacity.cpu.0.max(0.0));
            let recruit = Recruit { profile: &sleeper.profile, occupancy: Some(&sleeper.occupancy), cores };
            if context.catalogue.drains.contains_key(&node) || census.has_attempt(node, WakeState::Pausing) {
                continue;
            }
            if census.has_attempt(node, WakeState::UnderWay) {
                muster.expect(recruit);
            } else if census.all().any(|(_, pulse)| pulse.stance.means.reach(sleeper.card)) {
                let failures = census.attempts_on(node).fold(0, |sum: u32, it| sum.saturating_add(it.failures));
                reserve.push(((PowerPhase::SwitchingOff, failures), (node, recruit)));
            }
        }
        reserve.sort_by_key(|(slowness, (node, _))| (*slowness, *node));
        muster.reserve = reserve.into_iter().map(|(_, node)| node).collect();
        muster
    }

    fn expect(&mut self, recruit: Recruit<'a>) {
        self.present.push(recruit.profile);
        self.coming.push((recruit, recruit.profile.capacity.cpu.0));
        self.supply += recruit.cores;
    }

    /// Finds `want` a place on a node that is coming, and calls one if there is none.
    fn meet(&mut self, want: &Want, catalogue: &Catalogue) {
        let has_room = |(recruit, free): &(Recruit, f64)| want.cores() <= *free && want.suits(recruit, catalogue);
        if !self.coming.iter().any(has_room) {
            self.call(|_, recruit| want.suits(recruit, catalogue));
        }
        if let Some((_, free)) = self.coming.iter_mut().find(|coming| has_room(coming)) {
            *free -= want.cores();
        }
    }

    /// Calls the first node that would help, if there is one.
    fn call(&mut self, helps: impl Fn(&Self, &Recruit) -> bool) -> bool {
        let Some(at) = self.reserve.iter().position(|(_, recruit)| helps(self, recruit)) else { return false };
        let (node, recruit) = self.reserve.remove(at);
        self.calls.push(node);
        self.expect(recruit);
        true
    }
}

impl Calling {
    pub fn is_wary(&self, now: Moment) -> bool {
        now < self.wary_until
    }

    pub fn review(&mut self, context: &mut Context, census: &Census, situation: &Situation, calm: Duration) {
        let now = context.now;
        let before = std::mem::replace(&mut self.trading, census.trading().count());
        if self.trading < before {
            self.departure = Some(now);
        }
        let is_steady = self.trading <= before && census.ring(now).is_some();
        let wanting = self.wanting.filter(|_| is_steady).unwrap_or(now);
        self.wanting = (!situation.wants.is_empty()).then_some(wanting);

        let mut muster = Muster::new(context, census);
        let catalogue = &context.catalogue;
        if now - wanting >= ROOM_WAIT {
            situation.wants.iter().for_each(|want| muster.meet(want, catalogue));
        }
        self.urgent = !muster.calls.is_empty();
        // A node that has yet to be heard from may be all that is lacking.
        if census.is_complete(context) {
            let need = census.need(context);
            while muster.call(|muster, _| muster.supply < need || muster.present.len() < FEWEST_AWAKE) {}
            for (app, wanted) in &situation.spreads {
                let with = |muster: &Muster, more: Option<&Profile>| {
                    spread(context, app, *wanted, muster.present.iter().copied().chain(more))
                };
                while muster.call(|muster, recruit| with(muster, Some(recruit.profile)) > with(muster, None)) {}
            }
        }
        let expects_help = !muster.coming.is_empty() && !situation.wants.is_empty();

        self.calls = muster.calls;
        let wants_all = catalogue.goal == Goal::Balance || is_too_large(context);
        let is_summoned = |node: MemberId, wanted| {
            wanted || situation.awaited.contains(&node) || wants_all && !catalogue.drains.contains_key(&node)
        };
        let summoned = catalogue.asleep(&context.roster).filter(|(node, sleeper)| is_summoned(*node, sleeper.wanted));
        self.calls.extend(summoned.map(|(node, _)| node));
        let rests =
            |node: &&MemberId| census.get(**node).is_some_and(|pulse| pulse.stance.phase != PowerPhase::Trading);
        self.calls.extend(situation.awaited.iter().filter(rests));

        if expects_help {
            context.room_expected = now + UNPLACED_TIME;
        }
        if census.all().any(|(_, pulse)| pulse.stance.urgent) {
            if let Some(departure) = self.departure.take() {
                self.strikes = if now - departure < calm { MOST_STRIKES.min(self.strikes + 1) } else { 0 };
            }
            self.wary_until = now + calm * (1 << self.strikes);
        }
    }
}
