//! A trace of jobs on equal nodes that run nothing else: the nodes' own queues, against round robin.

mod trace;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bourse_market::queues::{Queues, Room, shortest_queue, sla};
use bourse_protocol::{Amounts, Moment, Occupancy, Resource, fraction};
use derive_more::Display;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde::Serialize;

pub use self::trace::{JobTrace, JobTraceError};
use crate::{Agenda, Workload};

/// The time between the rows of a trace of use, which is also the SLA's window.
const STEP: Duration = Duration::from_secs(300);
/// A job uses at most this many times its part of a node's CPU, disk I/O and network.
const BURST: f64 = 4.0;

#[derive(Clone, Copy, Debug, Display, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Scheduler {
    /// Jobs go to each node in turn, and start there in order.
    #[display("Round robin")]
    RoundRobin,
    /// The same, but any job that fits starts.
    #[display("Round robin, backfilled")]
    Backfilled,
    #[display("Bourse")]
    Market,
}

impl Scheduler {
    pub const ALL: [Self; 3] = [Self::RoundRobin, Self::Backfilled, Self::Market];
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BatchOutcome {
    pub scheduler: Scheduler,
    pub jobs: usize,
    /// Those that fit no node.
    pub refused: usize,
    pub mean_wait_s: f64,
    pub p99_wait_s: f64,
    pub longest_wait_s: f64,
    /// For each resource, the hours in which a node's jobs wanted more than its SLA, over all nodes.
    pub conflict_hours: Amounts,
    /// Those in which one job did by itself, which no scheduler could have prevented.
    pub lone_conflict_hours: Amounts,
}

pub struct Batch<'a> {
    jobs: Vec<Job<'a>>,
    refused: usize,
    nodes: usize,
    room: Room,
}

struct Job<'a> {
    arrival: Moment,
    duration: Duration,
    size: Amounts,
    /// Its mean use: its memory, and its cores' part of the node's other resources.
    usual: Amounts,
    /// The workload whose shape its use has, that one's mean, and the step that it begins at.
    shape: Option<(&'a Workload, Amounts, usize)>,
}

impl Job<'_> {
    fn wants(&self, age: Duration, node: &Amounts) -> Amounts {
        let Some((workload, mean, first)) = self.shape else { return self.size };
        let factor = workload.at(first + age.div_duration_f64(STEP) as usize).part_of(&mean);
        let most = |resource| if resource == Resource::Memory { 1.0 } else { BURST };
        Amounts::from_fn(|it| (self.usual[it] * factor[it].min(most(it))).min(node[it]))
    }
}

#[derive(Default)]
struct Node {
    queues: Queues<usize>,
    in_order: VecDeque<usize>,
    /// With the time at which each started.
    running: BTreeMap<usize, Moment>,
}

enum Event {
    Arrival(usize),
    End { job: usize, node: usize },
    Step,
}

impl<'a> Batch<'a> {
    /// Each job follows one of `workloads` from a random step. With none, it uses just what it booked.
    pub fn new(trace: &JobTrace, (nodes, size): (usize, Amounts), workloads: &'a [Workload], seed: u64) -> Self {
        // Disk I/O and network are counted in whole nodes.
        let whole = Amounts { disk_io: 1.0, network: 1.0, ..size };
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let means: Vec<_> = workloads.iter().map(Workload::mean).collect();
        let fitting = trace.0.iter().filter(|job| job.size().excess_over(&whole).is_none());
        let jobs: Vec<_> = fitting
            .map(|job| {
                let (size, part) = (job.size(), job.cpu / whole.cpu);
                let shape = (!workloads.is_empty()).then(|| rng.random_range(0..workloads.len()));
                Job {
                    arrival: Moment(Duration::from_secs_f64(job.arrival_s)),
                    duration: Duration::from_secs_f64(job.duration_s),
                    size,
                    usual: Amounts { disk_io: part, network: part, ..size },
                    shape: shape.map(|at| (&workloads[at], means[at], rng.random_range(0..workloads[at].steps()))),
                }
            })
            .collect();
        let room = Room { whole, reserve: 0.0, sla: sla(&Occupancy::empty(whole)) };
        Self { refused: trace.0.len() - jobs.len(), jobs, nodes, room }
    }

