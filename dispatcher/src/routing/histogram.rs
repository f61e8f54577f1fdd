//! Counts of times, in bins.

use std::time::Duration;

/// Bins are a quarter of an octave wide, from 16 µs to over two minutes.
const UNIT_MICROS: u64 = 16;
const BINS: usize = 88;

#[derive(Clone, Copy)]
pub struct Histogram {
    pub sum: Duration,
    bins: [u64; BINS],
}

impl Default for Histogram {
    fn default() -> Self {
        Self { sum: Duration::ZERO, bins: [0; BINS] }
    }
}

impl Histogram {
    pub fn record(&mut self, time: Duration) {
        self.bins[bin(time)] += 1;
        self.sum += time;
    }

    pub fn since(&self, before: &Self) -> Self {
        Self { sum: self.sum - before.sum, bins: std::array::from_fn(|bin| self.bins[bin] - before.bins[bin]) }
    }

    pub fn count(&self) -> u64 {
        self.bins.iter().sum()
    }

    /// As if it also held `zeros` times of zero.
    pub fn quantile_ms(&self, quantile: f64, zeros: u64) -> f64 {
        let mut rank = quantile * (self.count() + zeros) as f64 - zeros as f64;
        if rank <= 0.0 {
            return 0.0;
        }
        for (bin, &count) in self.bins.iter().enumerate() {
            if rank <= count as f64 {
                return (floor(bin) + (floor(bin + 1) - floor(bin)).mul_f64(rank / count as f64)).as_secs_f64() * 1e3;
            }
            rank -= count as f64;
        }
        floor(BINS).as_secs_f64() * 1e3
    }

    /// How many fell in each octave, with its upper bound in seconds.
    pub fn octaves(&self) -> Vec<(f64, u64)> {
        let bound = |bin| if bin < BINS { floor(bin).as_secs_f64() } else { f64::MAX };
        self.bins.chunks(4).zip(1..).map(|(bins, end)| (bound(4 * end), bins.iter().sum())).collect()
    }
}

fn bin(time: Duration) -> usize {
    let units = time.as_micros() as u64 / UNIT_MICROS;
    let shift = units.max(4).ilog2() - 2;
    (BINS - 1).min((4 * u64::from(shift) + (units >> shift)) as usize)
}

/// The least time that falls in a bin.
fn floor(bin: usize) -> Duration {
    let shift = (bin / 4).saturating_sub(1);
    Duration::from_micros((UNIT_MICROS * (bin - 4 * shift) as u64) << shift)
}
