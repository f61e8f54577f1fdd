//! Requests at a steady rate that does not wait for replies, as a crowd sends them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::{Method, StatusCode};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::{Browser, Reply};

const TICK: Duration = Duration::from_millis(5);
/// Past this the crowd waits too, rather than run out of descriptors.
const MOST_IN_FLIGHT: usize = 400;

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub sent: u64,
    pub served: u64,
    /// Answered 503, as a dispatcher sheds load.
    pub refused: u64,
    /// Any other outcome, and how often.
    pub failures: BTreeMap<String, u64>,
}

impl Tally {
    pub fn failed(&self) -> u64 {
        self.failures.values().sum()
    }

    fn count(&mut self, outcome: anyhow::Result<Reply>) {
        match outcome.map(|reply| reply.status) {
            Ok(status) if status.is_success() => self.served += 1,
            Ok(StatusCode::SERVICE_UNAVAILABLE) => self.refused += 1,
            Ok(status) => *self.failures.entry(status.to_string()).or_default() += 1,
            Err(error) => *self.failures.entry(format!("{error:#}")).or_default() += 1,
        }
    }
}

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
        let (rate, current_rate) = watch::channel(rps);
        let (tally, in_flight) = (Arc::<Mutex<Tally>>::default(), TaskTracker::new());
        let request = Arc::new((Browser::new(dispatcher), method, host.to_owned(), path.to_owned(), tally.clone()));
        let tracker = in_flight.clone();
        let pacer = tokio::spawn(pace(current_rate, move || {
            if tracker.len() < MOST_IN_FLIGHT {
                let request = request.clone();
                tracker.spawn(async move {
                    let (browser, method, host, path, tally) = &*request;
                    tally.lock().sent += 1;
                    let outcome = browser.send(method.clone(), host, path).await;
                    tally.lock().count(outcome);
                });
            }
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

async fn pace(rate: watch::Receiver<f64>, send: impl Fn()) {
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let (mut last, mut owed) = (Instant::now(), 0.0);
    loop {
        ticks.tick().await;
        // A stall of this process is not made up for with a burst.
        owed += *rate.borrow() * std::mem::replace(&mut last, Instant::now()).elapsed().min(TICK * 20).as_secs_f64();
        while owed >= 1.0 {
            owed -= 1.0;
            send();
        }
    }
}
