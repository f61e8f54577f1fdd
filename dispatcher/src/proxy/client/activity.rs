//! What each client's connection is doing, and the timeouts that follow from it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::{Context, Waker};
use std::time::Duration;

use crate::Limits;
use crate::limits::{MIN_UPLOAD_RATE, UPLOAD_WINDOW};
use crate::proxy::worker::PULSE;

/// While draining, a connection is closed once it has idled for this long, and no sooner, so that a client in
/// mid-conversation is told by a reply and does not race with the close.
const LULL: Duration = Duration::from_secs(1);
/// The memory of a request's own state, and of the buffers behind a write that the client does not take.
const REQUEST_BYTES: usize = 4 * 1024;
const WRITE_BYTES: usize = 128 * 1024;

/// What the body of a request is doing.
#[derive(Clone, Copy, PartialEq)]
pub enum Uploading {
    /// It waits for an instance to take more.
    Unread,
    /// It waits for the client, which must keep up.
    Awaited,
    /// It waits for the client, which may take its time.
    Streaming,
}

/// What a connection is asked to do, from the mildest.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Order {
    #[default]
    Serve,
    /// Finish the open requests, and take no more.
    Finish,
    Abort,
}

/// Counts pulses while a condition holds.
#[derive(Default)]
struct Stopwatch(Cell<Option<u32>>);

impl Stopwatch {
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
    requests: Cell<usize>,
    idle: Stopwatch,
    head: Stopwatch,
    write: Stopwatch,
    /// How many there are of each kind of `Uploading`.
    uploads: [Cell<u32>; 3],
    /// How far the awaited uploads have fallen behind the least rate.
    arrears: Cell<Duration>,
    /// The sum of its `Held`s.
    held: Cell<usize>,
    /// Bytes that were read from the socket and wait to be parsed.
    pub unread: Cell<usize>,
    /// The most that HTTP/2 can have taken in for uploads that nobody reads.
    received: Cell<usize>,
    multiplexed: Cell<bool>,
    order: Cell<Order>,
    task: RefCell<Option<Waker>>,
}

impl Activity {
    pub fn opened(&self) {
        self.idle.run_if(true);
    }

    pub fn request_began(&self) {
        self.requests.update(|requests| requests + 1);
        self.idle.run_if(false);
        self.head.run_if(false);
    }

    pub fn request_ended(&self) {
        self.requests.update(|requests| requests - 1);
        self.idle.run_if(self.requests.get() == 0);
    }

    pub fn awaiting_head(&self, awaiting: bool) {
        self.head.run_if(awaiting);
    }

    pub fn switched_to_http2(&self) {
        self.multiplexed.set(true);
        self.head.run_if(false);
    }

    pub fn received(&self, bytes: usize) {
        self.received.update(|received| received.saturating_add(bytes));
    }

    pub fn upload_changed(&self, from: Option<Uploading>, to: Option<Uploading>) {
        from.inspect(|&from| self.uploads(from).update(|count| count - 1));
        to.inspect(|&to| self.uploads(to).update(|count| count + 1));
        if to.is_none() && !self.awaits_upload() {
            self.arrears.take();
        }
    }

    /// The uploads of a connection must keep to the least rate on average. None can pay in advance.
    pub fn uploaded(&self, bytes: usize) {
        let rate = MIN_UPLOAD_RATE * self.uploads(Uploading::Awaited).get().max(1);
        self.arrears.update(|arrears| arrears.saturating_sub(Duration::from_secs(bytes as u64) / rate));
    }

    pub fn awaits_upload(&self) -> bool {
        self.uploads(Uploading::Awaited).get() > 0
    }

    pub fn has_uploads(&self) -> bool {
        self.uploads.iter().any(|count| count.get() > 0)
    }

    fn uploads(&self, kind: Uploading) -> &Cell<u32> {
        &self.uploads[kind as usize]
    }

    pub fn awaiting_write(&self, awaiting: bool) {
        self.write.run_if(awaiting);
    }

    /// Whether the socket takes no more for now.
    pub fn is_backed_up(&self) -> bool {
        self.write.elapsed().is_some()
    }

    pub fn idle(&self) -> Option<Duration> {
        self.idle.elapsed()
    }

    /// About how much memory its requests and replies take.
    pub fn memory(&self) -> usize {
        let writing = if self.is_backed_up() { WRITE_BYTES } else { 0 };
        let received = self.received.get().min(self.uploads(Uploading::Unread).get() as usize * UPLOAD_WINDOW);
        self.requests.get() * REQUEST_BYTES + self.held.get() + self.unread.get() + writing + received
    }

    /// The standing order. The task is woken when it changes.
    pub fn order(&self, cx: &Context<'_>) -> Order {
        self.task.borrow_mut().get_or_insert_with(|| cx.waker().clone());
        self.order.get()
    }

    pub fn give(&self, order: Order) {
        if order > self.order.get() {
            self.order.set(order);
            self.wake();
        }
    }

    pub fn wake(&self) {
        self.task.borrow().as_ref().map(Waker::wake_by_ref);
    }

    /// Wakes an HTTP/1 connection after another task has read its socket, and so has taken its place as the reader.
    pub fn wake_unless(&self, cx: &Context<'_>) {
        if !self.multiplexed.get() && !self.task.borrow().as_ref().is_some_and(|task| task.will_wake(cx.waker())) {
            self.wake();
        }
    }

    pub fn tick(&self, limits: &Limits, draining: bool) {
        let (idle, head) = (self.idle.tick(), self.head.tick());
        let stalled = self.arrears.get().max(self.write.tick());
        if self.awaits_upload() {
            self.arrears.update(|arrears| arrears + PULSE);
        }
        if self.uploads(Uploading::Unread).get() == 0 {
            self.received.take();
        }
        let lull = if self.head.elapsed().is_none() { idle } else { Duration::ZERO };
        if head >= limits.head || stalled >= limits.stall || idle >= limits.idle + limits.head {
            self.give(Order::Abort);
        } else if lull >= limits.idle || (draining && (lull >= LULL || self.multiplexed.get())) {
            self.give(Order::Finish);
        }
    }
}

/// Memory that counts against a connection for as long as this lives.
pub struct Held {
    activity: Rc<Activity>,
    bytes: usize,
}

impl Held {
    pub fn new(activity: &Rc<Activity>, bytes: usize) -> Self {
        activity.held.update(|held| held + bytes);
        Self { activity: activity.clone(), bytes }
    }

    pub fn set(&mut self, bytes: usize) {
        self.activity.held.update(|held| held + bytes - self.bytes);
        self.bytes = bytes;
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.set(0);
    }
}
