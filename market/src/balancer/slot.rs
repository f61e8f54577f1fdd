//! One instance: the requests that it has, and whether it has room for another.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bourse_protocol::{Condition, CpuRoom, InstanceTraffic, Moment, Target};

use super::bucket::Bucket;
use super::slowdown::Slowdown;
use super::watch::Watch;
use super::workers::{Sample, Workers};
use super::{Binding, Health, Instance, Outcome};

/// A request or stream is worth its node's knowing of once it has been open for this long.
const LONG: Duration = Duration::from_secs(1);
/// An instance that has not replied for this long is given more, unless it is known to have no more workers.
/// The second is for one whose CPU may be the reason.
const QUIET: (Duration, Duration) = (Duration::from_millis(80), Duration::from_millis(400));
/// How many requests of its own sessions may queue inside an instance before a session moves.
const SESSION_QUEUE: u32 = 32;
/// How long a session stays with an instance that is silent.
const SESSION_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Open,
    /// Only sessions that are pinned to it.
    Draining,
    /// No longer in the route, and kept until its last request ends.
    Gone,
}

pub struct Slot {
    /// Each binding holds a reference, so the count says whether a request or stream is open.
    pub instance: Arc<Instance>,
    pub standing: Standing,
    pub share: f64,
    /// How far behind its share it is, in requests.
    pub credit: f64,
    /// Requests that other dispatchers have in flight to it.
    pub elsewhere: u32,
    pub workers: Workers,
    pub slowdown: Slowdown,
    watch: Watch,
    cpu: CpuRoom,
    bucket: Option<Bucket>,
    /// Requests that have no head of a reply yet, oldest first.
    in_flight: VecDeque<Flight>,
    sent: u64,
    /// How many of those have lost their client.
    orphans: usize,
    /// Since when it has had the body of some reply open whenever it was counted.
    streaming_since: Option<Moment>,
    session_until: Option<Moment>,
    completed: u32,
    errors: u32,
    latency: Duration,
}

struct Flight {
    number: u64,
    sent: Moment,
    /// How many were in flight, counting this one: all, and those that were not parked.
    level: u32,
    sharing: u32,
    /// The workers that the instance had shown by then.
    shown: u32,
    /// Whether it got in only after later requests, so that its place in the order says nothing.
    held_off: bool,
    orphaned: bool,
}

impl Slot {
    pub fn new(now: Moment, instance: Instance, workers: Workers, slowdown: Slowdown) -> Self {
        Self {
            instance: Arc::new(instance),
            standing: Standing::Open,
            share: 0.0,
            credit: 0.0,
            elsewhere: 0,
            workers,
            slowdown,
            watch: Watch::new(now),
            cpu: CpuRoom::default(),
            bucket: None,
            in_flight: VecDeque::new(),
            sent: 0,
            orphans: 0,
            streaming_since: None,
            session_until: None,
            completed: 0,
            errors: 0,
            latency: Duration::ZERO,
        }
    }

    pub fn follow(&mut self, now: Moment, target: &Target) {
        self.standing = if target.draining { Standing::Draining } else { Standing::Open };
        (self.share, self.cpu) = (target.share, target.cpu);
        self.slowdown.follow(now, target.cpu.exhausted);
        match (&mut self.bucket, target.rate) {
            (Some(bucket), Some(rate)) => bucket.set_rate(rate, now),
            (bucket, rate) => *bucket = rate.map(|rate| Bucket::new(rate, now)),
        }
    }

    pub fn is_open(&self) -> bool {
        self.standing == Standing::Open && self.instance.is_healthy()
    }

    pub fn is_rationed(&self) -> bool {
        self.bucket.is_some()
    }

    pub fn lacks_cpu(&self) -> bool {
        self.cpu.exhausted.is_some() || self.is_rationed()
    }

    pub fn in_flight(&self) -> u32 {
        self.in_flight.len() as u32
    }

    /// Its requests from all dispatchers, over those that it can serve at full speed. Below 1 it keeps up.
    pub fn load(&self) -> f64 {
        let at_full_speed = self.workers.at_once().min(self.cpu.requests.unwrap_or(u32::MAX)).max(1);
        f64::from(self.in_flight() + self.elsewhere) / f64::from(at_full_speed)
    }

