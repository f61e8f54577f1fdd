//! A rate of arrivals that is steady under noise and quick after a surge.

use std::time::Duration;

use crate::pacing::fade;
use crate::tuning::{DEMAND_MEMORY, SURGE_DEVIATIONS};

/// Below this many requests a second, an application counts as idle.
pub const IDLE: f64 = 0.01;
/// The weight of the latest count in the recent mean, which catches a change too small to show in one count.
const RECENT: f64 = 0.3;
/// How many counts the noise is averaged over.
const NOISE_COUNTS: f64 = 25.0;

/// The mean since the last significant change.
#[derive(Clone, Debug, Default)]
pub struct Gauge {
    mean: f64,
    /// How long the mean has held.
    span: Duration,
    recent: f64,
    last: f64,
    last_step: f64,
    variance: f64,
    counts: f64,
}

impl Gauge {
    pub fn rate(&self) -> f64 {
        self.mean
    }

    /// About how many requests the rate rests on.
    pub fn evidence(&self) -> f64 {
        self.mean * self.span.as_secs_f64()
    }

    pub fn record(&mut self, count: f64, elapsed: Duration) {
        if count == 0.0 && self.mean == 0.0 {
            return;
        }
        let rate = count / elapsed.as_secs_f64();
        self.learn_noise(rate);
        self.recent += RECENT * (rate - self.recent);

        let threshold = SURGE_DEVIATIONS * self.variance.sqrt();
        let recent_threshold = threshold * (RECENT / (2.0 - RECENT)).sqrt();
        if (rate - self.mean).abs() > threshold || (self.recent - self.mean).abs() > recent_threshold {
            (self.mean, self.recent, self.span) = (rate, rate, elapsed);
        } else {
            self.mean += (1.0 - fade(elapsed, self.span)) * (rate - self.mean);
            self.span = (self.span + elapsed).min(DEMAND_MEMORY);
        }
        if count == 0.0 && self.mean < IDLE {
            (self.mean, self.recent, self.last, self.last_step) = (0.0, 0.0, 0.0, 0.0);
        }
    }

    /// Noise goes up and comes back, whereas a real change stays. So only reversals count, and a surge is not one.
    fn learn_noise(&mut self, rate: f64) {
        let step = rate - self.last;
        self.counts = (self.counts + 1.0).min(NOISE_COUNTS);
        self.variance += ((-step * self.last_step).max(0.0) - self.variance) / self.counts;
        // Arithmetic on subnormal numbers is slow.
        self.variance = self.variance.max(1e-18);
        (self.last, self.last_step) = (rate, step);
    }
}
