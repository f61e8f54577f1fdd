//! One application's instances, and the choice among them.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use bourse_protocol::{InstanceId, InstanceTraffic, Interface, Route, Rps};

use super::bucket::Bucket;
use super::instance::Watch;
use super::{Health, Instance, Preference};

/// How many held requests an instance is given at once, to begin with.
const FIRST_WINDOW: u32 = 4;

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Open,
    /// Only sessions that are pinned to it.
    Draining,
    /// No longer in the route, and kept until its last request ends.
    Gone,
}

pub struct Slot {
    /// Each lease holds a reference, so the count says whether a request or stream is open.
    pub instance: Arc<Instance>,
    pub watch: Watch,
    standing: Standing,
    share: f64,
    /// How far behind its share it is, in requests.
    credit: f64,
    bucket: Option<Bucket>,
    /// Requests that have no head of a reply yet.
    awaiting: u32,
    /// The most that `awaiting` may reach by taking held requests. It widens while the instance keeps up.
    window: u32,
    quickest: Duration,
    session_until: Option<Instant>,
    completed: u32,
    errors: u32,
    latency: Duration,
}

impl Slot {
    fn new(instance: Instance, now: Instant) -> Self {
        Self {
            instance: Arc::new(instance),
            watch: Watch::new(now),
            standing: Standing::Open,
            share: 0.0,
            credit: 0.0,
            bucket: None,
            awaiting: 0,
            window: FIRST_WINDOW,
            quickest: Duration::MAX,
            session_until: None,
            completed: 0,
            errors: 0,
            latency: Duration::ZERO,
        }
    }

    fn is_open(&self) -> bool {
        self.standing == Standing::Open && self.instance.is_healthy()
    }

    fn has_room(&mut self, held: bool, now: Instant) -> bool {
        (!held || self.awaiting < self.window) && self.bucket.as_mut().is_none_or(|bucket| bucket.has_token(now))
    }

    fn in_use(&self, now: Instant) -> bool {
        Arc::strong_count(&self.instance) > 1 || (self.standing != Standing::Gone && self.session_until > Some(now))
    }

    /// Returns the probe's patience if one is due. An instance that is gone matters only while it owes a reply.
    pub fn begin_probe(&mut self, now: Instant) -> Option<Duration> {
        let owing = self.awaiting > 0;
        let has_path = self.instance.interface.health.is_some();
        let matters = owing || self.standing != Standing::Gone;
        matters.then(|| self.watch.begin_probe(!self.instance.is_healthy(), owing, has_path, now))?
    }

    pub fn lend(&mut self, session: Option<Duration>, now: Instant) -> Arc<Instance> {
        if let Some(bucket) = &mut self.bucket {
            bucket.take();
        }
        if self.awaiting == 0 {
            self.watch.owes_reply(now);
        }
        self.awaiting += 1;
        self.session_until = session.map(|idle| now + idle);
        self.instance.clone()
    }

    /// Ends the wait for one reply, whether or not it came.
    pub fn settle(&mut self) {
        self.awaiting -= 1;
    }

    pub fn count(&mut self, latency: Duration, error: bool) {
        self.completed += 1;
        self.errors += u32::from(error);
        self.latency += latency;
    }

    pub fn replied(&mut self, latency: Duration, backlog: bool, now: Instant) {
        self.watch.replied(latency, now);
        if self.instance.health() == Health::Silent {
            self.instance.set_health(Health::Healthy);
        }
        if backlog {
            self.quickest = self.quickest.min(latency);
            self.window = self.window.saturating_add(u32::from(latency <= 2 * self.quickest));
        }
    }

    /// Widens the window with time too, as requests that never end must not block it.
    pub fn pace(&mut self, backlog: bool) {
        if !backlog {
            (self.window, self.quickest) = (FIRST_WINDOW, Duration::MAX);
        } else if self.awaiting >= self.window {
            self.window += 1;
        }
    }
}

#[derive(Default)]
pub struct Slots(Vec<Slot>);

