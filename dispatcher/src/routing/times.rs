//! How long an application's requests wait and its replies take, lately and since the start.

use std::time::Duration;

use bourse_protocol::{Moment, Replies, Shortage, Waiting};

use super::histogram::Histogram;

const WINDOW: Duration = Duration::from_secs(5);

/// Counts since the start, with their values at the beginning of the last two windows.
pub struct Windows<T> {
    began: Moment,
    total: T,
    marks: [T; 2],
}

impl<T: Copy + Default> Windows<T> {
    pub fn new(now: Moment) -> Box<Self> {
        Box::new(Self { began: now, total: T::default(), marks: Default::default() })
    }

    pub fn total(&self) -> T {
        self.total
    }

    /// The counts, to add to.
    pub fn at(&mut self, now: Moment) -> &mut T {
        let age = now - self.began;
        if age >= 2 * WINDOW {
            (self.marks, self.began) = ([self.total; 2], now);
        } else if age >= WINDOW {
            (self.marks, self.began) = ([self.marks[1], self.total], self.began + WINDOW);
        }
        &mut self.total
    }

    /// The counts now, and 5 to 10 seconds ago.
    fn ends(&mut self, now: Moment) -> (T, T) {
        (*self.at(now), self.marks[0])
    }
}

#[derive(Clone, Copy, Default)]
pub struct ReplyTimes {
    pub errors: u64,
    pub times: Histogram,
}

impl Windows<ReplyTimes> {
    pub fn recent(&mut self, now: Moment) -> Option<Replies> {
        let (total, before) = self.ends(now);
        let times = total.times.since(&before.times);
        (times.count() > 0).then(|| Replies {
            count: times.count(),
            errors: total.errors - before.errors,
            p50_ms: times.quantile_ms(0.5, 0),
            p90_ms: times.quantile_ms(0.9, 0),
            p99_ms: times.quantile_ms(0.99, 0),
        })
    }
}

#[derive(Clone, Copy, Default)]
pub struct QueueTimes {
    /// Of the requests that have left the queue.
    pub times: Histogram,
    pub unqueued: u64,
    /// The time of all requests together, in the order of `Shortage::ALL`.
    pub by_cause: [Duration; 4],
    pub gave_up: u64,
}

impl Windows<QueueTimes> {
    /// `shortage` is what the `queued` requests wait for now.
    pub fn recent(&mut self, now: Moment, queued: u64, shortage: Shortage) -> Option<Waiting> {
        let (total, before) = self.ends(now);
        let (times, unqueued) = (total.times.since(&before.times), total.unqueued - before.unqueued);
        let gave_up = total.gave_up - before.gave_up;
        let waited = |cause: &Shortage| total.by_cause[*cause as usize] - before.by_cause[*cause as usize];
        let cause = Shortage::ALL.into_iter().max_by_key(|cause| (waited(cause), *cause == shortage));
        (queued + times.count() + gave_up > 0).then(|| Waiting {
            queued,
            p50_ms: times.quantile_ms(0.5, unqueued),
            p99_ms: times.quantile_ms(0.99, unqueued),
            cause: cause.filter(|_| queued + times.count() > 0),
            gave_up,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Moment = Moment(Duration::ZERO);

    #[test]
    fn percentiles_are_close_and_forget_the_past() {
        let mut replies = Windows::<ReplyTimes>::new(START);
        for ms in 1..=1000 {
            replies.at(START).times.record(Duration::from_millis(ms));
        }
        replies.at(START).errors += 10;
        let recent = replies.recent(START + WINDOW).unwrap();
        assert_eq!((recent.count, recent.errors), (1000, 10));
        for (found, exact) in [(recent.p50_ms, 500.0), (recent.p90_ms, 900.0), (recent.p99_ms, 990.0)] {
            assert!((found / exact - 1.0).abs() < 0.06, "{found} for {exact}");
        }
        assert_eq!(replies.recent(START + 2 * WINDOW), None);
    }

    #[test]
    fn requests_that_never_queued_count_as_no_wait() {
        let mut waits = Windows::<QueueTimes>::new(START);
        let counts = waits.at(START);
        (0..10).for_each(|_| counts.times.record(Duration::from_secs(2)));
        counts.by_cause[Shortage::Start as usize] = Duration::from_secs(20);
        counts.unqueued = 90;
        let recent = waits.recent(START, 0, Shortage::Workers).unwrap();
        assert_eq!((recent.p50_ms, recent.cause), (0.0, Some(Shortage::Start)));
        assert!((1800.0..2200.0).contains(&recent.p99_ms), "{recent:?}");
        assert_eq!(waits.recent(START + 2 * WINDOW, 0, Shortage::Workers), None);
    }
}
