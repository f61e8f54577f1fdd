//! The versions of one subject.

use bourse_protocol::{Change, Digest, Revision, Signed, Subject};

use super::{HISTORY, Record};

/// Orders versions the same way on every member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stamp {
    pub serial: u64,
    pub record: Digest,
}

pub(super) struct InForce {
    pub stamp: Stamp,
    pub change: Change,
    pub revision: Option<Revision>,
    /// Held here too, since unreadable versions may push it out of the history.
    pub record: Signed<Record>,
}

pub(super) struct Topic {
    /// How many versions are kept.
    depth: usize,
    /// The latest versions, newest first. Every member lists the same ones, whether or not it can read them.
    pub history: Vec<Stamp>,
    /// The latest that this member can read.
    pub in_force: Option<InForce>,
}

impl Topic {
    pub fn new(subject: &Subject) -> Self {
        Self { depth: if subject.is_sleep() { 1 } else { HISTORY }, history: Vec::new(), in_force: None }
    }

    pub fn has_room_for(&self, stamp: Stamp) -> bool {
        !self.history.contains(&stamp) && self.history.get(self.depth - 1).is_none_or(|oldest| *oldest < stamp)
    }

    /// Returns the version that had to make way.
    pub fn list(&mut self, stamp: Stamp) -> Option<Stamp> {
        self.history.insert(self.history.partition_point(|newer| *newer > stamp), stamp);
        (self.history.len() > self.depth).then(|| self.history.pop())?
    }

    pub fn yields_to(&self, stamp: Stamp) -> bool {
        self.in_force.as_ref().is_none_or(|current| current.stamp < stamp)
    }
}
