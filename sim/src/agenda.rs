//! Things that are due at moments of virtual time.

use std::collections::BTreeMap;

use bourse_protocol::Moment;

/// A queue in order of time. Items due at the same moment come out in the order in which they went in.
pub struct Agenda<T> {
    items: BTreeMap<(Moment, u64), T>,
    pushed: u64,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self { items: BTreeMap::new(), pushed: 0 }
    }
}

impl<T> Agenda<T> {
    pub fn push(&mut self, due: Moment, item: T) {
        self.items.insert((due, self.pushed), item);
        self.pushed += 1;
    }

    pub fn next_due(&self) -> Option<Moment> {
        self.items.first_key_value().map(|(&(due, _), _)| due)
    }

    /// The earliest item, if it is due by `now`.
    pub fn pop_due(&mut self, now: Moment) -> Option<T> {
        self.items.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    }
}
