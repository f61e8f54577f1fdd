//! Admits one application's requests: to an instance, to the queue, or not at all.

use std::sync::{Arc, Weak};
use std::time::Instant;

use bourse_protocol::{App, AppName, AppTraffic, InstanceId, Priority, Replies, Route};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

use super::backlog::Backlog;
use super::lease::Outcome;
use super::replies::{AllTimes, ReplyTimes};
use super::slots::Slots;
use super::{Active, Health, Instance, Lease, Probe};
use crate::Limits;

/// A dispatcher does not know what a request costs, and needs a figure only to rank full queues.
const TYPICAL_CPU_SECONDS: f64 = 0.01;

#[derive(Clone, Copy)]
pub enum Preference {
    Any,
    /// The instance of the client's session.
    Pinned(InstanceId),
    /// Another than the one that has just failed, if there is another.
    Not(InstanceId),
}

pub enum Admission {
    Granted(Lease),
    /// The channel closes if the request is refused after all.
    Held(oneshot::Receiver<Lease>),
    Refused,
}

/// An application's counts since the dispatcher started, and its state now.
pub struct Totals {
    pub app: AppName,
    pub arrived: u64,
    pub refused: u64,
    pub waiting: usize,
    pub instances: usize,
    pub ejected: usize,
    pub times: AllTimes,
}

/// One short lock for all workers keeps shares and rates exact, however clients are spread among them.
pub struct Application {
    pub name: AppName,
    state: Mutex<State>,
    limits: Limits,
    active: Weak<Active>,
}

struct State {
    route: Route,
    slots: Slots,
    backlog: Backlog,
    sticky: bool,
    removed: bool,
    active: bool,
    arrived: Tally,
    refused: Tally,
    /// Made on the first reply, as many applications of a large cluster never see one here.
    replies: Option<Box<ReplyTimes>>,
}

#[derive(Default)]
struct Tally {
    total: u64,
    taken: u64,
}

impl Tally {
    fn take(&mut self) -> f64 {
        (self.total - std::mem::replace(&mut self.taken, self.total)) as f64
    }
}

impl Application {
    pub(super) fn new(route: Route, limits: Limits, active: &Arc<Active>, now: Instant) -> Arc<Self> {
        let mut slots = Slots::default();
        slots.follow(&route, now);
        let name = route.app.name.clone();
        let state = State {
            sticky: route.app.spec.sticky,
            route,
            slots,
            backlog: Backlog::default(),
            removed: false,
            active: false,
            arrived: Tally::default(),
            refused: Tally::default(),
            replies: None,
        };
        Arc::new(Self { name, state: Mutex::new(state), limits, active: Arc::downgrade(active) })
    }

    pub fn app(&self) -> Arc<App> {
        self.state.lock().route.app.clone()
    }

    pub(super) fn route(&self) -> Route {
        self.state.lock().route.clone()
    }

    pub(super) fn priority(&self) -> Priority {
        self.app().worth().priority(TYPICAL_CPU_SECONDS)
    }

    /// Returns whether its hosts or paths changed.
    pub(super) fn set_route(self: &Arc<Self>, route: Route, now: Instant) -> bool {
        let mut state = self.state.lock();
        let (old, new) = (&state.route.app, &route.app);
        let moved = !Arc::ptr_eq(old, new) && (old.spec.hosts != new.spec.hosts || old.spec.paths != new.spec.paths);
        state.slots.follow(&route, now);
        state.sticky = route.app.spec.sticky;
        state.route = route;
        self.release(state, now);
        moved
    }

    /// Refuses what waits and what may still arrive. Open requests are counted until they end.
    pub(super) fn close(self: &Arc<Self>, now: Instant) {
        self.state.lock().removed = true;
        self.set_route(Route { targets: Vec::new(), ..self.route() }, now);
        self.shed(usize::MAX);
    }

    /// Counts a new request, and finds it a place. `session` is asked only if the application is sticky.
    pub fn admit(self: &Arc<Self>, session: impl FnOnce() -> Option<InstanceId>, now: Instant) -> Admission {
        let mut state = self.state.lock();
        state.arrived.total += 1;
        let preference = state.sticky.then(session).flatten().map_or(Preference::Any, Preference::Pinned);
        self.place(&mut state, preference, now)
    }

    /// Finds another place for a request that is already counted.
    pub fn readmit(self: &Arc<Self>, failed: InstanceId) -> Admission {
        self.place(&mut self.state.lock(), Preference::Not(failed), Instant::now())
    }

    fn place(self: &Arc<Self>, state: &mut State, preference: Preference, now: Instant) -> Admission {
        self.activate(state);
        if state.backlog.is_empty()
            && let Some(slot) = state.slots.pick(preference, false, now)
        {
            let instance = slot.lend(state.sticky.then_some(self.limits.session), now);
            return Admission::Granted(self.lease(instance, state.sticky, now));
        }
        let capacity = state.slots.capacity().filter(|_| !state.route.expecting);
        let has_room = !state.removed && state.backlog.len() < self.limits.waiting_per_app;
        if has_room && state.backlog.is_worth_joining(capacity, now) {
            if capacity.is_none() {
                state.backlog.hope(now);
            }
            return Admission::Held(state.backlog.join(preference, now));
        }
        state.refused.total += 1;
        Admission::Refused
    }