impl Slots {
    /// Keeps each instance's credit and tokens, so that frequent updates starve no small share.
    pub fn follow(&mut self, route: &Route, now: Instant) {
        for slot in &mut self.0 {
            slot.standing = Standing::Gone;
        }
        for (place, target) in route.targets.iter().enumerate() {
            let is_target =
                |slot: &Slot| slot.instance.id == target.instance && slot.instance.address == target.address;
            let known = self.0.get(place).filter(|slot| is_target(slot)).map(|_| place);
            let index = known.or_else(|| self.0.iter().position(is_target)).unwrap_or_else(|| {
                let interface = target.interface.clone().unwrap_or_else(|| Interface::of(&route.app.spec));
                self.0.push(Slot::new(Instance::new(target.instance, target.address, interface), now));
                self.0.len() - 1
            });
            let slot = &mut self.0[index];
            slot.standing = if target.draining { Standing::Draining } else { Standing::Open };
            slot.share = target.share;
            match (&mut slot.bucket, target.rate) {
                (Some(bucket), Some(rate)) => bucket.set_rate(rate, now),
                (bucket, rate) => *bucket = rate.map(|rate| Bucket::new(rate, now)),
            }
        }
        for slot in &self.0 {
            slot.instance.gone.store(slot.standing == Standing::Gone, Ordering::Relaxed);
        }
        self.forget_gone(now);
    }

    /// `held` says that the request comes from the queue.
    pub fn pick(&mut self, preference: Preference, held: bool, now: Instant) -> Option<&mut Slot> {
        let index = match preference {
            Preference::Any => self.by_share(None, held, now),
            Preference::Pinned(id) => self.pinned(id, now).or_else(|| self.by_share(None, held, now)),
            Preference::Not(id) => self.by_share(Some(id), held, now).or_else(|| self.by_share(None, held, now)),
        }?;
        Some(&mut self.0[index])
    }

    fn pinned(&mut self, id: InstanceId, now: Instant) -> Option<usize> {
        self.0.iter_mut().position(|slot| {
            slot.instance.id == id
                && slot.standing != Standing::Gone
                && slot.instance.is_healthy()
                && slot.bucket.as_mut().is_none_or(|bucket| bucket.has_credit(now))
        })
    }

    /// Smooth weighted round robin among the holders that have room, or else the least busy spare.
    fn by_share(&mut self, avoid: Option<InstanceId>, held: bool, now: Instant) -> Option<usize> {
        let mut holder: Option<(usize, f64)> = None;
        let mut spare: Option<(usize, u32)> = None;
        let mut total = 0.0;
        for (index, slot) in self.0.iter_mut().enumerate() {
            if !slot.is_open() || Some(slot.instance.id) == avoid || !slot.has_room(held, now) {
                continue;
            }
            if slot.share > 0.0 {
                slot.credit += slot.share;
                total += slot.share;
                if holder.is_none_or(|(_, credit)| slot.credit > credit) {
                    holder = Some((index, slot.credit));
                }
            } else if spare.is_none_or(|(_, awaiting)| slot.awaiting < awaiting) {
                spare = Some((index, slot.awaiting));
            }
        }
        let Some((index, _)) = holder else { return spare.map(|(index, _)| index) };
        self.0[index].credit -= total;
        Some(index)
    }

    /// What the instances that take new requests can serve together, or `None` if there are none.
    pub fn capacity(&self) -> Option<Rps> {
        let open = self.0.iter().filter(|slot| slot.is_open());
        open.map(|slot| slot.bucket.as_ref().map_or(Rps(f64::INFINITY), Bucket::rate)).reduce(|a, b| a + b)
    }

    pub fn of(&mut self, instance: &Arc<Instance>) -> &mut Slot {
        let slot = self.0.iter_mut().find(|slot| Arc::ptr_eq(&slot.instance, instance));
        slot.expect("a slot outlives every reference to its instance")
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Slot> {
        self.0.iter_mut()
    }

    /// Whether any instance is in use, or ejected and so to be probed.
    pub fn need_watching(&self, now: Instant) -> bool {
        self.0.iter().any(|slot| slot.in_use(now) || !slot.instance.is_healthy())
    }

    pub fn take_traffic(&mut self, now: Instant) -> Vec<InstanceTraffic> {
        let busy = self.0.iter_mut().filter(|slot| slot.completed > 0 || slot.in_use(now));
        let traffic = busy
            .map(|slot| InstanceTraffic {
                instance: slot.instance.id,
                completed: std::mem::take(&mut slot.completed).into(),
                errors: std::mem::take(&mut slot.errors).into(),
                latency: std::mem::take(&mut slot.latency),
                in_use: slot.standing == Standing::Open || slot.in_use(now),
            })
            .collect();
        self.forget_gone(now);
        traffic
    }

    fn forget_gone(&mut self, now: Instant) {
        self.0.retain(|slot| slot.standing != Standing::Gone || slot.completed > 0 || slot.in_use(now));
    }
}
