//! Totals of rates that change now and then.

use bourse_protocol::Moment;

/// The integral of a rate. It costs nothing while the rate holds.
#[derive(Clone, Copy, Default)]
pub struct Meter {
    rate: f64,
    since: Moment,
    before: f64,
}

impl Meter {
    pub fn rate(&self) -> f64 {
        self.rate
    }

    pub fn set(&mut self, now: Moment, rate: f64) {
        if rate != self.rate {
            *self = Self { rate, since: now, before: self.total(now) };
        }
    }

    pub fn total(&self, now: Moment) -> f64 {
        self.before + self.rate * (now - self.since).as_secs_f64()
    }
}

/// Turns the readings of a growing total into what was added between them.
#[derive(Clone, Copy, Default)]
pub struct Reader(f64);

impl Reader {
    pub fn added(&mut self, total: f64) -> f64 {
        (total - std::mem::replace(&mut self.0, total)).max(0.0)
    }
}