    fn activate(self: &Arc<Self>, state: &mut State) {
        if !state.active
            && let Some(active) = self.active.upgrade()
        {
            state.active = true;
            active.lock().push(self.clone());
        }
    }

    fn lease(self: &Arc<Self>, instance: Arc<Instance>, sticky: bool, now: Instant) -> Lease {
        Lease { application: self.clone(), instance, sticky, granted: Some(now) }
    }

    /// Hands out places to the requests that wait, for as long as there are any.
    fn release(self: &Arc<Self>, mut guard: MutexGuard<'_, State>, now: Instant) {
        while !guard.backlog.is_empty() {
            let State { backlog, slots, sticky, .. } = &mut *guard;
            let session = sticky.then_some(self.limits.session);
            let place = |preference| Some(slots.pick(preference, true, now)?.lend(session, now));
            let Some((waiter, instance)) = backlog.release(place) else { return };
            let lease = self.lease(instance, *sticky, now);
            // If the client has just gone, the lease is dropped here, which takes the lock.
            MutexGuard::unlocked(&mut guard, || drop(waiter.grant.send(lease)));
        }
    }

    pub(super) fn settle(self: &Arc<Self>, instance: &Arc<Instance>, granted: Instant, outcome: Outcome) {
        let now = Instant::now();
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let slot = state.slots.of(instance);
        slot.settle();
        let latency = now - granted;
        match outcome {
            Outcome::Replied { arrived, error } => {
                slot.count(latency, error);
                slot.replied(latency, !state.backlog.is_empty(), now);
                if error && instance.interface.health.is_some() {
                    slot.watch.suspect();
                }
                state.record(arrived, error, now);
            }
            Outcome::HungUp => {
                slot.count(latency, true);
                slot.watch.suspect();
            }
            Outcome::Unreachable => instance.set_health(Health::Unreachable),
            Outcome::Abandoned => {}
        }
        self.release(guard, now);
    }

    /// Counts a request that was admitted, and that the dispatcher had to answer with an error.
    pub fn failed(&self, arrived: Instant) {
        self.state.lock().record(arrived, true, Instant::now());
    }

    /// Whether some instance takes new requests.
    pub fn is_served(&self) -> bool {
        self.state.lock().slots.capacity().is_some()
    }

    /// Adds the probes that are due, and returns how many requests still wait.
    pub(super) fn tend(self: &Arc<Self>, now: Instant, probes: &mut Vec<Probe>) -> usize {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        for slot in state.slots.iter_mut() {
            slot.pace(!state.backlog.is_empty());
            slot.watch.fade();
            if let Some(patience) = slot.begin_probe(now) {
                probes.push(Probe { application: self.clone(), instance: slot.instance.clone(), began: now, patience });
            }
        }
        if state.backlog.is_empty() {
            return 0;
        }
        let unserved = state.slots.capacity().is_none();
        if unserved || state.route.expecting {
            state.backlog.hope(now);
        }
        state.refused.total += state.backlog.expire(unserved && state.route.expecting, &self.limits, now) as u64;
        self.release(guard, now);
        self.state.lock().backlog.len()
    }

    pub fn probed(self: &Arc<Self>, probe: &Probe, found: Health) {
        let now = Instant::now();
        let mut state = self.state.lock();
        if state.slots.of(&probe.instance).watch.end_probe(probe.began, found, now) {
            probe.instance.set_health(found);
        }
        self.release(state, now);
    }

    pub(super) fn shed(&self, count: usize) {
        let mut state = self.state.lock();
        state.refused.total += state.backlog.shed(count) as u64;
    }

    /// Also returns whether the application stays active.
    pub(super) fn take_traffic(&self, now: Instant) -> (AppTraffic, bool) {
        let mut state = self.state.lock();
        // Asked first: a lease that ends between the two calls is then reported next time.
        state.active = !state.backlog.is_empty() || state.slots.need_watching(now);
        let traffic = AppTraffic {
            app: self.name.clone(),
            arrived: state.arrived.take(),
            refused: state.refused.take(),
            waiting: state.backlog.len() as f64,
            instances: state.slots.take_traffic(now),
        };
        (traffic, state.active)
    }

    pub(super) fn totals(&self) -> Totals {
        let mut state = self.state.lock();
        Totals {
            app: self.name.clone(),
            arrived: state.arrived.total,
            refused: state.refused.total,
            waiting: state.backlog.len(),
            instances: state.route.targets.len(),
            ejected: state.slots.iter_mut().filter(|slot| !slot.instance.is_healthy()).count(),
            times: state.replies.as_deref().map(ReplyTimes::all).unwrap_or_default(),
        }
    }

    pub(super) fn replies(&self, now: Instant) -> Option<Replies> {
        self.state.lock().replies.as_mut()?.recent(now)
    }
}

impl State {
    fn record(&mut self, arrived: Instant, error: bool, now: Instant) {
        self.replies.get_or_insert_with(|| Box::new(ReplyTimes::new(now))).record(now - arrived, error, now);
    }
}
