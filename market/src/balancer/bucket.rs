//! Keeps to the rate that a node rations an instance to.

use bourse_protocol::{Moment, Rps};

/// How many seconds of unused rate may be spent at once. Clients come in bursts, even when their average fits.
const BURST_SECONDS: f64 = 0.5;
const MIN_BURST: f64 = 2.0;

pub struct Bucket {
    rate: Rps,
    tokens: f64,
    filled: Moment,
}

impl Bucket {
    pub fn new(rate: Rps, now: Moment) -> Self {
        Self { rate, tokens: burst(rate), filled: now }
    }

    pub fn set_rate(&mut self, rate: Rps, now: Moment) {
        self.fill(now);
        self.rate = rate;
        self.tokens = self.tokens.clamp(-burst(rate), burst(rate));
    }

    pub fn has_token(&mut self, now: Moment) -> bool {
        self.fill(now);
        self.tokens >= 1.0
    }

    /// Whether a token can be borrowed from the next burst.
    pub fn has_credit(&mut self, now: Moment) -> bool {
        self.fill(now);
        self.tokens + burst(self.rate) >= 1.0
    }

    pub fn take(&mut self) {
        self.tokens -= 1.0;
    }

    fn fill(&mut self, now: Moment) {
        // Workers read the clock before they take the lock, so `now` can step back.
        if now > self.filled {
            self.tokens = burst(self.rate).min(self.tokens + self.rate.0 * (now - self.filled).as_secs_f64());
            self.filled = now;
        }
    }
}

fn burst(rate: Rps) -> f64 {
    if rate.0 > 0.0 { MIN_BURST.max(rate.0 * BURST_SECONDS) } else { 0.0 }
}