    pub fn has_room(&mut self, now: Moment) -> bool {
        let (own, room) = (self.in_flight(), self.workers.room(now));
        // Each dispatcher may have one request there, or the first to fill an instance would keep it. And since each
        // counts workers by its own requests only, the count may be too low for them all.
        let has_worker =
            own < room && (own == 0 || self.workers.limit().is_none() || own + self.elsewhere < 2 * room - 1);
        let has_cpu = self.slowdown.room(now).is_none_or(|room| match self.sharing(now) {
            0 => true,
            sharing => sharing + self.elsewhere < room,
        });
        has_worker && has_cpu && self.bucket.as_mut().is_none_or(|bucket| bucket.has_token(now))
    }

    /// A session cannot use another instance, so it need not wait for this one to have room.
    pub fn takes_its_sessions(&mut self, now: Moment) -> bool {
        let may_be_busy = self.instance.health() == Health::Silent && self.watch.probing_for(now) < SESSION_PATIENCE;
        self.standing != Standing::Gone
            && (self.instance.is_healthy() || may_be_busy)
            && self.in_flight() < self.workers.room(now) + SESSION_QUEUE
            && self.bucket.as_mut().is_none_or(|bucket| bucket.has_credit(now))
    }

    /// The requests in flight that are not parked.
    pub fn sharing(&self, now: Moment) -> u32 {
        if self.in_flight.front().is_none_or(|oldest| now - oldest.sent < LONG) {
            return self.in_flight();
        }
        let parked_after = self.slowdown.parked_after();
        self.in_flight() - self.in_flight.partition_point(|flight| now - flight.sent >= parked_after) as u32
    }

    pub fn bind(&mut self, now: Moment, session: Option<Duration>) -> Binding {
        if let Some(bucket) = &mut self.bucket {
            bucket.take();
        }
        if self.in_flight.is_empty() {
            self.watch.owes_reply(now);
        }
        self.sent += 1;
        let (level, sharing) = (self.in_flight() + 1, self.sharing(now) + self.elsewhere + 1);
        let (number, shown) = (self.sent, self.workers.shown());
        self.in_flight.push_back(Flight { number, sent: now, level, sharing, shown, held_off: false, orphaned: false });
        self.session_until = session.map(|idle| now + idle);
        Binding { instance: self.instance.clone(), number: self.sent }
    }

    fn place_of(&self, binding: &Binding) -> Option<usize> {
        self.in_flight.binary_search_by_key(&binding.number, |flight| flight.number).ok()
    }

    pub fn orphan(&mut self, binding: &Binding) {
        if let Some(place) = self.place_of(binding) {
            self.orphans += usize::from(!std::mem::replace(&mut self.in_flight[place].orphaned, true));
        }
    }

    pub fn hold_off(&mut self, binding: &Binding) {
        if let Some(place) = self.place_of(binding) {
            self.in_flight[place].held_off = true;
            self.workers.retract(self.in_flight[place].shown);
        }
    }

    pub fn settle(&mut self, now: Moment, binding: &Binding, outcome: Outcome) {
        let Some(place) = self.place_of(binding) else { return };
        let Some(Flight { sent, level, sharing, held_off, orphaned, .. }) = self.in_flight.remove(place) else {
            return;
        };
        self.orphans -= usize::from(orphaned);
        let latency = now - sent;
        match outcome {
            Outcome::Replied { error } => {
                // Its node wants the time that a worker spent on it, without any wait for one.
                match self.workers.limit() {
                    Some(workers) if workers < sharing => self.count(latency * workers / sharing, error),
                    _ => self.count(latency, error),
                }
                self.watch.replied(now, latency);
                if !held_off {
                    let overtaken = self.in_flight.range(..place).filter(|flight| !flight.held_off).count() as u32;
                    self.workers.observe(now, Sample { level, overtaken, latency });
                }
                self.slowdown.observe(now, latency, sharing);
                if matches!(self.instance.health(), Health::Silent | Health::Unreachable) {
                    self.instance.set_health(Health::Healthy);
                }
                if error && self.instance.interface.health.is_some() {
                    self.watch.suspect();
                }
            }
            Outcome::HungUp => {
                self.count(latency, true);
                self.watch.suspect();
            }
            Outcome::Unreachable => self.instance.set_health(Health::Unreachable),
            Outcome::Withdrawn => {}
        }
    }

    fn count(&mut self, latency: Duration, error: bool) {
        self.completed += 1;
        self.errors += u32::from(error);
        self.latency += latency;
    }

