//! The requests of one application that wait for an instance.
//!
//! They are served in order until the oldest is late. From then until the queue is empty, those that have just come go
//! first, since their clients are still there. The late ones are refused only if the queue stands: it is not shrinking,
//! and no instance is on its way.

use std::collections::VecDeque;
use std::time::Duration;

use bourse_protocol::Moment;

use super::{Limits, Preference, Ticket};

/// A request is late once it has waited this long, and this many usual reply times.
const LATE: (Duration, u32) = (Duration::from_millis(500), 4);
/// In those units: how long a request counts as having just come, and how long one waits in a standing queue.
const FRESH: f64 = 0.5;
const HOPELESS: f64 = 3.0;

/// While instances start, and for this long afterwards, a request is late only after twice the time.
const CATCH_UP: Duration = Duration::from_secs(2);

/// What a queue can hope for.
#[derive(Clone, Copy, PartialEq)]
pub enum Prospect {
    /// A first instance is starting.
    Start,
    /// More instances are, or there is none that could start on it.
    Help,
    /// Only what its instances can do.
    Nothing,
    /// Only what their nodes' rates allow, which may be nothing.
    Ration,
}

pub struct Waiter<W> {
    pub token: W,
    pub preference: Preference,
    pub since: Moment,
    ticket: Ticket,
}

pub struct Queue<W> {
    waiters: VecDeque<Waiter<W>>,
    issued: u64,
    /// The wait that makes a request late.
    late: Duration,
    overload: Option<Overload>,
    /// Until then, new instances may yet clear it in time.
    hopeful_until: Moment,
    /// When it last waited for a first instance.
    starting: Moment,
    /// The time that all requests together had waited by a moment.
    waited: (Duration, Moment),
}

/// The balance of the queue since a request was late, taken over one stretch after another.
struct Overload {
    since: Moment,
    joined: u32,
    served: u32,
    stands: bool,
}

impl<W> Default for Queue<W> {
    fn default() -> Self {
        let (waiters, hopeful_until, starting, waited) = Default::default();
        Self { waiters, issued: 0, late: LATE.0, overload: None, hopeful_until, starting, waited }
    }
}

impl<W> Queue<W> {
    pub fn len(&self) -> usize {
        self.waiters.len()
    }

    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    /// The time that all requests together have spent in it.
    pub fn waited(&mut self, now: Moment) -> Duration {
        let (total, until) = self.waited;
        self.waited = (total + (now - until) * self.len() as u32, now.max(until));
        self.waited.0
    }

    pub fn join(&mut self, now: Moment, token: W, preference: Preference) -> Ticket {
        self.waited(now);
        match &mut self.overload {
            Some(_) if self.waiters.is_empty() => self.overload = None,
            Some(overload) => overload.joined += 1,
            None => {}
        }
        self.issued += 1;
        self.waiters.push_back(Waiter { token, preference, since: now, ticket: Ticket(self.issued) });
        Ticket(self.issued)
    }

    pub fn withdraw(&mut self, now: Moment, ticket: Ticket) -> Option<Waiter<W>> {
        self.waited(now);
        self.waiters.remove(self.waiters.binary_search_by_key(&ticket.0, |waiter| waiter.ticket.0).ok()?)
    }

    /// Takes out the request whose turn it is, if `place` finds it a place.
    pub fn release<T>(&mut self, now: Moment, place: impl FnOnce(Preference) -> Option<T>) -> Option<(Waiter<W>, T)> {
        self.notice_overload(now);
        let next = match self.overload {
            Some(_) => self.older_than(now, self.late.mul_f64(FRESH)).min(self.len().checked_sub(1)?),
            None => 0,
        };
        // One that avoids an instance holds up the rest, so it does that only until a probe could have ejected it.
        let waiter = self.waiters.get(next)?;
        let place = place(if now - waiter.since < LATE.0 { waiter.preference } else { Preference::Any })?;
        self.waited(now);
        if let Some(overload) = &mut self.overload {
            overload.served += 1;
        }
        Some((self.waiters.remove(next)?, place))
    }

    /// Takes out the requests that are to be refused. `usual` is how long a reply takes.
    pub fn expire(&mut self, now: Moment, prospect: Prospect, usual: Duration, limits: &Limits) -> Vec<Waiter<W>> {
        if matches!(prospect, Prospect::Start | Prospect::Help) {
            self.hopeful_until = now + CATCH_UP;
        }
        self.late = LATE.0.max(usual * LATE.1) * if now < self.hopeful_until { 2 } else { 1 };
        self.notice_overload(now);
        if let Some(overload) = self.overload.as_mut().filter(|overload| now - overload.since >= 2 * self.late) {
            // Instances that serve nothing are held up by a long request, and may then clear the queue at once.
            let is_moving = prospect == Prospect::Ration || prospect == Prospect::Nothing && overload.served > 0;
            let stands = is_moving && overload.joined > overload.served;
            *overload = Overload { since: now, joined: 0, served: 0, stands };
        }
        let hopeless = self.late.mul_f64(HOPELESS);
        let longest = limits.wait.max(hopeless);
        let expired = if prospect == Prospect::Start {
            self.starting = now;
            self.older_than(now, limits.wait_for_start)
        } else if self.overload.as_ref().is_some_and(|overload| overload.stands) {
            self.older_than(now, hopeless)
        } else if now - self.starting >= longest {
            self.older_than(now, longest)
        } else {
            0
        };
        self.shed(now, expired)
    }

    /// Takes out up to `count` of the oldest requests.
    pub fn shed(&mut self, now: Moment, count: usize) -> Vec<Waiter<W>> {
        self.waited(now);
        self.waiters.drain(..count.min(self.len())).collect()
    }

    fn notice_overload(&mut self, now: Moment) {
        if self.overload.is_none() && self.waiters.front().is_some_and(|oldest| now - oldest.since >= self.late) {
            self.overload = Some(Overload { since: now, joined: 0, served: 0, stands: false });
        }
    }

    pub fn stands(&self) -> bool {
        self.overload.as_ref().is_some_and(|overload| overload.stands)
    }

    fn older_than(&self, now: Moment, age: Duration) -> usize {
        self.waiters.partition_point(|waiter| now - waiter.since >= age)
    }
}
