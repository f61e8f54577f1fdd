//! Learning that an application cannot use the CPU that it is given, because of one thread or of waiting.

use std::time::Duration;

use bourse_protocol::Moment;

use super::meter::Window;

/// Requests queue if this many are in an instance at once, and take this many times their least time.
const CROWD: f64 = 3.0;
const SLOWDOWN: f64 = 4.0;
/// An instance or node that uses this part of its CPU is short of it.
pub const BUSY: f64 = 0.85;
/// Replies that are slowed beyond this many seconds wait behind a backlog, and not just behind chance arrivals.
const BACKLOG_LATENCY: f64 = 0.25;
/// How long a backlog is believed in without a later window to show it.
const BACKLOG_LIFE: Duration = Duration::from_secs(10);
/// A sign must last for two windows and this long.
const PERSISTENCE: Duration = Duration::from_millis(1500);
/// The part of its greatest throughput that an instance is booked to, which leaves it a short queue.
const COMFORT: f64 = 0.8;
/// How long a ceiling stands without any queue to confirm it, and how long a false one is not learned again.
const BELIEF: Duration = Duration::from_secs(3600);
const DISTRUST: Duration = Duration::from_secs(600);

/// The most requests for each second that one instance completes.
///
/// A ceiling makes the trader add instances. If requests are then as slow as before although each instance has fewer,
/// the limit lies elsewhere, such as in a database, and the ceiling is dropped.
#[derive(Default)]
pub struct Saturation {
    ceiling: Option<Ceiling>,
    least_latency: Option<f64>,
    /// The sign that the last window showed, and since when it has been seen.
    sign: Option<(Sign, Moment)>,
    /// When a ceiling last proved false.
    refuted: Option<Moment>,
    backlog_until: Option<Moment>,
}

#[derive(Clone, Copy)]
struct Ceiling {
    rate: f64,
    latency: f64,
    confirmed: Moment,
}

#[derive(Clone, Copy, PartialEq)]
enum Sign {
    Queueing,
    NoFaster,
}

/// What the instances had to work with during a window.
pub struct Conditions {
    pub instances: f64,
    /// Requests for each second that were routed to them.
    pub sent: f64,
    /// The cores of this node that they could have had.
    pub cpu: f64,
    /// Whether the node as a whole was short of CPU, which explains any queue.
    pub node_is_busy: bool,
}

impl Saturation {
    /// The rate to book one instance to.
    pub fn rate(&self) -> Option<f64> {
        self.ceiling.map(|ceiling| COMFORT * ceiling.rate)
    }

    /// The rate that one instance reaches when pressed.
    pub fn utmost(&self) -> Option<f64> {
        self.ceiling.map(|ceiling| ceiling.rate)
    }

    /// Until when its requests are taken to be queued for want of the node's CPU.
    pub fn backlog_until(&self) -> Option<Moment> {
        self.backlog_until
    }

    pub fn observe(&mut self, now: Moment, window: Window, conditions: Conditions) {
        let rate = window.rate / conditions.instances;
        let least = *self.least_latency.insert(self.least_latency.map_or(window.latency, |l| l.min(window.latency)));
        let crowd = rate * window.latency;
        // One that has been crowded from its first request gives no comparison, so it is tried with a second instance.
        let untried = self.ceiling.is_none() && self.refuted.is_none();
        let waiting = untried && crowd > 2.0 * CROWD * (window.cores / conditions.instances).max(1.0);
        let queueing =
            waiting || crowd > CROWD && window.latency > SLOWDOWN * least || window.rate < 0.85 * conditions.sent;
        let is_slowed = window.latency > BACKLOG_LATENCY.max(SLOWDOWN * least);
        self.backlog_until = (conditions.node_is_busy && crowd > CROWD && is_slowed).then(|| now + BACKLOG_LIFE);

        let sign = match self.ceiling {
            _ if conditions.node_is_busy || window.cores > BUSY * conditions.cpu || crowd < 1.0 => None,
            Some(ceiling) if rate < 0.7 * ceiling.rate => {
                (window.latency > 0.7 * ceiling.latency).then_some(Sign::NoFaster)
            }
            _ => queueing.then_some(Sign::Queueing),
        };
        let since = self.sign.filter(|(last, _)| Some(*last) == sign).map(|(_, since)| since);
        self.sign = sign.map(|sign| (sign, since.unwrap_or(now)));
        match sign.filter(|_| since.is_some_and(|since| now - since >= PERSISTENCE)) {
            Some(Sign::Queueing) if self.refuted.is_none_or(|then| now - then > DISTRUST) => {
                let rate = self.ceiling.map_or(rate, |known| known.rate.max(rate));
                self.ceiling = Some(Ceiling { rate, latency: window.latency, confirmed: now });
            }
            Some(Sign::NoFaster) => (self.ceiling, self.refuted) = (None, Some(now)),
            _ => {}
        }
        self.ceiling.take_if(|ceiling| now - ceiling.confirmed > BELIEF || rate > 1.5 * ceiling.rate);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Replies that are quick at first and then take two seconds, while half the CPU on offer goes unused.
    fn after_queueing(node_is_busy: bool) -> Saturation {
        let mut saturation = Saturation::default();
        for (second, latency) in [0.01, 2.0, 2.0, 2.0, 2.0].into_iter().enumerate() {
            let conditions = Conditions { instances: 1.0, sent: 20.0, cpu: 0.2, node_is_busy };
            let now = Moment(Duration::from_secs(second as u64));
            saturation.observe(now, Window { rate: 20.0, cores: 0.1, latency }, conditions);
        }
        saturation
    }

    #[test]
    fn a_queue_on_an_idle_node_is_the_applications_ceiling() {
        let saturation = after_queueing(false);
        assert_eq!((saturation.utmost(), saturation.backlog_until()), (Some(20.0), None));
    }

    #[test]
    fn a_queue_on_a_full_node_is_a_backlog() {
        let saturation = after_queueing(true);
        assert!(saturation.utmost().is_none() && saturation.backlog_until().is_some());
    }
}
