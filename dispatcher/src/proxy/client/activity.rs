//! What each client's connection is doing, and the timeouts that follow from it.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::rc::Rc;
use std::task::{Context, Waker};
use std::time::Duration;

use slab::Slab;

use crate::Limits;
use crate::proxy::worker::PULSE;

/// After this long an idle connection gives up its buffers. While draining it is closed then, and no sooner, so that a
/// client in mid-conversation is told by a reply and does not race with the close.
const REST_AFTER: Duration = Duration::from_secs(1);
/// One in this many connections is closed when there is no room for another.
const EVICTED_PART: usize = 16;

/// What a connection is asked to do, from the mildest.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Order {
    #[default]
    Serve,
    Rest,
    /// Finish the open requests, and take no more.
    Finish,
    Abort,
}

/// Counts pulses while a condition holds.
#[derive(Default)]
struct Stopwatch(Cell<Option<u32>>);

impl Stopwatch {
    fn restart_if(&self, running: bool) {
        self.0.set(running.then_some(0));
    }

    fn run_if(&self, running: bool) {
        self.0.set(running.then(|| self.0.get().unwrap_or(0)));
    }

    fn elapsed(&self) -> Option<Duration> {
        self.0.get().map(|pulses| PULSE * pulses)
    }

    fn tick(&self) -> Duration {
        let elapsed = self.elapsed().unwrap_or_default();
        self.0.set(self.0.get().map(|pulses| pulses + 1));
        elapsed
    }
}

#[derive(Default)]
pub struct Activity {
    requests: Cell<u32>,
    idle: Stopwatch,
    head: Stopwatch,
    upload: Stopwatch,
    write: Stopwatch,
    /// Runs while an HTTP/2 client's flow control holds up a reply, and no other moves.
    window: Stopwatch,
    /// Whether all that was written has been flushed since this was last cleared.
    pub flushed: Cell<bool>,
    pub multiplexed: Cell<bool>,
    /// Whether the client may still be sending a body that nobody will read.
    pub unread_upload: Cell<bool>,
    order: Cell<Order>,
    task: RefCell<Option<Waker>>,
}

impl Activity {
    pub fn request_began(&self) {
        self.requests.update(|requests| requests + 1);
        self.idle.run_if(false);
        self.head.run_if(false);
    }

    pub fn request_ended(&self) {
        self.requests.update(|requests| requests - 1);
        self.idle.run_if(self.requests.get() == 0);
    }

    pub fn received(&self) {
        if self.requests.get() == 0 && !self.multiplexed.get() {
            self.head.run_if(true);
        }
    }

    pub fn shook_hands(&self) {
        self.head.run_if(false);
    }

    pub fn switched_to_http2(&self) {
        self.multiplexed.set(true);
        self.head.run_if(false);
    }

    pub fn awaiting_upload(&self, awaiting: bool) {
        self.upload.run_if(awaiting);
    }

    pub fn upload_ended(&self, complete: bool) {
        self.upload.run_if(false);
        self.unread_upload.set(!complete);
    }

    pub fn awaiting_write(&self, awaiting: bool) {
        self.write.run_if(awaiting);
        // The end of a reply may still be on its way out after its request has ended.
        if !self.multiplexed.get() {
            self.idle.restart_if(!awaiting && self.requests.get() == 0);
        }
    }

    pub fn awaiting_flush(&self, awaiting: bool) {
        self.flushed.set(!awaiting);
        if awaiting || self.write.elapsed().is_some() {
            self.awaiting_write(awaiting);
        }
    }

    pub fn awaiting_window(&self, awaiting: bool) {
        self.window.restart_if(awaiting && self.multiplexed.get());
    }

    pub fn has_requests(&self) -> bool {
        self.requests.get() > 0
    }

    /// Whether nothing is on its way in or out.
    pub fn is_quiet(&self) -> bool {
        self.idle.elapsed().is_some() && self.head.elapsed().is_none()
    }

    /// The standing order. The task is woken when it changes.
    pub fn order(&self, cx: &Context<'_>) -> Order {
        self.task.borrow_mut().get_or_insert_with(|| cx.waker().clone());
        self.order.get()
    }

    pub fn resume(&self) {
        if self.order.get() == Order::Rest {
            self.order.set(Order::Serve);
        }
    }

    fn give(&self, order: Order) {
        if order > self.order.get() {
            self.order.set(order);
            if let Some(task) = &*self.task.borrow() {
                task.wake_by_ref();
            }
        }
    }

    fn tick(&self, limits: &Limits, draining: bool) {
        let (idle, head) = (self.idle.tick(), self.head.tick());
        let stalled = self.upload.tick().max(self.write.tick()).max(self.window.tick());
        let resting = idle >= REST_AFTER && self.is_quiet();
        if head >= limits.head || stalled >= limits.stall || idle >= limits.idle + limits.head {
            self.give(Order::Abort);
        } else if (idle >= limits.idle && self.is_quiet()) || (draining && (resting || self.multiplexed.get())) {
            self.give(Order::Finish);
        } else if resting {
            self.give(Order::Rest);
        }
    }
}

/// A worker's connections.
#[derive(Default)]
pub struct Clients(RefCell<Slab<Rc<Activity>>>);

impl Clients {
    pub fn len(&self) -> usize {
        self.0.borrow().len()
    }

    pub(super) fn add(&self) -> (usize, Rc<Activity>) {
        let activity = Rc::new(Activity::default());
        activity.idle.run_if(true);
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

    /// Closes the connections that have gone longest without a request, be they idle or slow with a head.
    pub fn evict(&self) {
        let clients = self.0.borrow();
        let idle = |activity: &Activity| activity.idle.elapsed().filter(|idle| *idle > PULSE);
        let mut idlers: Vec<_> = clients.iter().filter_map(|(_, activity)| Some((idle(activity)?, activity))).collect();
        idlers.sort_unstable_by_key(|(idle, _)| Reverse(*idle));
        for (_, activity) in idlers.into_iter().take(clients.len().div_ceil(EVICTED_PART)) {
            activity.give(Order::Abort);
        }
    }
}