    pub fn play(&self, scheduler: Scheduler) -> BatchOutcome {
        let mut nodes: Vec<_> = (0..self.nodes).map(|_| Node::default()).collect();
        let mut agenda = Agenda::default();
        self.jobs.iter().enumerate().for_each(|(at, job)| agenda.push(job.arrival, Event::Arrival(at)));
        let (mut waits, mut conflicts, mut stepping) = (Vec::new(), [Amounts::default(); 2], false);
        while let Some((now, event)) = agenda.next_due().and_then(|now| Some((now, agenda.pop_due(now)?))) {
            let stirred = match event {
                Event::Arrival(job) => {
                    let node = self.enqueue(scheduler, job, &mut nodes);
                    node..node + 1
                }
                Event::End { job, node } => {
                    nodes[node].running.remove(&job);
                    nodes[node].queues.remove(job);
                    node..node + 1
                }
                Event::Step => {
                    nodes.iter_mut().for_each(|node| self.measure(node, now, &mut conflicts));
                    stepping = false;
                    0..nodes.len()
                }
            };
            for node in stirred {
                for job in self.start(scheduler, &mut nodes[node], now) {
                    waits.push((now - self.jobs[job].arrival).as_secs_f64());
                    agenda.push(now + self.jobs[job].duration, Event::End { job, node });
                }
            }
            if !stepping && nodes.iter().any(|node| !node.running.is_empty()) {
                stepping = true;
                agenda.push(Moment(STEP.mul_f64(now.0.div_duration_f64(STEP).floor() + 1.0)), Event::Step);
            }
        }
        assert_eq!(waits.len(), self.jobs.len(), "a job that fits starts in the end");
        waits.sort_by(f64::total_cmp);
        let [conflict_hours, lone_conflict_hours] = conflicts.map(|steps| steps * (STEP.as_secs_f64() / 3600.0));
        BatchOutcome {
            scheduler,
            jobs: waits.len(),
            refused: self.refused,
            mean_wait_s: fraction(waits.iter().sum(), waits.len() as f64),
            p99_wait_s: waits.get(waits.len() * 99 / 100).copied().unwrap_or_default(),
            longest_wait_s: waits.last().copied().unwrap_or_default(),
            conflict_hours,
            lone_conflict_hours,
        }
    }

    fn enqueue(&self, scheduler: Scheduler, job: usize, nodes: &mut [Node]) -> usize {
        if scheduler != Scheduler::Market {
            nodes[job % nodes.len()].in_order.push_back(job);
            return job % nodes.len();
        }
        let (size, bids) = (self.jobs[job].size, Vec::from_iter(nodes.iter().map(|node| node.queues.bid(&self.room))));
        let node = shortest_queue(bids.iter().enumerate().map(|(at, bid)| (at, size, bid))).unwrap_or_default();
        nodes[node].queues.push(job, size, 1.0);
        node
    }

    fn start(&self, scheduler: Scheduler, node: &mut Node, now: Moment) -> Vec<usize> {
        let mut started = if node.queues.is_waiting() { node.queues.start(&self.room) } else { Vec::new() };
        let mut free = node.running.keys().fold(self.room.whole, |free, job| free - self.jobs[*job].size);
        let mut blocked = false;
        node.in_order.retain(|&job| {
            let fits = !blocked && self.jobs[job].size.excess_over(&free).is_none();
            blocked = !fits && scheduler == Scheduler::RoundRobin;
            if fits {
                free -= self.jobs[job].size;
                started.push(job);
            }
            !fits
        });
        node.running.extend(started.iter().map(|job| (*job, now)));
        started
    }

    /// The queues learn only what a daemon would: each job's CPU and memory, and the whole node's other use.
    fn measure(&self, node: &mut Node, now: Moment, [all, lone]: &mut [Amounts; 2]) {
        let wants = |job: usize| Some(self.jobs[job].wants(now - *node.running.get(&job)?, &self.room.whole));
        let each = || node.running.keys().filter_map(|job| wants(*job));
        let total: Amounts = each().sum();
        let breaks = |used: &Amounts, resource| used[resource] > self.room.sla[resource] + 1e-6;
        *all += Amounts::from_fn(|it| f64::from(breaks(&total, it)));
        *lone += Amounts::from_fn(|it| f64::from(breaks(&total, it) && each().any(|used| breaks(&used, it))));

        let had = Amounts::from_fn(|it| total[it].min(self.room.whole[it]));
        let part = had.part_of(&total);
        node.queues.measure(STEP, &had, |job| wants(job).map(|used| Amounts::from_fn(|it| used[it] * part[it])));
    }
}
