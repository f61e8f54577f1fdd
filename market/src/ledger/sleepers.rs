//! The list of sleepers, on which each node enters and removes itself.
//!
//! That takes only the join token, so the list is bounded: one version for each node, of the nodes whose versions are
//! latest. A node's rank only ever rises, so members agree on who is kept in whatever order they hear.

use std::sync::Arc;

use bourse_protocol::{Catalogue, Change, MemberId, Sleeper, Subject};
use jiff::Timestamp;

use super::topic::Stamp;
use super::{Basis, Draft, Ledger, Record};

/// It counts the nodes that have woken again, too.
pub const MAX_SLEEPERS: usize = 1024;

impl Ledger {
    /// The record for `node` to sign.
    pub fn sleep_record(&self, node: MemberId, sleeper: Option<Sleeper>, at: Timestamp) -> Record {
        let latest = self.latest(&Subject::sleep(node));
        let basis = Basis { serial: latest.map_or(0, |stamp| stamp.serial), ..self.basis(vec![Subject::sleep(node)]) };
        Draft::new([Change::SetSleep { node, sleeper: sleeper.map(Box::new) }]).record(&basis, at)
    }

    /// Returns whether a version may be kept, having dropped the lowest in rank if that was needed.
    pub(super) fn make_room_for_sleep(&mut self, subject: &Subject, stamp: Stamp) -> bool {
        if self.evictions.values().any(|eviction| Subject::sleep(eviction.member) == *subject) {
            return false;
        }
        let known = self.latest(subject);
        if let Some(known) = known {
            self.sleeps.remove(&(known, subject.clone()));
        }
        self.sleeps.insert((known.map_or(stamp, |known| known.max(stamp)), subject.clone()));
        let lowest = (self.sleeps.len() > MAX_SLEEPERS).then(|| self.sleeps.pop_first()).flatten();
        lowest.is_none_or(|(_, lowest)| {
            self.forget_sleep(&lowest);
            lowest != *subject
        })
    }

    pub(super) fn forget_sleep(&mut self, subject: &Subject) {
        let Some(topic) = self.topics.remove(subject) else { return };
        for stamp in topic.history {
            self.sleeps.remove(&(stamp, subject.clone()));
            self.release(stamp.record);
        }
        if let Some(Change::SetSleep { node, .. }) = topic.in_force.map(|in_force| in_force.change) {
            list_sleeper(&mut self.catalogue, node, None);
        }
    }
}

pub(super) fn list_sleeper(catalogue: &mut Arc<Catalogue>, node: MemberId, sleeper: Option<&Sleeper>) {
    if catalogue.sleepers.get(&node) != sleeper {
        let sleepers = &mut Arc::make_mut(catalogue).sleepers;
        sleepers.remove(&node);
        sleepers.extend(sleeper.map(|sleeper| (node, sleeper.clone())));
    }
}
