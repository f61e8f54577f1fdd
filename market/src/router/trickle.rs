//! A rate of arrivals that are too few for the gauge.
//!
//! The gauge takes one request after a silence for a surge, as it may be the start of one.

use std::time::Duration;

use crate::pacing::fade;

/// A mean is believed once it rests on this many requests.
pub const ENOUGH: f64 = 10.0;
const MEMORY: Duration = Duration::from_secs(20);
/// The least that a first request is spread over, in seconds.
const FIRST_SPAN: f64 = 3.0;
/// The traffic has stopped once this many requests have failed to come.
const MISSED: f64 = 7.0;

/// The mean over the last few requests.
#[derive(Default)]
pub struct Trickle {
    count: f64,
    seconds: f64,
    /// How long no request has come, and the rate before that.
    silence: Duration,
    rate_before: f64,
}

impl Trickle {
    pub fn rate(&self) -> f64 {
        if self.count > 0.0 { self.count / self.seconds } else { 0.0 }
    }

    pub fn record(&mut self, count: f64, elapsed: Duration) {
        let kept = fade(elapsed, MEMORY);
        self.seconds = if self.count > 0.0 { kept * self.seconds + elapsed.as_secs_f64() } else { FIRST_SPAN };
        self.count = kept * self.count + count;
        if self.count > ENOUGH {
            (self.count, self.seconds) = (ENOUGH, self.seconds * ENOUGH / self.count);
        }
        if count > 0.0 {
            (self.silence, self.rate_before) = (Duration::ZERO, self.rate());
        } else {
            self.silence += elapsed;
            if self.silence > MEMORY || self.silence.as_secs_f64() * self.rate_before > MISSED {
                *self = Self::default();
            }
        }
    }
}
