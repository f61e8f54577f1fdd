//! One member's idea of the time.

use std::time::Duration;

use bourse_protocol::Moment;
use jiff::{SignedDuration, Timestamp};

/// By default it tells the true time.
#[derive(Clone, Copy, Default)]
pub struct Clock {
    /// The true time at which it started from zero.
    pub started: Moment,
    /// How far it has leapt forward since, as when a machine is suspended.
    pub leapt: Duration,
    /// How wrong its time of day is.
    pub skew: SignedDuration,
}

impl Clock {
    pub fn read(&self, now: Moment) -> Moment {
        Moment(now - self.started + self.leapt)
    }

    pub fn wall(&self, now: Moment) -> Timestamp {
        Timestamp::constant(1_800_000_000, 0) + now.0 + self.skew
    }
}
