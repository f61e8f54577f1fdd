//! Instances that take requests one by one, on nodes whose kernels divide the CPU by weight.

use std::collections::{BTreeMap, VecDeque};

use bourse_protocol::InstanceId;

use super::Machine;

/// How a server takes requests.
#[derive(Clone, Copy)]
pub struct Server {
    /// It starts this many at once, and the rest in order.
    pub workers: usize,
    /// The most that it can use.
    pub cores: f64,
    /// Whether a probe takes as long as the last request did, as on a server with one handler for everything.
    pub slow_probes: bool,
}

impl Server {
    pub const THREADED: Self = Self::pool(usize::MAX);

    pub const fn pool(workers: usize) -> Self {
        Self { workers, cores: f64::INFINITY, slow_probes: false }
    }
}

/// Seconds of CPU, and then of waiting.
pub struct Work<T> {
    pub cpu: f64,
    pub wait: f64,
    pub owner: T,
}

/// What each instance has been sent and has not answered, in order.
pub struct Servers<T>(BTreeMap<InstanceId, (Server, VecDeque<Work<T>>)>);

impl<T> Servers<T> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn send(&mut self, instance: InstanceId, server: Server, work: Work<T>) {
        let (kind, queue) = self.0.entry(instance).or_insert_with(|| (server, VecDeque::new()));
        *kind = server;
        queue.push_back(work);
    }

    /// Takes the work of the instances that `is_gone`.
    pub fn cut(&mut self, is_gone: impl Fn(InstanceId) -> bool) -> Vec<T> {
        self.0.extract_if(.., |id, _| is_gone(*id)).flat_map(|(_, (_, work))| work).map(|work| work.owner).collect()
    }

    /// Runs a node for a moment. Adds to each instance's `cpu_time`, and returns what was finished.
    pub fn run(
        &mut self,
        node: &Machine,
        weighted: bool,
        seconds: f64,
        cpu_time: &mut BTreeMap<InstanceId, f64>,
    ) -> Vec<T> {
        let mut claims = Vec::new();
        for (id, guest) in &node.guests {
            let Some((server, work)) = self.0.get(id).filter(|(_, work)| !work.is_empty()) else { continue };
            let running = work.iter().take(server.workers).filter(|work| work.cpu > 0.0).count() as f64;
            claims.push((
                *id,
                running,
                running.min(server.cores),
                if weighted { guest.grant.cpu_weight.into() } else { 1.0 },
            ));
        }
        claims.sort_by(|a, b| (a.2 / a.3).total_cmp(&(b.2 / b.3)));
        let (mut left, mut weights) = (node.config.capacity.cpu.0, claims.iter().map(|claim| claim.3).sum::<f64>());
        let mut finished = Vec::new();
        for (id, running, wanted, weight) in claims {
            let cores = wanted.min(left * weight / weights);
            (left, weights) = (left - cores, weights - weight);
            let (server, work) = self.0.get_mut(&id).unwrap();
            for work in work.iter_mut().take(server.workers) {
                if work.cpu > 0.0 {
                    let used = work.cpu.min(seconds * cores / running);
                    work.cpu -= used;
                    *cpu_time.entry(id).or_default() += used;
                } else {
                    work.wait -= seconds;
                }
            }
            let mut started = server.workers.min(work.len());
            while let Some(at) = work.iter().take(started).position(|work| work.cpu <= 0.0 && work.wait <= 0.0) {
                finished.extend(work.remove(at).map(|work| work.owner));
                started -= 1;
            }
        }
        finished
    }
}
