//! How well one side served a workload.

use std::time::Duration;

use bourse_lab::{Latencies, Outcome, Tally};

use crate::workload::Workload;

/// A client hangs up after this many deadlines.
const PATIENCE: u32 = 5;

/// All but the latencies are parts of 1.
pub struct Score {
    /// Of the value, which is a request's priority times its CPU time.
    pub lost: f64,
    /// Of the requests, as are the next two.
    pub in_time: f64,
    pub refused: f64,
    pub failed: f64,
    pub p50_ms: f64,
    /// Of the highest priority alone.
    pub p99_ms: f64,
}

pub fn give_up(deadline: Duration) -> Duration {
    deadline * PATIENCE
}

pub fn percent(part: f64) -> String {
    format!("{:.2}%", part * 100.0)
}

impl Score {
    /// `outcomes` are in the order of the workload's requests. The tally has the reasons for failures.
    pub fn of(workload: &Workload, outcomes: &[Outcome], deadline: Duration) -> (Self, Tally) {
        let (mut tally, mut all, mut top) = (Tally::default(), Latencies::default(), Latencies::default());
        let (mut value, mut lost, mut in_time) = (0.0, 0.0, 0);
        let top_priority = workload.top_priority();
        for (request, outcome) in workload.requests.iter().zip(outcomes) {
            if request.due < workload.scored.start {
                continue;
            }
            tally.sent += 1;
            tally.count(outcome);
            // Otherwise a side could improve its latencies by refusing requests.
            let latency = match outcome {
                Outcome::Served(latency) => *latency,
                Outcome::Refused | Outcome::Failed(_) => give_up(deadline),
            };
            let priority = workload.apps[request.app].priority;
            all.add(latency);
            if priority == top_priority {
                top.add(latency);
            }
            let worth = f64::from(priority) * request.cpu;
            value += worth;
            if latency <= deadline {
                in_time += 1;
            } else {
                lost += worth;
            }
        }

        let part = |count: u64| count as f64 / tally.sent as f64;
        let ms = |latency: Option<Duration>| latency.map_or(f64::NAN, |latency| latency.as_secs_f64() * 1000.0);
        let score = Self {
            lost: lost / value,
            in_time: part(in_time),
            refused: part(tally.refused),
            failed: part(tally.failed()),
            p50_ms: ms(all.quantile(0.5)),
            p99_ms: ms(top.quantile(0.99)),
        };
        (score, tally)
    }

    /// What both cases' tables end with: refused, failed, p50 and p99.
    pub fn cells(&self) -> String {
        format!("{} | {} | {:.0} ms | {:.0} ms", percent(self.refused), percent(self.failed), self.p50_ms, self.p99_ms)
    }

    pub fn mean(scores: &[Self]) -> Self {
        let mean = |field: fn(&Self) -> f64| scores.iter().map(field).sum::<f64>() / scores.len() as f64;
        Self {
            lost: mean(|score| score.lost),
            in_time: mean(|score| score.in_time),
            refused: mean(|score| score.refused),
            failed: mean(|score| score.failed),
            p50_ms: mean(|score| score.p50_ms),
            p99_ms: mean(|score| score.p99_ms),
        }
    }
}
