//! Limits an instance that starts every request at once, when it runs out of CPU.
//!
//! Its requests then share the CPU, so twice as many take twice as long. It gets as many as it can serve in little more
//! than its usual reply time. Means are geometric, so that a few dear requests do not move them.

use std::time::Duration;

use bourse_protocol::Moment;

/// Replies may take this many times as long as usual, and in any case this many seconds.
const TOLERANCE: f64 = 1.5;
const HARMLESS: f64 = 0.02;
/// A request is taken for a long poll, which needs no CPU, after this many tolerable times and seconds.
const PARKED: (f64, f64) = (20.0, 2.0);
/// Once the instance has CPU to spare its limit doubles this often, so that a lull does not let the whole queue in.
const DOUBLING: Duration = Duration::from_millis(250);
const DOUBLINGS: u32 = 12;
/// The usual time may have been learned in a flood. So while the CPU stays out it falls, by a factor of e in this time.
const DOUBT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Slowdown {
    /// A reply's time while there is CPU to spare.
    usual: LogMean,
    /// A reply's time, over the requests that shared the instance with it.
    pace: LogMean,
    /// Its cores when it was last out of CPU, and when that ended.
    exhaustion: Option<(u32, Option<Moment>)>,
    observed: Moment,
}

impl Slowdown {
    /// What a new instance of the same application starts from.
    pub fn inherit(&self) -> Self {
        Self { usual: self.usual, pace: self.pace, ..Self::default() }
    }

    pub fn follow(&mut self, now: Moment, exhausted: Option<u32>) {
        match (exhausted, &mut self.exhaustion) {
            (Some(cores), _) => self.exhaustion = Some((cores.max(1), None)),
            (None, Some((_, ended))) => _ = ended.get_or_insert(now),
            (None, None) => {}
        }
    }

    /// `sharing` counts the requests in flight that were not parked when this one was sent.
    pub fn observe(&mut self, now: Moment, latency: Duration, sharing: u32) {
        let gap = now - std::mem::replace(&mut self.observed, now);
        let cores = self.exhaustion.filter(|(_, ended)| ended.is_none()).map(|(cores, _)| cores);
        let latency = if cores.is_some() { latency.min(self.parked_after()) } else { latency };
        let log = latency.as_secs_f64().max(1e-6).ln();
        self.pace.add(log - f64::from(sharing).ln(), 1.0 / 32.0);
        match cores {
            Some(cores) if sharing > cores => self.usual.log -= gap.min(latency).div_duration_f64(DOUBT),
            // Word that the CPU has run out comes late, and the slow replies before it must not become usual.
            None if sharing > 1 => self.usual.add(log, 1.0 / 256.0),
            _ => self.usual.add(log, 1.0 / 32.0),
        }
    }

    /// The most requests in flight, leaving out those that are parked. `None` while it has CPU to spare.
    pub fn room(&mut self, now: Moment) -> Option<u32> {
        let (cores, ended) = self.exhaustion?;
        let doublings = ended.map_or(0.0, |ended| 1.0 + (now - ended).div_duration_f64(DOUBLING)) as u32;
        if doublings > DOUBLINGS {
            self.exhaustion = None;
            return None;
        }
        let room = self.pace.value().map_or(0, |pace| (self.tolerable() / pace) as u32);
        Some(room.max(cores).saturating_mul(1 << doublings))
    }

    pub fn usual(&self) -> Option<Duration> {
        self.usual.value().map(Duration::from_secs_f64)
    }

    pub fn parked_after(&self) -> Duration {
        Duration::from_secs_f64((PARKED.0 * self.tolerable()).max(PARKED.1))
    }

    fn tolerable(&self) -> f64 {
        self.usual.value().map_or(HARMLESS, |usual| (TOLERANCE * usual).max(HARMLESS))
    }
}

/// A fading mean of logarithms.
#[derive(Clone, Copy, Default)]
struct LogMean {
    log: f64,
    /// The sum of the weights so far, up to 1.
    weight: f64,
}

impl LogMean {
    fn add(&mut self, log: f64, weight: f64) {
        self.weight += weight * (1.0 - self.weight);
        self.log += (log - self.log) * weight / self.weight;
    }

    fn value(&self) -> Option<f64> {
        (self.weight > 0.0).then(|| self.log.exp())
    }
}
