//! One application's balancer, shared among threads and set to the real clock.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bourse_market::balancer::{self, Binding, Counts, Health, Instance, Outcome, Preference, Ticket};
use bourse_protocol::{
    App, AppName, AppTraffic, InstanceId, MemberId, Moment, Priority, Replies, Route, Sequence, Waiting,
};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

use super::lease::Place;
use super::times::{QueueTimes, ReplyTimes, Windows};
use super::{Agenda, Lease, Probe};

/// A dispatcher does not know what a request costs, and needs a figure only to rank full queues.
const TYPICAL_CPU_SECONDS: f64 = 0.01;

pub type Balancer = balancer::Balancer<oneshot::Sender<Lease>>;

pub enum Admission {
    Granted(Lease),
    Queued(Place),
    Refused,
}

/// An application's counts since the dispatcher started, and its state now.
pub struct Totals {
    pub app: AppName,
    pub counts: Counts,
    pub waiting: usize,
    pub instances: usize,
    pub ejected: usize,
    pub replies: ReplyTimes,
    pub queue: QueueTimes,
}

/// One short lock for all workers keeps shares and limits exact, however clients are spread among them.
pub struct Application {
    pub name: AppName,
    state: Mutex<State>,
    began: Instant,
    agenda: Weak<Agenda>,
}

struct State {
    balancer: Balancer,
    sticky: bool,
    /// Whether it is on each of the agenda's lists.
    active: bool,
    unshared: bool,
    /// The instances whose failure is in the log.
    failed: Vec<SocketAddr>,
    /// Each is made when first needed, as many applications of a large cluster never need it here.
    replies: Option<Box<Windows<ReplyTimes>>>,
    queue: Option<Box<Windows<QueueTimes>>>,
}

impl Application {
    pub(super) fn new(route: Route, limits: balancer::Limits, agenda: &Arc<Agenda>) -> Arc<Self> {
        let (name, sticky) = (route.app.name.clone(), route.app.spec.sticky);
        let balancer = Balancer::new(Moment::default(), route, limits);
        let (active, unshared, failed, replies, queue) = Default::default();
        let state = Mutex::new(State { balancer, sticky, active, unshared, failed, replies, queue });
        Arc::new(Self { name, state, began: Instant::now(), agenda: Arc::downgrade(agenda) })
    }

    pub fn app(&self) -> Arc<App> {
        self.state.lock().balancer.route().app.clone()
    }

    pub(super) fn route(&self) -> Route {
        self.state.lock().balancer.route().clone()
    }

    pub(super) fn priority(&self) -> Priority {
        self.app().worth().priority(TYPICAL_CPU_SECONDS)
    }

    /// Returns whether its hosts or paths changed.
    pub(super) fn set_route(self: &Arc<Self>, route: Route) -> bool {
        self.change(|state, now| {
            let (old, new) = (&state.balancer.route().app, &route.app);
            let moved =
                !Arc::ptr_eq(old, new) && (old.spec.hosts != new.spec.hosts || old.spec.paths != new.spec.paths);
            state.sticky = route.app.spec.sticky;
            state.balancer.follow(now, route);
            moved
        })
    }

    pub(super) fn close(self: &Arc<Self>) {
        self.change(|state, now| state.balancer.close(now));
    }

    /// Counts a new request, and finds it a place. `session` is asked only if the application is sticky.
    pub fn admit(self: &Arc<Self>, session: impl FnOnce() -> Option<InstanceId>, arrived: Instant) -> Admission {
        self.change_at(self.moment(arrived), |state, now| {
            state.balancer.count_arrival();
            let preference = state.sticky.then(session).flatten().map_or(Preference::Any, Preference::Pinned);
            self.place(state, now, preference)
        })
    }

    /// Finds another place for a request that is already counted.
    pub fn readmit(self: &Arc<Self>, failed: InstanceId) -> Admission {
        self.change(|state, now| self.place(state, now, Preference::Not(failed)))
    }