    /// Says whether a probe is due. An instance that is gone matters only while it owes a reply.
    pub fn tend(&mut self, now: Moment, requests_wait: bool) -> bool {
        self.watch.fade();
        if self.instance.is_healthy() && self.watch.is_silent(now) {
            self.instance.set_health(Health::Silent);
        }
        let quiet = if self.cpu.requests.is_some_and(|most| most < self.in_flight()) { QUIET.1 } else { QUIET.0 };
        let is_held_up = requests_wait && self.is_open() && self.watch.quiet_for(now) >= quiet;
        if is_held_up && self.cpu.exhausted.is_none() && self.workers.may_widen(self.in_flight()) {
            // The probe goes first. More requests may overflow a short listen queue, which would look like a cut link.
            if self.watch.has_asked() {
                self.workers.widen(self.in_flight());
            } else {
                self.watch.suspect();
            }
        }
        let (owing, has_path) = (self.in_flight() > 0, self.instance.interface.health.is_some());
        (owing || self.standing != Standing::Gone)
            && self.watch.begin_probe(now, !self.instance.is_healthy(), owing, has_path)
    }

    pub fn probed(&mut self, now: Moment, found: Health) {
        if found == Health::Healthy && self.watch.quiet_for(now) >= QUIET.1 && self.cpu.exhausted.is_none() {
            self.workers.doubt(now, self.in_flight());
        }
        if self.watch.end_probe(now, found) {
            self.instance.set_health(found);
        }
    }

    /// Requests and streams that are open, and still have their clients.
    fn clients(&self) -> usize {
        (Arc::strong_count(&self.instance) - 1).saturating_sub(self.orphans + usize::from(self.watch.is_probing()))
    }

    fn in_use(&self, now: Moment) -> bool {
        self.clients() > 0 || (self.standing != Standing::Gone && self.session_until > Some(now))
    }

    pub fn needs_watching(&self, now: Moment) -> bool {
        self.in_use(now) || self.orphans > 0 || !self.instance.is_healthy()
    }

    pub fn is_finished(&self) -> bool {
        self.standing == Standing::Gone && self.completed == 0 && Arc::strong_count(&self.instance) == 1
    }

    fn condition(&mut self, now: Moment) -> Option<Condition> {
        let streams = self.clients() > self.in_flight.len() - self.orphans;
        self.streaming_since = streams.then(|| self.streaming_since.unwrap_or(now));
        let oldest = self.in_flight.iter().find(|flight| !flight.orphaned);
        match self.instance.health() {
            Health::Unreachable => Some(Condition::Unreachable),
            _ if oldest.is_some_and(|flight| now - flight.sent >= LONG) => Some(Condition::Working),
            Health::Silent => Some(Condition::Silent),
            _ if self.streaming_since.is_some_and(|since| now - since >= LONG) => Some(Condition::Streaming),
            _ => None,
        }
    }

    /// `None` if there is nothing to tell.
    pub fn take_traffic(&mut self, now: Moment) -> Option<InstanceTraffic> {
        let (condition, in_use) = (self.condition(now), self.in_use(now));
        (self.completed > 0 || in_use || condition.is_some()).then(|| InstanceTraffic {
            instance: self.instance.id,
            completed: std::mem::take(&mut self.completed).into(),
            errors: std::mem::take(&mut self.errors).into(),
            latency: std::mem::take(&mut self.latency),
            in_use: in_use || self.standing == Standing::Open,
            workers: self.workers.limit().map(f64::from),
            condition,
        })
    }
}

#[cfg(test)]
mod tests {
    use bourse_protocol::{HttpVersion, InstanceId, Interface};

    use super::*;

    /// Of 12 requests, the first 6 are answered last. The dispatcher learns why after `told_after` replies.
    fn workers_shown(told_after: Option<usize>) -> u32 {
        let interface = Interface { protocol: HttpVersion::Http1, health: None };
        let instance = Instance::new(InstanceId(1), ([127, 0, 0, 1], 1).into(), interface.into());
        let mut slot = Slot::new(Moment::default(), instance, Workers::default(), Slowdown::default());
        let bindings: Vec<_> = (0..12).map(|_| slot.bind(Moment::default(), None)).collect();
        let (early, late) = bindings.split_at(6);
        for (replies, binding) in late.iter().chain(early).enumerate() {
            if told_after == Some(replies) {
                early.iter().for_each(|binding| slot.hold_off(binding));
            }
            let now = Moment(Duration::from_millis(200) * (replies as u32 + 1));
            slot.settle(now, binding, Outcome::Replied { error: false });
            assert_eq!(slot.workers.at_once(), slot.workers.shown(), "requests this slow must not queue in it");
        }
        slot.workers.shown()
    }

    #[test]
    fn overtaking_requests_that_a_full_listen_queue_held_off_shows_no_workers() {
        assert!(workers_shown(None) >= 7);
        assert_eq!([workers_shown(Some(0)), workers_shown(Some(3))], [1, 1]);
    }
}
