//! Timers and thresholds.

use std::time::Duration;

use bourse_protocol::Moment;

/// A pause that doubles each time it is taken.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    due: Moment,
    taken: u32,
}

impl Backoff {
    pub fn due(&self) -> Moment {
        self.due
    }

    /// How many pauses there have been since the last reset.
    pub fn taken(&self) -> u32 {
        self.taken
    }

    pub fn pause(&mut self, now: Moment, (shortest, longest): (Duration, Duration)) {
        self.due = now + shortest.saturating_mul(1 << self.taken.min(16)).min(longest);
        self.taken = self.taken.saturating_add(1);
    }

    /// Starts again from the shortest pause, and ends the present one by `latest`.
    pub fn reset(&mut self, latest: Moment) {
        *self = Self { due: self.due.min(latest), taken: 0 };
    }
}

/// Whether two quantities differ by more than `tolerance` of the larger.
#[inline]
pub fn differs(a: f64, b: f64, tolerance: f64) -> bool {
    (a - b).abs() > tolerance * a.abs().max(b.abs())
}

/// The same for quantities that may be unknown.
pub fn differs_if_known(a: Option<f64>, b: Option<f64>, tolerance: f64) -> bool {
    a.zip(b).map_or(a.is_some() != b.is_some(), |(a, b)| differs(a, b, tolerance))
}

/// The weight that is left to the past after `elapsed`, in an average that fades over `memory`.
pub fn fade(elapsed: Duration, memory: Duration) -> f64 {
    memory.as_secs_f64() / (memory + elapsed).as_secs_f64()
}
