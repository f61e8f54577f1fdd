//! A worker's connections, and which of them go when there is no room.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::rc::Rc;

use slab::Slab;

use super::activity::{Activity, Order};
use crate::Limits;
use crate::proxy::worker::PULSE;

/// One in this many connections is closed when there is no room for another.
const EVICTED_PART: usize = 16;

#[derive(Default)]
pub struct Clients(RefCell<Slab<Rc<Activity>>>);

impl Clients {
    pub fn len(&self) -> usize {
        self.0.borrow().len()
    }

    pub(super) fn add(&self) -> (usize, Rc<Activity>) {
        let activity = Rc::new(Activity::default());
        activity.opened();
        (self.0.borrow_mut().insert(activity.clone()), activity)
    }

    pub(super) fn remove(&self, key: usize) {
        self.0.borrow_mut().remove(key);
    }

    pub fn sweep(&self, limits: &Limits, draining: bool) {
        for (_, activity) in &*self.0.borrow() {
            activity.tick(limits, draining);
        }
    }

    /// Closes the connections that take the most memory, until the rest fit in `limit`.
    pub fn shed_to(&self, limit: usize) {
        let clients = self.0.borrow();
        let mut total: usize = clients.iter().map(|(_, activity)| activity.memory()).sum();
        if total <= limit {
            return;
        }
        tracing::warn!("requests and replies take {} MiB; closing the connections that hold most", total >> 20);
        let mut holders: Vec<_> = clients.iter().map(|(_, activity)| (activity.memory(), activity)).collect();
        holders.sort_unstable_by_key(|(memory, _)| *memory);
        while total > limit
            && let Some((memory, activity)) = holders.pop()
        {
            activity.give(Order::Abort);
            total -= memory;
        }
    }

    /// Closes the connections that have gone longest without a request, be they idle or slow with a head.
    pub fn evict(&self) {
        let clients = self.0.borrow();
        let idle = |activity: &Activity| activity.idle().filter(|idle| *idle > PULSE);
        let mut idlers: Vec<_> = clients.iter().filter_map(|(_, activity)| Some((idle(activity)?, activity))).collect();
        idlers.sort_unstable_by_key(|(idle, _)| Reverse(*idle));
        for (_, activity) in idlers.into_iter().take(clients.len().div_ceil(EVICTED_PART)) {
            activity.give(Order::Abort);
        }
    }
}
