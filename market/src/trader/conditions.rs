//! Acting on what the dispatchers see of the node's instances.

use std::collections::BTreeMap;
use std::time::Duration;

use bourse_protocol::{Condition, InstanceId, Moment};

use super::position::Position;
use super::{SignOfLife, Trader};
use crate::context::Context;
use crate::pacing::Backoff;
use crate::tuning::{CUT_OFF_AFTER, CUT_OFF_PAUSE, DEMAND_PAUSE};

/// A dispatcher that still asks for an instance this long after it has gone does not hear this node.
const UNHEARD_AFTER: Duration = Duration::from_secs(4);

/// Whether the dispatchers can reach this node.
#[derive(Default)]
pub struct Reach {
    /// Since when one has said that it cannot reach an instance that has gone.
    doubted_since: Option<Moment>,
    is_cut: bool,
    pause: Backoff,
}

impl Trader {
    pub fn sign_of_life(&self, now: Moment, id: InstanceId) -> SignOfLife {
        let found = self.positions.values().find_map(|it| Some((it, it.instances.iter().find(|it| it.id == id)?)));
        let Some((position, instance)) = found else { return SignOfLife::Unknown };
        match instance.condition {
            Some((Condition::Working, _)) => SignOfLife::Alive,
            Some((Condition::Silent | Condition::Unreachable, _)) => SignOfLife::Silent,
            _ if position.replied.is_some_and(|at| now - at < DEMAND_PAUSE.1) => SignOfLife::Alive,
            _ => SignOfLife::Unknown,
        }
    }

    pub(super) fn follow_conditions(&mut self) {
        let now = self.context.now;
        let mut seen = BTreeMap::new();
        for (instance, condition) in self.dispatchers.conditions() {
            seen.entry(instance).and_modify(|other| *other = condition.min(*other)).or_insert(condition);
        }
        for instance in self.positions.values_mut().flat_map(|position| &mut position.instances) {
            let condition = seen.remove(&instance.id);
            if condition != instance.condition.map(|(condition, _)| condition) {
                instance.condition = condition.map(|condition| (condition, now));
            }
        }

        let (reach, context) = (&mut self.reach, &mut self.context);
        let is_doubted = seen.values().any(|condition| *condition == Condition::Unreachable);
        reach.doubted_since = is_doubted.then(|| reach.doubted_since.unwrap_or(now));
        let is_cut = reach.doubted_since.is_some_and(|since| context.reached(since + UNHEARD_AFTER))
            || self.positions.values().any(|position| position.is_out_of_reach(context));
        // With its instances gone nothing shows whether the link has healed, so the node waits before it tries.
        if std::mem::replace(&mut reach.is_cut, is_cut) && !is_cut {
            if now - reach.pause.due() > CUT_OFF_PAUSE.1 {
                reach.pause.reset(now);
            }
            reach.pause.pause(now, CUT_OFF_PAUSE);
        }
    }

    pub(super) fn is_cut_off(&self) -> bool {
        self.reach.is_cut || self.context.now < self.reach.pause.due()
    }
}

impl Position {
    /// Whether its instances run, and a dispatcher can connect to none of them.
    pub fn is_out_of_reach(&self, context: &mut Context) -> bool {
        self.is_serving()
            && self.healthy().all(|instance| match instance.condition {
                Some((Condition::Unreachable, since)) => context.reached(since + CUT_OFF_AFTER),
                _ => false,
            })
    }
}
