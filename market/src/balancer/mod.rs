//! Gives each of one application's requests to an instance with room, or holds it until there is one.
//!
//! A request that waits here can still go to any instance, and one that waits inside an instance cannot. So each
//! instance gets only as many as it is found to serve at once.

mod bucket;
mod instance;
mod peers;
mod queue;
mod slot;
mod slots;
mod slowdown;
mod watch;
mod workers;

use std::sync::Arc;
use std::time::Duration;

use bourse_protocol::{AppTraffic, InstanceId, MemberId, Moment, Route, Sequence, Shortage};

pub use self::instance::{Health, Instance};
use self::peers::Peers;
use self::queue::{Prospect, Queue, Waiter};
use self::slot::Slot;
use self::slots::Slots;

/// Counts of quicker requests would be out of date before another dispatcher had them.
const WORTH_SHARING: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For a request's place in the queue while its application's first instance starts.
    pub wait_for_start: Duration,
    /// For a place in the queue at any other time, unless replies are so slow that this is a short wait.
    pub wait: Duration,
    /// The most requests in the queue.
    pub length: usize,
    /// How long after its last request a sticky session is over.
    pub session: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            wait_for_start: Duration::from_secs(60),
            wait: Duration::from_secs(10),
            length: 4096,
            session: Duration::from_secs(300),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Preference {
    Any,
    /// The instance of the client's session.
    Pinned(InstanceId),
    /// Another than the one that has just failed, if there is another.
    Not(InstanceId),
}

pub enum Admission {
    Granted(Binding),
    /// Its token comes back in a `Turn`, unless it is withdrawn first.
    Queued(Ticket),
    Refused,
}

/// A request's place in the queue.
#[derive(Clone, Copy, PartialEq)]
pub struct Ticket(u64);

/// A request's hold on an instance. While it lives, the instance is reported as in use, and so is not stopped.
pub struct Binding {
    pub instance: Arc<Instance>,
    number: u64,
}

/// The end of a request's time in the queue.
pub struct Turn<W> {
    pub token: W,
    pub waited: Duration,
    /// `None` if it is refused.
    pub binding: Option<Binding>,
}

/// How the wait for the head of a reply ended.
#[derive(Clone, Copy)]
pub enum Outcome {
    Replied {
        error: bool,
    },
    /// The request was sent, and no reply came.
    HungUp,
    /// No connection could be made, which ejects the instance.
    Unreachable,
    /// The instance does not have the request any more, through no fault of its own.
    Withdrawn,
}

/// Since the dispatcher started.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub arrived: u64,
    pub refused: u64,
    pub abandoned: u64,
}

/// `W` is what the caller needs to wake a request that waits.
pub struct Balancer<W> {
    route: Route,
    limits: Limits,
    slots: Slots,
    queue: Queue<W>,
    peers: Peers,
    refusals: Vec<Waiter<W>>,
    counts: Counts,
    /// The counts, and the time in the queue, when traffic was last taken.
    taken: (Counts, Duration),
    worth_sharing: bool,
    closed: bool,
}

impl<W> Balancer<W> {
    /// How often `tend` is due while the balancer `is_active`.
    pub const PERIOD: Duration = Duration::from_millis(100);

    pub fn new(now: Moment, route: Route, limits: Limits) -> Self {
        let (mut slots, queue, peers, refusals, counts, taken): (Slots, _, _, _, _, _) = Default::default();
        slots.follow(now, &route);
        Self { route, limits, slots, queue, peers, refusals, counts, taken, worth_sharing: false, closed: false }
    }

    pub fn route(&self) -> &Route {
        &self.route
    }

    pub fn follow(&mut self, now: Moment, route: Route) {
        self.slots.follow(now, &route);
        self.route = route;
    }

    /// Refuses what waits and what may still arrive. Open requests are counted until they end.
    pub fn close(&mut self, now: Moment) {
        self.closed = true;
        self.follow(now, Route { targets: Vec::new(), ..self.route.clone() });
        self.shed(now, usize::MAX);
    }

    pub fn count_arrival(&mut self) {
        self.counts.arrived += 1;
    }

    /// Finds a place for a request, new or not. `token` is asked for only if it must wait.
    pub fn place(&mut self, now: Moment, preference: Preference, token: impl FnOnce() -> W) -> Admission {
        let session = self.session();
        if let Preference::Pinned(id) = preference
            && let Some(slot) = self.slots.pinned(now, id)
        {
            return Admission::Granted(slot.bind(now, session));
        }
        if self.queue.is_empty()
            && let Some(slot) = self.slots.pick(now, preference)
        {
            return Admission::Granted(slot.bind(now, session));
        }
        if self.queue.len() >= self.limits.length && self.queue.stands() {
            self.shed(now, 1);
        }
        if self.closed || self.queue.len() >= self.limits.length {
            self.counts.refused += 1;
            return Admission::Refused;
        }
        Admission::Queued(self.queue.join(now, token(), preference))
    }

    /// A client has left the queue. Returns how long it waited, unless its turn had just come.
    pub fn withdraw(&mut self, now: Moment, ticket: Ticket) -> Option<Duration> {
        let waiter = self.queue.withdraw(now, ticket)?;
        self.counts.abandoned += 1;
        Some(now - waiter.since)
    }

    /// A client has left before its reply. The instance may still be working on it, so it counts until `settle`.
    pub fn abandon(&mut self, binding: &Binding) {
        self.counts.abandoned += 1;
        self.slots.of(&binding.instance).orphan(binding);
    }

