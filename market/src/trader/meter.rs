//! The CPU cost of a request, from an application's CPU time and the dispatchers' counts.

use std::collections::BTreeMap;
use std::time::Duration;

use bourse_protocol::{MemberId, Moment};

use crate::pacing::fade;
use crate::tuning::{METER_MEMORY, METER_WINDOW};

/// No request is taken to be cheaper than this many seconds, so that a rate stays finite.
const LEAST_COST: f64 = 1e-6;
/// A cost is not believed until it rests on this many requests, or this many seconds of CPU.
const ENOUGH: (f64, f64) = (20.0, 0.1);

/// Fits `CPU = idle + cost × rate` by least squares over windows that fade.
///
/// Least squares lets a busy window outweigh many quiet ones, whose CPU is mostly not the requests' doing.
#[derive(Default)]
pub struct Meter {
    /// The running total of CPU seconds, now and when the window opened.
    cpu: f64,
    opened: Option<(Moment, f64)>,
    /// What each dispatcher has counted in the window. They report at different times, so each has its own span.
    tallies: BTreeMap<MemberId, Tally>,
    /// The cores used without any request.
    idle: Option<f64>,
    /// Sums over the windows of rate × rate and of rate × cores.
    squares: f64,
    products: f64,
    /// The requests and CPU seconds in all windows.
    evidence: (f64, f64),
}

#[derive(Default)]
struct Tally {
    completed: f64,
    latency: Duration,
    span: Duration,
}

/// What an application did here between two readings.
#[derive(Clone, Copy)]
pub struct Window {
    /// Requests completed for each second.
    pub rate: f64,
    /// Their mean time, in seconds.
    pub latency: f64,
    pub cores: f64,
}

impl Meter {
    /// In seconds of this node's CPU.
    pub fn cost(&self) -> Option<f64> {
        let (requests, cpu) = self.evidence;
        let enough = requests >= ENOUGH.0 || requests > 0.0 && cpu >= ENOUGH.1;
        enough.then(|| (self.products / self.squares).max(LEAST_COST))
    }

    /// The cores that the application uses without any request.
    pub fn idle(&self) -> f64 {
        self.idle.unwrap_or(0.0)
    }

    pub fn add_cpu(&mut self, used: Duration) {
        self.cpu += used.as_secs_f64();
    }

    pub fn add_requests(&mut self, dispatcher: MemberId, completed: f64, latency: Duration, span: Duration) {
        let tally = self.tallies.entry(dispatcher).or_default();
        tally.completed += completed;
        tally.latency = tally.latency.saturating_add(latency);
        tally.span += span;
    }

    /// Drops the open window, whose CPU and requests cannot be matched.
    pub fn interrupt(&mut self) {
        self.opened = None;
    }

    /// Closes the window once all the `senders` have reported on it. `unread` is the CPU time not yet added.
    pub fn read(&mut self, now: Moment, unread: f64, senders: &[MemberId]) -> Option<Window> {
        let reading = (now, self.cpu + unread);
        let Some((opened, cpu_before)) = self.opened else {
            self.opened = Some(reading);
            self.tallies.clear();
            return None;
        };
        let elapsed = now - opened;
        let reported = |sender| self.tallies.get(sender).is_some_and(|tally| tally.span >= METER_WINDOW);
        if elapsed < METER_WINDOW || !senders.iter().all(reported) {
            return None;
        }
        let rate_of = |tally: &Tally| tally.completed / tally.span.max(METER_WINDOW).as_secs_f64();
        let (rate, seconds) = (self.tallies.values().map(rate_of).sum::<f64>(), elapsed.as_secs_f64());
        let requests = rate * seconds;
        // Slow requests use CPU long before they are counted.
        if requests == 0.0 && !senders.is_empty() {
            return None;
        }
        let add = |(count, time), tally: &Tally| (count + tally.completed, time + tally.latency.as_secs_f64());
        let (counted, waited) = self.tallies.values().fold((0.0, 0.0), add);
        self.opened = Some(reading);
        self.tallies.clear();
        let cores = (reading.1 - cpu_before).max(0.0) / seconds;
        if requests == 0.0 {
            // A burst of housekeeping must not hide the cost of later requests, so the baseline rises slowly.
            self.idle = Some(self.idle.map_or(cores, |idle| cores.min(idle + 0.1 * (cores - idle))));
            return None;
        }
        if cores < self.idle() {
            self.idle = None;
        }
        let (busy, past) = (cores - self.idle(), fade(elapsed, METER_MEMORY));
        self.squares = self.squares * past + rate * rate * seconds;
        self.products = self.products * past + rate * busy * seconds;
        self.evidence = (self.evidence.0 + requests, self.evidence.1 + busy * seconds);
        Some(Window { rate, latency: waited / counted, cores })
    }
}
