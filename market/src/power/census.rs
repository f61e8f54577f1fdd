//! What one node knows of those that are up, itself included.

use std::collections::BTreeMap;
use std::sync::Arc;

use bourse_protocol::{App, MemberId, Moment, PowerPhase, Profile, Pulse, WakeAttempt, WakeState, ZONE_LABEL};

use super::is_too_large;
use crate::context::Context;
use crate::footprint_on;
use crate::tuning::ADOPTION_GRACE;

#[derive(Default)]
pub struct Census {
    pulses: BTreeMap<MemberId, Arc<Pulse>>,
    /// A checksum of the nodes that are up, and since when it has held.
    ring: (u64, Moment),
}

impl Census {
    pub fn handle_roster(&mut self, context: &Context) {
        self.pulses.retain(|node, pulse| context.roster.is_up(*node) && context.boot_of(*node) <= pulse.sequence.boot);
        if is_too_large(context) {
            // No newer ones will come.
            self.pulses.retain(|node, _| *node == context.id);
        }
        let ring = context.roster.nodes().iter().fold(0, |sum, node| sum ^ node.0 as u64);
        if ring != self.ring.0 {
            self.ring = (ring, context.now);
        }
    }

    /// Says whether the node has taken a new stance.
    pub fn hear(&mut self, node: MemberId, pulse: Arc<Pulse>) -> bool {
        let known = self.pulses.get(&node);
        let news = known.is_none_or(|known| known.sequence < pulse.sequence && known.stance != pulse.stance);
        if known.is_none_or(|known| known.sequence < pulse.sequence) {
            self.pulses.insert(node, pulse);
        }
        news
    }

    pub fn get(&self, node: MemberId) -> Option<&Pulse> {
        self.pulses.get(&node).map(|pulse| &**pulse)
    }

    pub fn all(&self) -> impl Iterator<Item = (MemberId, &Pulse)> + Clone {
        self.pulses.iter().map(|(node, pulse)| (*node, &**pulse))
    }

    /// Those that take work. A drained node has no supply.
    pub fn trading(&self) -> impl Iterator<Item = (MemberId, &Pulse)> + Clone {
        self.all().filter(|(_, pulse)| pulse.stance.phase == PowerPhase::Trading && pulse.supply.0 > 0.0)
    }

    /// The nodes that are up, and not known to rest.
    pub fn open_nodes(&self, context: &Context) -> Vec<MemberId> {
        let rests = |node| self.get(node).is_some_and(|pulse| pulse.stance.phase != PowerPhase::Trading);
        context.roster.nodes().iter().copied().filter(|node| !rests(*node)).collect()
    }

    pub fn is_complete(&self, context: &Context) -> bool {
        context.roster.nodes().iter().all(|node| self.pulses.contains_key(node))
    }

    pub fn ring(&self, now: Moment) -> Option<u64> {
        (now >= self.ring.1 + ADOPTION_GRACE).then_some(self.ring.0)
    }

    /// The whole cluster's, if all agree on who stewards what.
    pub fn demand(&self, context: &Context) -> Option<f64> {
        let agreed = |node| self.get(node).filter(|pulse| pulse.stance.ring == Some(self.ring.0));
        context.roster.nodes().iter().map(|node| Some(agreed(*node)?.demand.0)).sum()
    }

    /// The median of what the nodes think is needed, since one that has just woken knows little of the past.
    /// Present demand overrides it at once.
    pub fn need(&self, context: &Context) -> f64 {
        let mut needs: Vec<_> = self.all().map(|(_, pulse)| pulse.need.0).collect();
        needs.sort_by(f64::total_cmp);
        needs.get(needs.len() / 2).copied().into_iter().chain(self.demand(context)).fold(0.0, f64::max)
    }

    pub fn is_called(&self, node: MemberId) -> bool {
        self.all().any(|(_, pulse)| pulse.stance.calls.contains(&node))
    }

    pub fn attempts_on(&self, sleeper: MemberId) -> impl Iterator<Item = &WakeAttempt> {
        self.all().flat_map(|(_, pulse)| &pulse.stance.wakes).filter(move |attempt| attempt.node == sleeper)
    }

    pub fn has_attempt(&self, sleeper: MemberId, state: WakeState) -> bool {
        self.attempts_on(sleeper).any(|attempt| attempt.state == state)
    }
}

/// On how many of `nodes`, and in how many zones, `app` could run, counting each no further than `enough`.
pub fn spread<'a>(context: &Context, app: &App, enough: u32, nodes: impl Iterator<Item = &'a Profile>) -> (u32, u32) {
    let (mut count, mut zones) = (0, Vec::new());
    for profile in nodes.filter(|profile| footprint_on(profile, &app.spec, &context.catalogue).is_some()) {
        count += 1;
        zones.extend(profile.labels.get(ZONE_LABEL).filter(|zone| !zones.contains(zone)));
    }
    (enough.min(count), enough.min(zones.len() as u32))
}
