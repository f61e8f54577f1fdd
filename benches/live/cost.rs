//! What the requests of one kind cost, in seconds.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

/// Even the smallest node can serve this well within the deadline, so that no request is lost by its size alone.
const MOST_CPU: f64 = 0.1;
/// The standard deviation of the logarithm of an uneven cost: one request in a hundred costs ten times the median.
const SPREAD: f64 = 1.0;

pub struct Cost {
    median: f64,
    spread: f64,
    mean: f64,
    pub wait: f64,
}

impl Cost {
    pub fn fixed(cpu: f64) -> Self {
        Self { median: cpu, spread: 0.0, mean: cpu, wait: 0.0 }
    }

    /// Log-normal.
    pub fn uneven(median: f64) -> Self {
        const SAMPLES: u32 = 200_000;
        let mut cost = Self { spread: SPREAD, ..Self::fixed(median) };
        // The cap lowers the mean, so it is found by sampling.
        let mut random = StdRng::seed_from_u64(0);
        cost.mean = (0..SAMPLES).map(|_| cost.draw(&mut random)).sum::<f64>() / f64::from(SAMPLES);
        cost
    }

    pub fn then_waiting(self, wait: f64) -> Self {
        Self { wait, ..self }
    }

    pub fn mean(&self) -> f64 {
        self.mean
    }

    pub fn draw(&self, random: &mut StdRng) -> f64 {
        let deviation: f64 = random.sample(StandardNormal);
        (self.median * (self.spread * deviation).exp()).min(MOST_CPU)
    }
}
