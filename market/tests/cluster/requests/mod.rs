//! Requests that come at random and differ in cost, on servers with few workers or many.

mod faults;
mod workloads;

use std::ops::Range;

use rand::RngExt;

use crate::rig::{Fate, Request, Rig};

/// When the applications are running, and requests begin.
const BEGIN: f64 = 3.0;

impl Rig {
    /// The times of random arrivals, in seconds from `BEGIN`.
    fn arrivals(&mut self, rate: f64, span: Range<f64>) -> Vec<f64> {
        let next = |at: &f64| Some(at - (1.0 - self.rng.random::<f64>()).ln() / rate);
        std::iter::successors(Some(BEGIN + span.start), next).skip(1).take_while(|at| *at < BEGIN + span.end).collect()
    }

    /// Requests that all take `cpu` and then `wait`.
    fn alike(&mut self, app: &str, rate: f64, span: Range<f64>, (cpu, wait): (f64, f64)) {
        for at in self.arrivals(rate, span) {
            self.request(app, at, cpu, wait);
        }
    }

    /// Requests that need `cores` in all, and whose costs are log-normal around 8 ms.
    fn uneven(&mut self, app: &str, cores: f64, span: Range<f64>) {
        for at in self.arrivals(cores / 0.008, span) {
            let cpu = self.log_normal(0.008, 1.2).min(0.09);
            self.request(app, at, cpu, 0.0);
        }
    }

    fn log_normal(&mut self, mean: f64, sigma: f64) -> f64 {
        let normal = (0..12).map(|_| self.rng.random::<f64>()).sum::<f64>() - 6.0;
        mean * (sigma * normal - sigma * sigma / 2.0).exp()
    }

    /// Plays the requests, and judges those that were due after `warm_up` seconds.
    fn score(&mut self, warm_up: f64, deadline: f64) -> Score {
        self.play();
        let priority = |request: &Request| self.catalogue.apps[&request.app].worth().priority(1.0).0;
        let counted: Vec<_> =
            self.crowd.as_ref().unwrap().requests.iter().filter(|it| it.at >= BEGIN + warm_up).collect();
        let value = |request: &&Request| priority(request) * request.cpu;
        let is_lost = |request: &&Request| request.fate != Fate::Served || request.latency > deadline;
        let top = counted.iter().copied().map(priority).fold(0.0, f64::max);
        let time = |request: &&Request| if request.fate == Fate::Served { request.latency } else { f64::INFINITY };
        let mut times: Vec<_> = counted.iter().filter(|request| priority(request) == top).map(time).collect();
        times.sort_by(f64::total_cmp);
        Score {
            lost: counted.iter().copied().filter(is_lost).map(|it| value(&it)).sum::<f64>()
                / counted.iter().map(value).sum::<f64>(),
            unserved: counted.iter().filter(|request| request.fate != Fate::Served).count(),
            p50: times[times.len() / 2],
            p99: times[times.len() * 99 / 100],
            starts: self.nodes.iter().map(|node| node.starts).sum(),
        }
    }
}

#[derive(Debug)]
struct Score {
    /// The part of the value that was not served by its deadline.
    lost: f64,
    unserved: usize,
    /// Of the highest priority, in seconds.
    p50: f64,
    p99: f64,
    starts: u32,
}
