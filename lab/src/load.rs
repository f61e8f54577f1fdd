//! Requests that come at random and never wait for replies, as a crowd sends them.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::Method;
use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::arrivals::gap;
use crate::http::{PATIENCE, raise_descriptor_limit};
use crate::{Browser, Tally};

/// A longer gap between requests is as good as endless, and might not fit in an `Instant`.
const LONGEST_GAP_S: f64 = 1e9;

/// Stops when it is dropped.
pub struct Load {
    rate: watch::Sender<f64>,
    tally: Arc<Mutex<Tally>>,
    in_flight: TaskTracker,
    pacer: AbortOnDropHandle<()>,
}

impl Load {
    pub fn get(dispatcher: SocketAddr, host: &str, path: &str, rps: f64) -> Self {
        Self::start(dispatcher, Method::GET, host, path, rps)
    }

    /// A dispatcher may not send these twice, so no failure of an instance is hidden by a retry.
    pub fn post(dispatcher: SocketAddr, host: &str, path: &str, rps: f64) -> Self {
        Self::start(dispatcher, Method::POST, host, path, rps)
    }

    fn start(dispatcher: SocketAddr, method: Method, host: &str, path: &str, rps: f64) -> Self {
        raise_descriptor_limit();
        // The same on each run, but not in step with the load on another application.
        let seed = BuildHasherDefault::<DefaultHasher>::default().hash_one((&method, host, path));
        let (rate, current_rate) = watch::channel(rps);
        let (tally, in_flight) = (Arc::<Mutex<Tally>>::default(), TaskTracker::new());
        let request = Arc::new((Browser::new(dispatcher), method, host.to_owned(), path.to_owned(), tally.clone()));
        let tracker = in_flight.clone();
        let pacer = tokio::spawn(pace(current_rate, StdRng::seed_from_u64(seed), move |due| {
            let request = request.clone();
            tracker.spawn(async move {
                let (browser, method, host, path, tally) = &*request;
                tally.lock().sent += 1;
                let outcome = browser.time(method.clone(), host, path, due, PATIENCE).await;
                tally.lock().count(&outcome);
            });
        }));
        Self { rate, tally, in_flight, pacer: AbortOnDropHandle::new(pacer) }
    }

    pub fn set_rate(&self, rps: f64) {
        self.rate.send_replace(rps);
    }

    pub fn tally(&self) -> Tally {
        self.tally.lock().clone()
    }

    /// The part of the replies in the next `window` that were successes.
    pub async fn served_part(&self, window: Duration) -> f64 {
        let before = self.tally();
        tokio::time::sleep(window).await;
        let after = self.tally();
        let served = after.served - before.served;
        served as f64 / (served + after.refused - before.refused + after.failed() - before.failed()).max(1) as f64
    }

    /// Stops sending, and waits for the last replies.
    pub async fn finish(self) -> Tally {
        self.pacer.abort();
        self.in_flight.close();
        self.in_flight.wait().await;
        self.tally()
    }
}

/// Calls `send` with the time at which each request is due. After a stall, it sends all that fell due meanwhile.
async fn pace(mut rate: watch::Receiver<f64>, mut random: StdRng, send: impl Fn(Instant)) {
    let mut last = Instant::now();
    loop {
        let due = last + Duration::from_secs_f64(gap(&mut random, *rate.borrow_and_update()).min(LONGEST_GAP_S));
        tokio::select! {
            biased;
            () = sleep_until(due) => {
                send(due);
                last = due;
            }
            // Arrivals have no memory, so drawing the gap again does not skew them.
            Ok(()) = rate.changed() => last = Instant::now(),
        }
    }
}
