//! Running several instances of an application that cannot use all its CPU in one.

use bourse_protocol::{Backlog, Mib, Reason};

use super::Trader;
use crate::tuning::{GROWTH_PAUSE, IDLE_TIME, MOST_INSTANCES_ON_A_NODE, SHRINK_PAUSE};

/// An instance is dropped once the rest would be no busier than this.
const SLACK: f64 = 0.8;

impl Trader {
    /// How many instances of `footprint` the unbooked memory would hold.
    pub(super) fn instances_that_fit(&self, footprint: Mib) -> u32 {
        fitting(self.config.capacity.memory.saturating_sub(self.booked_memory()), footprint)
    }

    pub(super) fn adjust_counts(&mut self) {
        if self.held().all(|position| position.quote.saturation.is_none() && position.wanted == 1) {
            return;
        }
        let curve = self.curve();
        let mut unbooked = self.config.capacity.memory.saturating_sub(self.booked_memory());
        for position in
            self.positions.values_mut().filter(|position| !position.is_leaving() && !position.app.spec.singleton)
        {
            let Some(footprint) = self.config.footprint(&position.app) else { continue };
            let (line, each) = (position.line(), position.quote.saturation.map_or(f64::INFINITY, |each| each.0));
            let load = line.load.min(line.usable() + curve.room_at(line.priority).max(0.0));
            let mut needed = (load / each).ceil() as u32;
            // The manifest's cap is certain. A learned ceiling is acted on once requests wait, and a step at a time.
            let by_cap = position.app.spec.max_cpu.map_or(1, |cap| (load / (cap.0 * self.speed)).ceil() as u32);
            let newest = position.healthy().skip(1).map(|instance| instance.since).max();
            let is_settled = newest.is_none_or(|since| self.context.now - since >= GROWTH_PAUSE);
            let most = if position.backlog == Backlog::Some && is_settled { 4 * position.healthy().count() } else { 0 };
            needed = needed.min(by_cap.max(most as u32));

            let limited = position.app.spec.max_instances.is_some();
            let allowed = if limited { u32::from(position.brief.may_add) } else { u32::MAX };
            let allowed = allowed.min(MOST_INSTANCES_ON_A_NODE.saturating_sub(position.wanted));
            position.growth = fitting(unbooked, footprint).min(allowed);
            let added = needed.saturating_sub(position.wanted).min(position.growth);
            if added > 0 {
                (position.wanted, position.growth) = (position.wanted + added, position.growth - added);
                position.brief.may_add &= !limited;
                position.reason = Reason::Saturation;
                unbooked = unbooked.saturating_sub(Mib(footprint.0 * u64::from(added)));
            }

            let enough = ((line.load / each / SLACK).ceil() as u32).max(1);
            let is_overgrown = enough < position.wanted && position.backlog != Backlog::Some;
            let due = position.shrinks_at.unwrap_or(self.context.now + IDLE_TIME);
            position.shrinks_at = is_overgrown.then_some(due);
            if is_overgrown && self.context.reached(due) {
                position.wanted -= 1;
                position.shrinks_at = Some(self.context.now + SHRINK_PAUSE);
                self.context.wake_at(self.context.now + SHRINK_PAUSE);
            }
            position.wanted = position.wanted.min(position.app.spec.max_instances.unwrap_or(u32::MAX));
        }
    }
}

fn fitting(memory: Mib, footprint: Mib) -> u32 {
    (memory.0 / footprint.0.max(1)).min(MOST_INSTANCES_ON_A_NODE.into()) as u32
}
