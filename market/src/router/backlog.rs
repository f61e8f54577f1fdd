//! Judges whether an application's instances keep up, and whether more of them have helped.

use std::time::Duration;

use bourse_protocol::{AppTraffic, Backlog};

use crate::pacing::{differs, fade};

const MEMORY: Duration = Duration::from_millis(500);
/// A mean wait is noticeable from this part of the reply time. In seconds, the first never is and the second always.
const NOTICEABLE: f64 = 0.2;
const WAITS: (f64, f64) = (0.01, 0.1);
/// A mean of fewer requests than this in the queue is chance.
const SHORTEST_QUEUE: f64 = 0.7;
/// Clients leave for reasons of their own, but seldom this many of them.
const LEAVING: f64 = 0.2;
/// One period counts for at most this many noticeable ones, so that a backlog is soon forgotten.
const WORST: f64 = 4.0;
/// What the instances can serve is measured over this many seconds and requests.
const STRETCH: (f64, f64) = (1.0, 20.0);
/// That measure is dropped once there has been no backlog for this long.
const RESPITE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct BacklogGauge {
    backlog: Backlog,
    /// Above 1, there is a backlog.
    pressure: f64,
    /// The requests that instances have in flight, on average.
    in_flight: f64,
    calm: Duration,
    stretch: Stretch,
    /// The first stretch that served about as many as the latest.
    plateau: Option<Stretch>,
    stubborn: bool,
    outage: Option<Outage>,
}

/// A time without any instance. The queue that it leaves says nothing about how many are needed.
#[derive(Clone, Copy)]
enum Outage {
    Lasting,
    /// There is an instance again, and this many requests are still queued.
    Ending(f64),
}

/// A time with a backlog throughout, and one number of instances.
#[derive(Clone, Copy, Default)]
struct Stretch {
    instances: usize,
    seconds: f64,
    completed: f64,
}

impl BacklogGauge {
    pub fn backlog(&self) -> Backlog {
        self.backlog
    }

    /// The backlog, if it shows that the instances are too few.
    pub fn shortage(&self) -> Backlog {
        if self.outage.is_some() { Backlog::None } else { self.backlog }
    }

    pub fn record(&mut self, traffic: Option<&AppTraffic>, demand: f64, instances: usize, elapsed: Duration) {
        self.follow_outage(traffic, instances);
        let (seconds, weight) = (elapsed.as_secs_f64(), 1.0 - fade(elapsed, MEMORY));
        let counts = traffic.iter().flat_map(|traffic| &traffic.instances);
        let (completed, time) =
            counts.fold((0.0, 0.0), |(count, time), it| (count + it.completed, time + it.latency.as_secs_f64()));
        self.in_flight += weight * (time / seconds - self.in_flight);
        let noticeable = (NOTICEABLE * self.in_flight).clamp(WAITS.0 * demand, WAITS.1 * demand).max(SHORTEST_QUEUE);
        let pressure = match traffic {
            None => 0.0,
            Some(traffic) if traffic.refused > 0.0 => WORST,
            Some(traffic) => {
                let leaving = traffic.abandoned / (LEAVING * demand * seconds).max(0.5);
                (traffic.waited.as_secs_f64() / seconds / noticeable).max(leaving).min(WORST)
            }
        };
        self.pressure += weight * (pressure - self.pressure);

        if self.pressure < if self.backlog.is_none() { 1.0 } else { 0.5 } {
            (self.backlog, self.stretch) = (Backlog::None, Stretch::default());
            self.calm += elapsed;
            if self.calm > RESPITE {
                (self.plateau, self.stubborn) = (None, false);
            }
            return;
        }
        self.calm = Duration::ZERO;
        // While the queue is empty, the instances serve what comes and not what they could.
        if self.stretch.instances != instances || pressure < WORST {
            self.stretch = Stretch { instances, ..Stretch::default() };
        } else {
            self.extend_stretch(seconds, completed);
        }
        self.backlog = if self.stubborn { Backlog::Stubborn } else { Backlog::Some };
    }

    /// An outage is over once its queue has stopped shrinking, and the instances are judged afresh from then.
    fn follow_outage(&mut self, traffic: Option<&AppTraffic>, instances: usize) {
        let (waiting, refused) = traffic.map_or((0.0, 0.0), |traffic| (traffic.waiting, traffic.refused));
        self.outage = match self.outage {
            _ if instances == 0 => Some(Outage::Lasting),
            None => None,
            Some(Outage::Lasting) => Some(Outage::Ending(waiting)),
            Some(Outage::Ending(before)) if waiting < before && refused == 0.0 => Some(Outage::Ending(waiting)),
            Some(Outage::Ending(_)) => {
                self.pressure = 0.0;
                None
            }
        };
    }

    fn extend_stretch(&mut self, seconds: f64, completed: f64) {
        self.stretch.seconds += seconds;
        self.stretch.completed += completed;
        let latest = self.stretch;
        if latest.seconds < STRETCH.0 - 1e-6 || latest.completed < STRETCH.1 {
            return;
        }
        self.stretch = Stretch { instances: latest.instances, ..Stretch::default() };
        let rate = |stretch: Stretch| stretch.completed / stretch.seconds;
        match self.plateau {
            Some(first) if !differs(rate(first), rate(latest), 0.25) => {
                self.stubborn |= latest.instances >= 2 * first.instances;
            }
            _ => (self.plateau, self.stubborn) = (Some(latest), false),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether each period shows a shortage, given its instances and the requests in its queue.
    fn shortages<const N: usize>(periods: [(usize, f64); N]) -> [bool; N] {
        let (mut gauge, period) = (BacklogGauge::default(), Duration::from_millis(200));
        periods.map(|(instances, waiting)| {
            let unqueued = AppTraffic::unqueued("shop".parse().unwrap(), 10.0, 0.0, Vec::new());
            let traffic = AppTraffic { waiting, waited: period.mul_f64(waiting), ..unqueued };
            gauge.record(Some(&traffic), 50.0, instances, period);
            !gauge.shortage().is_none()
        })
    }

    #[test]
    fn the_queue_for_a_first_instance_is_a_shortage_only_if_that_instance_cannot_clear_it() {
        assert_eq!(shortages([(0, 40.0), (0, 50.0), (1, 45.0), (1, 20.0), (1, 0.0), (1, 0.0)]), [false; 6]);
        assert_eq!(shortages([(0, 40.0), (1, 45.0), (1, 50.0)]), [false, false, true]);
    }
}
