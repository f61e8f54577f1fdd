//! Waking the sleepers that are called. One node at a time tries each, and they take turns as they fail.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bourse_protocol::{MemberId, Moment, Pulse, Sleeper, WakeAttempt, WakeState};

use super::census::Census;
use super::{PowerAction, act};
use crate::context::Context;
use crate::pacing::Backoff;
use crate::tuning::{POWER_PATIENCE, PULSE_PERIOD, WAKE_PAUSE};

#[derive(Default)]
pub struct Waking(BTreeMap<MemberId, Wake>);

struct Wake {
    state: WakeState,
    since: Moment,
    repeat: Moment,
    /// Once one has gone out, a repeat may fail just because the host is on.
    sent: bool,
    pause: Backoff,
    failure: Option<String>,
}

impl Wake {
    fn fail(&mut self, now: Moment, detail: String) {
        (self.state, self.failure) = (WakeState::Pausing, Some(detail));
        self.pause.pause(now, WAKE_PAUSE);
    }
}

impl Waking {
    pub fn attempts(&self) -> Vec<WakeAttempt> {
        let attempt = |(&node, wake): (_, &Wake)| WakeAttempt {
            node,
            state: wake.state,
            failures: wake.pause.taken(),
            failure: wake.failure.clone(),
        };
        self.0.iter().map(attempt).collect()
    }

    pub fn is_under_way(&self) -> bool {
        self.0.values().any(|wake| wake.state == WakeState::UnderWay)
    }

    pub fn note_sent(&mut self, node: MemberId) {
        self.0.entry(node).and_modify(|wake| wake.sent = true);
    }

    pub fn fail(&mut self, now: Moment, node: MemberId, detail: String) {
        if let Some(wake) = self.0.get_mut(&node).filter(|wake| wake.state == WakeState::UnderWay && !wake.sent) {
            wake.fail(now, detail);
        }
    }

    pub fn review(&mut self, context: &mut Context, census: &Census, own_calls: &[MemberId]) {
        let (now, catalogue, roster) = (context.now, context.catalogue.clone(), context.roster.clone());
        self.0.retain(|node, _| catalogue.sleepers.contains_key(node) && !roster.is_up(*node));
        let peers = census.all().filter(|(node, _)| *node != context.id);
        let called: BTreeSet<_> = peers.flat_map(|(_, pulse)| &pulse.stance.calls).chain(own_calls).collect();

        for (node, sleeper) in catalogue.asleep(&roster) {
            let is_free = census.attempts_on(node).all(|attempt| attempt.state == WakeState::Over)
                && self.0.get(&node).is_none_or(|wake| wake.state == WakeState::Over);
            if is_free && called.contains(&node) && waker_of(census, node, sleeper) == Some(context.id) {
                let (pause, failure) = self.0.remove(&node).map(|last| (last.pause, last.failure)).unwrap_or_default();
                self.0.insert(
                    node,
                    Wake { state: WakeState::UnderWay, since: now, repeat: now, sent: false, pause, failure },
                );
            }
            let Some(wake) = self.0.get_mut(&node) else { continue };
            let (wake_time, patience) = (sleeper.wake_time.min(Sleeper::LONGEST_WAKE), patience(sleeper.wake_time));
            match wake.state {
                WakeState::UnderWay if now - wake.since >= patience => {
                    wake.fail(now, format!("it did not join within {} s", patience.as_secs()));
                }
                WakeState::UnderWay if now >= wake.repeat => {
                    wake.repeat = now + PULSE_PERIOD.max(wake_time / 8);
                    act(context, PowerAction::Wake { node, sleeper: Box::new(sleeper.clone()) });
                }
                WakeState::Pausing if now >= wake.pause.due() => wake.state = WakeState::Over,
                _ => {}
            }
        }
    }
}

/// How long a host may take to go off or to come back, before that counts as a failure.
pub fn patience(wake_time: Duration) -> Duration {
    2 * wake_time.min(Sleeper::LONGEST_WAKE) + POWER_PATIENCE
}

/// Of the nodes that have the means, the one that has failed at it least often.
fn waker_of(census: &Census, node: MemberId, sleeper: &Sleeper) -> Option<MemberId> {
    let failures = |pulse: &Pulse| pulse.stance.wakes.iter().find(|it| it.node == node).map_or(0, |it| it.failures);
    let able = census.all().filter(|(_, pulse)| pulse.stance.means.reach(sleeper.card));
    able.min_by_key(|(waker, pulse)| (pulse.stance.phase, failures(pulse), *waker)).map(|(waker, _)| waker)
}
