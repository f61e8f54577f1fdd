//! How an application's requests wait, and when that is a problem.

use bourse_protocol::{Shortage, Waiting};

use super::{AppStatus, TRICKLE, fraction};
use crate::words;

/// A queue is long once the median wait is over the first, or the 99th percentile over the second.
const LONG_MS: (f64, f64) = (250.0, 1000.0);
/// Clients close tabs for reasons of their own, but not this part of them, and this many.
const GIVING_UP: (f64, u64) = (0.05, 3);

/// Percentiles do not add up, so each is the slowest dispatcher's, as is the cause.
pub(super) fn combine(a: Waiting, b: Waiting) -> Waiting {
    let (slower, quicker) = if a.p99_ms >= b.p99_ms { (a, b) } else { (b, a) };
    Waiting {
        queued: a.queued + b.queued,
        p50_ms: a.p50_ms.max(b.p50_ms),
        p99_ms: slower.p99_ms,
        cause: slower.cause.or(quicker.cause),
        gave_up: a.gave_up + b.gave_up,
    }
}

impl AppStatus {
    pub fn abandoned_fraction(&self) -> f64 {
        fraction(self.abandoned_rps.0, self.demand_rps.0)
    }

    /// Waiting for a first instance does not count: that is how an idle application is meant to wake.
    pub fn has_long_queue(&self) -> bool {
        self.waiting
            .is_some_and(|it| it.cause != Some(Shortage::Start) && (it.p50_ms > LONG_MS.0 || it.p99_ms > LONG_MS.1))
    }

    pub(super) fn is_given_up_on(&self) -> bool {
        // On a quiet application one or two clients are a large part, so they count only if no more were answered.
        let answered = self.replies.map_or(0, |replies| replies.count);
        let are_many = self.waiting.is_none_or(|it| it.gave_up >= GIVING_UP.1.min(answered));
        self.abandoned_rps > TRICKLE && self.abandoned_fraction() >= GIVING_UP.0 && are_many
    }

    /// What its clients go through, as far as that is a problem.
    pub(super) fn complaints(&self) -> Vec<String> {
        let mut complaints = Vec::new();
        if self.is_given_up_on() {
            complaints.push(format!("{} of its clients give up", words::percent(self.abandoned_fraction())));
        }
        if let Some(waiting) = self.waiting.filter(|_| self.has_long_queue()) {
            complaints.push(format!("its requests queue {}", words::wait(&waiting)));
        }
        complaints
    }
}