    fn place(self: &Arc<Self>, state: &mut State, now: Moment, preference: Preference) -> Admission {
        self.activate(state);
        let mut turn = None;
        let token = || {
            let (grant, granted) = oneshot::channel();
            turn = Some(granted);
            grant
        };
        match (state.balancer.place(now, preference, token), turn) {
            (balancer::Admission::Granted(binding), _) => {
                if let Some(queue) = &mut state.queue {
                    queue.at(now).unqueued += 1;
                }
                self.mark_unshared(state);
                Admission::Granted(Lease::new(self.clone(), binding, state.sticky))
            }
            (balancer::Admission::Queued(ticket), Some(turn)) => {
                Admission::Queued(Place { application: self.clone(), ticket, turn })
            }
            _ => Admission::Refused,
        }
    }

    pub(super) fn withdraw(self: &Arc<Self>, ticket: Ticket) {
        self.change(|state, now| {
            if let Some(waited) = state.balancer.withdraw(now, ticket) {
                state.queue_times(now).times.record(waited);
                state.queue_times(now).gave_up += 1;
            }
        });
    }

    pub(super) fn hold_off(self: &Arc<Self>, binding: &Binding) {
        self.change(|state, _| state.balancer.hold_off(binding));
    }

    pub(super) fn abandon(self: &Arc<Self>, binding: &Binding) {
        self.change(|state, now| {
            state.balancer.abandon(binding);
            state.queue_times(now).gave_up += 1;
        });
    }

    /// `arrived` is given if the client gets the reply.
    pub(super) fn settle(self: &Arc<Self>, binding: &Binding, outcome: Outcome, arrived: Option<Instant>) {
        self.change(|state, now| {
            state.balancer.settle(now, binding, outcome);
            if let (Outcome::Replied { error }, Some(arrived)) = (outcome, arrived) {
                state.record_reply(now, now - self.moment(arrived), error);
            }
            self.mark_unshared(state);
        });
    }

    /// Counts a request that was admitted, and that the dispatcher had to answer with an error.
    pub fn failed(self: &Arc<Self>, arrived: Instant) {
        self.change(|state, now| state.record_reply(now, now - self.moment(arrived), true));
    }

    /// Whether some instance takes new requests.
    pub fn is_served(&self) -> bool {
        self.state.lock().balancer.is_served()
    }

    /// Whether no instance answers, as opposed to all being busy.
    pub fn is_down(&self) -> bool {
        use bourse_protocol::Shortage::{Instance, Start};
        matches!(self.state.lock().balancer.shortage(), Instance | Start)
    }

    /// Adds the probes that are due, and returns how many requests still wait.
    pub(super) fn tend(self: &Arc<Self>, probes: &mut Vec<Probe>) -> usize {
        self.change(|state, now| {
            let due = state.balancer.tend(now).into_iter();
            probes.extend(due.map(|instance| Probe { application: self.clone(), instance }));
            state.log_failures(&self.name);
            // Other dispatchers forget counts that are not repeated.
            if state.balancer.has_in_flight() {
                self.mark_unshared(state);
            }
            let queued = state.balancer.queued();
            if queued > 0 {
                let cause = state.balancer.shortage();
                state.queue_times(now).by_cause[cause as usize] += Balancer::PERIOD * queued as u32;
            }
            queued
        })
    }

    pub fn probed(self: &Arc<Self>, instance: &Arc<Instance>, found: Health) {
        self.change(|state, now| {
            state.balancer.probed(now, instance, found);
            state.log_failures(&self.name);
        });
    }

    pub(super) fn shed(self: &Arc<Self>, count: usize) {
        self.change(|state, now| state.balancer.shed(now, count));
    }

    pub(super) fn take_in_flight(&self) -> Vec<(InstanceId, u32)> {
        let mut state = self.state.lock();
        state.unshared = false;
        state.balancer.in_flight(self.moment(Instant::now()))
    }

