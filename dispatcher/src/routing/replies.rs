//! How long an application's replies take, and how many are errors.

use std::time::{Duration, Instant};

use bourse_protocol::Replies;

const WINDOW: Duration = Duration::from_secs(5);
/// Bins are a quarter of an octave wide, from 16 µs to over two minutes.
const UNIT_MICROS: u64 = 16;
const BINS: usize = 88;

#[derive(Clone, Copy)]
struct Histogram {
    errors: u64,
    bins: [u64; BINS],
}

impl Histogram {
    const EMPTY: Self = Self { errors: 0, bins: [0; BINS] };
}

/// Counts since the start, with their values at the beginning of the last two windows.
pub struct ReplyTimes {
    window_began: Instant,
    sum: Duration,
    total: Histogram,
    marks: [Histogram; 2],
}

/// Every reply since the start.
#[derive(Default)]
pub struct AllTimes {
    pub errors: u64,
    pub sum: Duration,
    /// How many fell in each octave, with its upper bound in seconds.
    pub buckets: Vec<(f64, u64)>,
}

impl ReplyTimes {
    pub fn new(now: Instant) -> Self {
        Self { window_began: now, sum: Duration::ZERO, total: Histogram::EMPTY, marks: [Histogram::EMPTY; 2] }
    }

    pub fn record(&mut self, latency: Duration, error: bool, now: Instant) {
        self.advance(now);
        self.total.bins[bin(latency)] += 1;
        self.total.errors += u64::from(error);
        self.sum += latency;
    }

    pub fn recent(&mut self, now: Instant) -> Option<Replies> {
        self.advance(now);
        let bins: [u64; BINS] = std::array::from_fn(|bin| self.total.bins[bin] - self.marks[0].bins[bin]);
        let count = bins.iter().sum();
        (count > 0).then(|| Replies {
            count,
            errors: self.total.errors - self.marks[0].errors,
            p50_ms: quantile_ms(&bins, count as f64 * 0.5),
            p90_ms: quantile_ms(&bins, count as f64 * 0.9),
            p99_ms: quantile_ms(&bins, count as f64 * 0.99),
        })
    }

    pub fn all(&self) -> AllTimes {
        let bound = |bin| if bin < BINS { floor(bin).as_secs_f64() } else { f64::MAX };
        let octaves = self.total.bins.chunks(4).zip(1..).map(|(bins, end)| (bound(4 * end), bins.iter().sum()));
        AllTimes { errors: self.total.errors, sum: self.sum, buckets: octaves.collect() }
    }

    fn advance(&mut self, now: Instant) {
        let age = now - self.window_began;
        if age >= 2 * WINDOW {
            (self.marks, self.window_began) = ([self.total; 2], now);
        } else if age >= WINDOW {
            (self.marks, self.window_began) = ([self.marks[1], self.total], self.window_began + WINDOW);
        }
    }
}

fn bin(latency: Duration) -> usize {
    let units = latency.as_micros() as u64 / UNIT_MICROS;
    let shift = units.max(4).ilog2() - 2;
    (BINS - 1).min((4 * u64::from(shift) + (units >> shift)) as usize)
}

/// The least time that falls in a bin.
fn floor(bin: usize) -> Duration {
    let shift = (bin / 4).saturating_sub(1);
    Duration::from_micros((UNIT_MICROS * (bin - 4 * shift) as u64) << shift)
}

fn quantile_ms(bins: &[u64; BINS], mut rank: f64) -> f64 {
    for (bin, &count) in bins.iter().enumerate().filter(|(_, count)| **count > 0) {
        if rank <= count as f64 {
            return (floor(bin) + (floor(bin + 1) - floor(bin)).mul_f64(rank / count as f64)).as_secs_f64() * 1e3;
        }
        rank -= count as f64;
    }
    floor(BINS).as_secs_f64() * 1e3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_close_and_forget_the_past() {
        let start = Instant::now();
        let mut times = ReplyTimes::new(start);
        for ms in 1..=1000 {
            times.record(Duration::from_millis(ms), ms % 100 == 0, start);
        }
        let recent = times.recent(start + WINDOW).unwrap();
        assert_eq!((recent.count, recent.errors), (1000, 10));
        for (found, exact) in [(recent.p50_ms, 500.0), (recent.p90_ms, 900.0), (recent.p99_ms, 990.0)] {
            assert!((found / exact - 1.0).abs() < 0.06, "{found} for {exact}");
        }
        assert_eq!(times.recent(start + 2 * WINDOW), None);
    }
}