    /// A request has got through only at a second attempt to connect, as when a listen queue overflows.
    pub fn hold_off(&mut self, binding: &Binding) {
        self.slots.of(&binding.instance).hold_off(binding);
    }

    pub fn settle(&mut self, now: Moment, binding: &Binding, outcome: Outcome) {
        self.slots.of(&binding.instance).settle(now, binding, outcome);
    }

    /// The next request to leave the queue. Any other call may bring some about.
    pub fn poll_turn(&mut self, now: Moment) -> Option<Turn<W>> {
        let turn = |waiter: Waiter<W>, binding| Turn { token: waiter.token, waited: now - waiter.since, binding };
        if let Some(waiter) = self.refusals.pop() {
            return Some(turn(waiter, None));
        }
        if self.queue.is_empty() {
            return None;
        }
        let session = self.session();
        let place = |preference| Some(self.slots.pick(now, preference)?.bind(now, session));
        let (waiter, binding) = self.queue.release(now, place)?;
        Some(turn(waiter, Some(binding)))
    }

    /// Refuses what has waited too long, and returns the instances to probe. Each answer goes to `probed`.
    pub fn tend(&mut self, now: Moment) -> Vec<Arc<Instance>> {
        if self.peers.expire(now) {
            self.count_peers();
        }
        let (requests_wait, usual) = (!self.queue.is_empty(), self.slots.usual_time());
        self.worth_sharing = usual >= WORTH_SHARING || usual.is_zero();
        if requests_wait {
            let expired = self.queue.expire(now, self.prospect(), usual, &self.limits);
            self.refuse(expired);
        }
        self.slots.iter_mut().filter_map(|slot| slot.tend(now, requests_wait).then(|| slot.instance.clone())).collect()
    }

    pub fn probed(&mut self, now: Moment, instance: &Arc<Instance>, found: Health) {
        self.slots.of(instance).probed(now, found);
    }

    /// Refuses up to `count` of the requests that have waited longest.
    pub fn shed(&mut self, now: Moment, count: usize) {
        let shed = self.queue.shed(now, count);
        self.refuse(shed);
    }

    /// Whether other dispatchers should hear of each change to `in_flight`.
    pub fn is_worth_sharing(&self) -> bool {
        self.worth_sharing && self.route.targets.len() > 1
    }

    pub fn has_in_flight(&self) -> bool {
        self.slots.iter().any(|slot| slot.in_flight() > 0)
    }

    /// Long polls are left out, as they take no CPU.
    pub fn in_flight(&self, now: Moment) -> Vec<(InstanceId, u32)> {
        self.slots.iter().map(|slot| (slot.instance.id, slot.sharing(now))).filter(|(_, count)| *count > 0).collect()
    }

    pub fn handle_in_flight(&mut self, now: Moment, peer: MemberId, sequence: Sequence, counts: &[(InstanceId, u32)]) {
        self.peers.hear(now, peer, sequence, counts);
        self.count_peers();
    }

    /// Takes what was counted since the last call.
    pub fn take_traffic(&mut self, now: Moment) -> AppTraffic {
        let waited = self.queue.waited(now);
        let (before, waited_before) = std::mem::replace(&mut self.taken, (self.counts, waited));
        let instances = self.slots.iter_mut().filter_map(|slot| slot.take_traffic(now)).collect();
        self.slots.forget_finished();
        AppTraffic {
            app: self.route.app.name.clone(),
            arrived: (self.counts.arrived - before.arrived) as f64,
            refused: (self.counts.refused - before.refused) as f64,
            abandoned: (self.counts.abandoned - before.abandoned) as f64,
            waiting: self.queue.len() as f64,
            waited: waited - waited_before,
            instances,
        }
    }

    /// Whether anything could change, or be counted, without a new request.
    pub fn is_active(&self, now: Moment) -> bool {
        !self.queue.is_empty() || !self.peers.is_empty() || self.slots.iter().any(|slot| slot.needs_watching(now))
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    /// Whether some instance takes new requests.
    pub fn is_served(&self) -> bool {
        self.slots.open().next().is_some()
    }

    pub fn ejected(&self) -> impl Iterator<Item = &Instance> {
        self.slots.iter().map(|slot| &*slot.instance).filter(|instance| !instance.is_healthy())
    }

    /// What a request in the queue waits for.
    pub fn shortage(&self) -> Shortage {
        let is_busy = |slot: &Slot| slot.instance.health() == Health::Silent && slot.in_flight() > 0;
        if self.slots.open().any(|slot| !slot.lacks_cpu()) {
            Shortage::Workers
        } else if self.is_served() {
            Shortage::Cpu
        } else if self.slots.iter().any(is_busy) {
            Shortage::Workers
        } else if self.route.expecting {
            Shortage::Start
        } else {
            Shortage::Instance
        }
    }

    fn prospect(&self) -> Prospect {
        match (self.is_served(), self.route.expecting) {
            (false, true) => Prospect::Start,
            (false, false) | (true, true) => Prospect::Help,
            (true, false) if self.slots.open().all(Slot::is_rationed) => Prospect::Ration,
            (true, false) => Prospect::Nothing,
        }
    }

    fn refuse(&mut self, waiters: Vec<Waiter<W>>) {
        self.counts.refused += waiters.len() as u64;
        self.refusals.extend(waiters);
    }

    fn session(&self) -> Option<Duration> {
        self.route.app.spec.sticky.then_some(self.limits.session)
    }

    fn count_peers(&mut self) {
        for slot in self.slots.iter_mut() {
            slot.elsewhere = self.peers.in_flight(slot.instance.id);
        }
    }
}
