//! The CPU cost of a request and its time in an instance, from an application's CPU time and the dispatchers' counts.

use std::collections::BTreeMap;
use std::time::Duration;

use bourse_protocol::{MemberId, Moment};

use crate::pacing::{differs, fade};
use crate::tuning::{METER_MEMORY, METER_WINDOW};

/// No request is taken to be cheaper than this many seconds, so that a rate stays finite.
const LEAST_COST: f64 = 1e-6;
/// A cost is used once it rests on this many requests or this many seconds of CPU, and trusted after this many.
const ENOUGH: (f64, f64) = (3.0, 0.1);
const SURE: f64 = 20.0;
/// A window of this many requests, whose cost is off by this factor, shows that the requests have changed.
const SURPRISE: (f64, f64) = (5.0, 2.5);
/// It must also have this many seconds of CPU, or it may be only the cheap files of one page, or an error of reading.
const TELLING_CPU: f64 = 0.05;

/// Sums what requests took over windows that fade, so that a busy window outweighs many quiet ones.
#[derive(Default)]
pub struct Meter {
    /// The running total of CPU seconds, now and when the window opened.
    cpu: f64,
    opened: Option<(Moment, f64)>,
    /// What each dispatcher has counted in the window. They report at different times, so each has its own span.
    tallies: BTreeMap<MemberId, Tally>,
    /// The cores used without any request.
    idle: Option<f64>,
    sums: Sums,
    /// The requests and CPU seconds in all windows.
    evidence: (f64, f64),
}

/// Requests, and the seconds of CPU and of time that they took.
#[derive(Clone, Copy, Default)]
struct Sums {
    requests: f64,
    cpu: f64,
    time: f64,
}

#[derive(Default)]
struct Tally {
    completed: f64,
    latency: Duration,
    span: Duration,
}

impl Meter {
    /// One that starts from what an earlier daemon measured.
    pub fn known(cost: f64, latency: f64) -> Self {
        let sums = Sums { requests: SURE, cpu: SURE * cost, time: SURE * latency };
        Self { sums, evidence: (SURE, sums.cpu), ..Self::default() }
    }

    /// In seconds of this node's CPU.
    pub fn cost(&self) -> Option<f64> {
        let (requests, cpu) = self.evidence;
        let enough = requests >= ENOUGH.0 || requests > 0.0 && cpu >= ENOUGH.1;
        enough.then(|| (self.sums.cpu / self.sums.requests).max(LEAST_COST))
    }

    /// The same, once it is fit to tell other nodes.
    pub fn sure_cost(&self) -> Option<f64> {
        self.cost().filter(|_| self.evidence.0 >= SURE)
    }

    /// The seconds for which a request keeps a worker.
    pub fn latency(&self) -> Option<f64> {
        self.cost().map(|_| (self.sums.time / self.sums.requests).max(LEAST_COST))
    }

    /// The cores that one request in flight uses.
    pub fn intensity(&self) -> Option<f64> {
        Some(self.cost()? / self.latency()?)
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
    ///
    /// Returns the cores used in it, if it had requests.
    pub fn read(&mut self, now: Moment, unread: f64, senders: &[MemberId]) -> Option<f64> {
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
        let cpu = (cores - self.idle()) * seconds;
        self.add(Sums { requests, cpu, time: requests * waited / counted }, elapsed);
        Some(cores)
    }

    fn add(&mut self, window: Sums, elapsed: Duration) {
        let Sums { requests, cpu, time } = self.sums;
        let surprising = window.requests >= SURPRISE.0
            && window.cpu >= TELLING_CPU
            && self.cost().is_some_and(|cost| differs(cost, window.cpu / window.requests, 1.0 - 1.0 / SURPRISE.1));
        // What is kept of the past weighs no more than the window, in requests or in CPU.
        let kept = match surprising {
            true => (window.requests / requests).min(window.cpu / cpu.max(LEAST_COST)).min(1.0) / 2.0,
            false => fade(elapsed, METER_MEMORY),
        };
        self.sums = Sums {
            requests: kept * requests + window.requests,
            cpu: kept * cpu + window.cpu,
            time: kept * time + window.time,
        };
        self.evidence = (self.evidence.0 + window.requests, self.evidence.1 + window.cpu);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cost after 10 s of requests of 20 ms, and then one window of others.
    fn cost_after(requests: f64, cpu: f64) -> f64 {
        let mut meter = Meter::default();
        (0..20).for_each(|_| meter.add(Sums { requests: 5.0, cpu: 0.1, time: 0.1 }, METER_WINDOW));
        meter.add(Sums { requests, cpu, time: cpu }, METER_WINDOW);
        meter.cost().unwrap()
    }

    #[test]
    fn a_new_mix_replaces_the_cost_and_a_burst_of_cheap_requests_does_not() {
        assert!(cost_after(100.0, 0.1) < 0.002);
        assert!(cost_after(30.0, 0.0) > 0.01);
    }
}
