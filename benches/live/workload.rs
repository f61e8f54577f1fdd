//! Applications, the memory that they have, and the requests that they get. Times are in seconds.

use std::ops::Range;

use bourse_lab::arrivals;
use rand::rngs::StdRng;

use crate::cost::Cost;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Server {
    /// The benchmark's own, with a fixed pool of workers
    Pool,
    /// gunicorn, with sync workers
    Gunicorn,
    /// Node's http server
    Node,
    /// Python's ThreadingHTTPServer
    Threaded,
}

pub struct App {
    pub name: String,
    pub server: Server,
    pub priority: u32,
    /// In each instance, if the server has a pool.
    pub workers: usize,
    /// The load that the operator of the replicas plans for, relative to the other applications'.
    pub expected_load: f64,
}

impl App {
    pub fn new(number: usize, server: Server) -> Self {
        Self { name: format!("app{number}"), server, priority: 1, workers: 2, expected_load: 1.0 }
    }

    pub fn host(&self) -> String {
        format!("{}.localhost", self.name)
    }
}

pub struct Request {
    pub due: f64,
    /// An index into the workload's applications.
    pub app: usize,
    /// All that it takes, the server's own work included.
    pub cpu: f64,
    /// As for a database.
    pub wait: f64,
}

pub struct Workload {
    pub apps: Vec<App>,
    /// How many instances fit in a node's memory.
    pub slots: usize,
    pub requests: Vec<Request>,
    /// Requests that are due earlier only warm the cluster up.
    pub scored: Range<f64>,
}

impl Workload {
    /// With no requests yet.
    pub fn new(apps: Vec<App>, slots: usize, scored: Range<f64>) -> Self {
        Self { apps, slots, requests: Vec::new(), scored }
    }

    /// The time from start to end, the warm-up included.
    pub fn whole(&self) -> Range<f64> {
        0.0..self.scored.end
    }

    /// The scored time in equal parts, of which the first also takes in the warm-up.
    pub fn phases(&self, count: usize) -> Vec<Range<f64>> {
        let length = (self.scored.end - self.scored.start) / count as f64;
        let edge = |phase: usize| if phase == 0 { 0.0 } else { self.scored.start + length * phase as f64 };
        (0..count).map(|phase| edge(phase)..edge(phase + 1)).collect()
    }

    /// Adds random requests that ask for `cores` of CPU on average.
    pub fn add(&mut self, random: &mut StdRng, app: usize, cores: f64, cost: &Cost, during: Range<f64>) {
        for due in arrivals(random, cores / cost.mean(), during) {
            self.requests.push(Request { due, app, cpu: cost.draw(random), wait: cost.wait });
        }
    }

    pub fn top_priority(&self) -> u32 {
        self.apps.iter().map(|app| app.priority).max().unwrap_or(1)
    }
}
