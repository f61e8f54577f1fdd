//! When the requests of a crowd are due.

use std::ops::Range;

use rand::{Rng, RngExt};
use rand_distr::Exp1;

/// The seconds from one request to the next, when each comes independently of the others. At no rate it is infinite.
pub(crate) fn gap(random: &mut impl Rng, rps: f64) -> f64 {
    if rps > 0.0 { random.sample::<f64, _>(Exp1) / rps } else { f64::INFINITY }
}

/// The times of a Poisson process within a span of `seconds`, in order.
pub fn arrivals(random: &mut impl Rng, rps: f64, seconds: Range<f64>) -> Vec<f64> {
    let mut times = Vec::new();
    let mut due = seconds.start + gap(random, rps);
    while due < seconds.end {
        times.push(due);
        due += gap(random, rps);
    }
    times
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::StdRng;

    use super::*;

    #[test]
    fn the_count_in_a_second_varies_as_much_as_its_mean() {
        let mut counts = [0.0_f64; 2000];
        for due in arrivals(&mut StdRng::seed_from_u64(1), 20.0, 0.0..2000.0) {
            counts[due as usize] += 1.0;
        }
        let mean = counts.iter().sum::<f64>() / 2000.0;
        let variance = counts.iter().map(|count| (count - mean).powi(2)).sum::<f64>() / 2000.0;
        assert!((mean - 20.0).abs() < 0.5 && (variance - 20.0).abs() < 3.0, "{mean} and {variance}");
    }

    #[test]
    fn nothing_arrives_at_no_rate() {
        assert!(arrivals(&mut StdRng::seed_from_u64(1), 0.0, 0.0..1e9).is_empty());
    }
}
