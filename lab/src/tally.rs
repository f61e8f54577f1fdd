//! What became of requests.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use hyper::StatusCode;

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// Answered with a success, this long after it was due.
    Served(Duration),
    /// Answered 503, as a proxy sheds load.
    Refused,
    /// Another answer, or none, and why.
    Failed(String),
}

impl Outcome {
    pub(crate) fn of(status: StatusCode, latency: Duration) -> Self {
        match status {
            StatusCode::SERVICE_UNAVAILABLE => Self::Refused,
            _ if status.is_success() => Self::Served(latency),
            _ => Self::Failed(status.to_string()),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub sent: u64,
    pub served: u64,
    pub refused: u64,
    /// Each reason for a failure, and how often.
    pub failures: BTreeMap<String, u64>,
    /// Of the requests that were served.
    pub latencies: Latencies,
}

impl Tally {
    pub fn failed(&self) -> u64 {
        self.failures.values().sum()
    }

    pub fn count(&mut self, outcome: &Outcome) {
        match outcome {
            Outcome::Served(latency) => {
                self.served += 1;
                self.latencies.add(*latency);
            }
            Outcome::Refused => self.refused += 1,
            Outcome::Failed(reason) => *self.failures.entry(reason.clone()).or_default() += 1,
        }
    }
}

/// A count for each latency, rounded up so that a load that runs for days takes little memory.
#[derive(Clone, Default)]
pub struct Latencies(BTreeMap<Duration, u64>);

impl Latencies {
    const STEP: Duration = Duration::from_micros(100);

    pub fn add(&mut self, latency: Duration) {
        let steps = latency.div_duration_f64(Self::STEP).ceil();
        *self.0.entry(Self::STEP * steps as u32).or_default() += 1;
    }

    /// The least latency that `part` of the requests did not exceed, if there were any.
    pub fn quantile(&self, part: f64) -> Option<Duration> {
        let rank = part * self.0.values().sum::<u64>() as f64;
        let mut passed = 0;
        for (&latency, count) in &self.0 {
            passed += count;
            if passed as f64 >= rank {
                return Some(latency);
            }
        }
        None
    }
}

impl fmt::Debug for Latencies {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match (self.quantile(0.5), self.quantile(0.99)) {
            (Some(p50), Some(p99)) => write!(formatter, "p50 {p50:?} and p99 {p99:?}"),
            _ => write!(formatter, "none"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_is_a_latency_that_was_seen() {
        let mut latencies = Latencies::default();
        assert_eq!(latencies.quantile(0.5), None);
        (1..=100).for_each(|ms| latencies.add(Duration::from_millis(ms)));
        let quantiles = [0.5, 0.99, 1.0].map(|part| latencies.quantile(part));
        assert_eq!(quantiles, [50, 99, 100].map(|ms| Some(Duration::from_millis(ms))));
    }
}
