//! The requests of one application that wait for an instance.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bourse_protocol::Rps;
use tokio::sync::oneshot;

use super::{Lease, Preference};
use crate::Limits;

/// Once no more capacity is expected, how long the instances get to work off the queue. Until then a newcomer may join
/// it if that still leaves them time; afterwards a standing queue would only make every reply slow.
const CATCH_UP: Duration = Duration::from_secs(5);

/// Dropping it refuses the request.
pub struct Waiter {
    pub preference: Preference,
    pub since: Instant,
    pub grant: oneshot::Sender<Lease>,
}

#[derive(Default)]
pub struct Backlog {
    waiters: VecDeque<Waiter>,
    /// When waiting last had something to wait for.
    hopeful: Option<Instant>,
    /// When it last waited for a first instance.
    starting: Option<Instant>,
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.waiters.len()
    }

    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    /// `capacity` is `None` while more of it is expected, or there is none at all.
    pub fn is_worth_joining(&self, capacity: Option<Rps>, now: Instant) -> bool {
        let Some(capacity) = capacity.filter(|capacity| capacity.0.is_finite()) else { return true };
        let left = self.hopeful.map_or(Duration::ZERO, |hopeful| hopeful + CATCH_UP - now);
        !self.is_empty() && (self.len() as f64) < capacity.0 * left.as_secs_f64()
    }

    pub fn hope(&mut self, now: Instant) {
        self.hopeful = Some(now);
    }

    pub fn join(&mut self, preference: Preference, since: Instant) -> oneshot::Receiver<Lease> {
        let (grant, granted) = oneshot::channel();
        self.waiters.push_back(Waiter { preference, since, grant });
        granted
    }

    /// Takes out the first request whose client is still there, if `place` finds it a place.
    pub fn release<T>(&mut self, place: impl FnOnce(Preference) -> Option<T>) -> Option<(Waiter, T)> {
        let first = self.waiters.iter().position(|waiter| !waiter.grant.is_closed())?;
        let place = place(self.waiters[first].preference)?;
        Some((self.waiters.remove(first)?, place))
    }

    /// Drops the requests that have waited too long or lost their client, and returns how many.
    ///
    /// The time that a first instance was `starting` does not count against the shorter wait that follows it.
    pub fn expire(&mut self, starting: bool, limits: &Limits, now: Instant) -> usize {
        let before = self.len();
        self.starting = starting.then_some(now).or(self.starting);
        let deadline = |since: Instant| match self.starting {
            _ if starting => since + limits.wait_for_start,
            Some(started) => since.max(started) + limits.wait,
            None => since + limits.wait,
        };
        self.waiters.retain(|waiter| !waiter.grant.is_closed() && now < deadline(waiter.since));
        before - self.len()
    }

    /// Drops up to `count` of the newest requests, and returns how many.
    pub fn shed(&mut self, count: usize) -> usize {
        let count = count.min(self.len());
        self.waiters.truncate(self.len() - count);
        count
    }
}