    pub(super) fn handle_in_flight(self: &Arc<Self>, peer: MemberId, sequence: Sequence, counts: &[(InstanceId, u32)]) {
        self.change(|state, now| {
            self.activate(state);
            state.balancer.handle_in_flight(now, peer, sequence, counts);
        });
    }

    /// Also returns whether the application stays active.
    pub(super) fn take_traffic(self: &Arc<Self>) -> (AppTraffic, bool) {
        self.change(|state, now| {
            // Asked first: a lease that ends between the two calls is then reported next time.
            state.active = state.balancer.is_active(now);
            (state.balancer.take_traffic(now), state.active)
        })
    }

    pub(super) fn totals(&self) -> Totals {
        let State { balancer, replies, queue, .. } = &*self.state.lock();
        Totals {
            app: self.name.clone(),
            counts: balancer.counts(),
            waiting: balancer.queued(),
            instances: balancer.route().targets.len(),
            ejected: balancer.ejected().count(),
            replies: replies.as_deref().map(Windows::total).unwrap_or_default(),
            queue: queue.as_deref().map(Windows::total).unwrap_or_default(),
        }
    }

    pub(super) fn recent(&self) -> (Option<Replies>, Option<Waiting>) {
        let now = self.moment(Instant::now());
        let State { balancer, replies, queue, .. } = &mut *self.state.lock();
        let waiting = queue.as_mut().and_then(|queue| queue.recent(now, balancer.queued() as u64, balancer.shortage()));
        (replies.as_mut().and_then(|replies| replies.recent(now)), waiting)
    }

    fn moment(&self, instant: Instant) -> Moment {
        Moment(instant - self.began)
    }

    fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut State, Moment) -> T) -> T {
        self.change_at(self.moment(Instant::now()), change)
    }

    /// Any change may end some requests' time in the queue, so this then wakes them.
    fn change_at<T>(self: &Arc<Self>, now: Moment, change: impl FnOnce(&mut State, Moment) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state, now);
        while let Some(turn) = state.balancer.poll_turn(now) {
            state.queue_times(now).times.record(turn.waited);
            let Some(binding) = turn.binding else { continue };
            self.mark_unshared(&mut state);
            let lease = Lease::new(self.clone(), binding, state.sticky);
            // If the client has just gone, the lease is dropped here, which takes the lock.
            MutexGuard::unlocked(&mut state, || drop(turn.token.send(lease)));
        }
        result
    }

    fn activate(self: &Arc<Self>, state: &mut State) {
        if !state.active
            && let Some(agenda) = self.agenda.upgrade()
        {
            state.active = true;
            agenda.active.lock().push(self.clone());
        }
    }

    fn mark_unshared(self: &Arc<Self>, state: &mut State) {
        if !state.unshared
            && state.balancer.is_worth_sharing()
            && let Some(agenda) = self.agenda.upgrade()
        {
            state.unshared = true;
            agenda.unshared.lock().push(self.clone());
            agenda.has_unshared.notify_one();
        }
    }
}

impl State {
    fn record_reply(&mut self, now: Moment, time: Duration, error: bool) {
        let replies = self.replies.get_or_insert_with(|| Windows::new(now)).at(now);
        replies.times.record(time);
        replies.errors += u64::from(error);
    }

    fn queue_times(&mut self, now: Moment) -> &mut QueueTimes {
        self.queue.get_or_insert_with(|| Windows::new(now)).at(now)
    }

    /// A silent instance is left out, since that is how a slow request looks.
    fn log_failures(&mut self, app: &AppName) {
        let before = std::mem::take(&mut self.failed);
        for instance in self.balancer.ejected().filter(|instance| instance.health() != Health::Silent) {
            if !before.contains(&instance.address) {
                tracing::warn!("ejected {app}'s instance at {}: {:?}", instance.address, instance.health());
            }
            self.failed.push(instance.address);
        }
        for address in before.iter().filter(|address| !self.failed.contains(address)) {
            tracing::info!("{app}'s instance at {address} is back, or has left the route");
        }
    }
}
