//! One node's jobs: which wait, which run, and which start next.
//!
//! There is a queue for each size class, and the mix with the most queue weight starts. Ahead of them is a priority queue,
//! for jobs that need most of a resource whose SLA is broken, and for those that have been overtaken too often.

mod joining;
mod max_weight;
#[cfg(test)]
mod tests;
mod window;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bourse_protocol::{Amounts, QueueBid, Resource, SizeClass};

pub use self::joining::{join, shortest_queue, starts_at_once};
use self::max_weight::{Claim, Line, heaviest_mix};
pub use self::window::sla;
use self::window::{Needs, Usage};
use crate::tuning::OVERTAKINGS;

/// What a node's jobs may have between them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Room {
    /// To book.
    pub whole: Amounts,
    /// More memory, which a job may have only if it fits no other way, and then alone.
    pub reserve: f64,
    /// To use, on average over the window.
    pub sla: Amounts,
}

pub struct Queues<K> {
    classes: BTreeMap<SizeClass, VecDeque<Waiting<K>>>,
    urgent: VecDeque<Waiting<K>>,
    running: BTreeMap<K, Running>,
    needs: Needs,
    arrivals: u64,
}

struct Waiting<K> {
    key: K,
    size: Amounts,
    priority: f64,
    arrival: u64,
    overtaken: u32,
}

struct Running {
    size: Amounts,
    usage: Usage,
    /// The arrival of the first urgent job, if this started while that one waited for room.
    beside: Option<u64>,
}

impl<K> Default for Queues<K> {
    fn default() -> Self {
        let (classes, urgent, running) = Default::default();
        Self { classes, urgent, running, needs: Needs::default(), arrivals: 0 }
    }
}

impl<K: Copy + Ord> Queues<K> {
    /// Behind those of its class that have at least its priority.
    pub fn push(&mut self, key: K, size: Amounts, priority: f64) {
        self.arrivals += 1;
        let queue = self.classes.entry(SizeClass::of(&size)).or_default();
        let place = queue.partition_point(|other| other.priority >= priority);
        queue.insert(place, Waiting { key, size, priority, arrival: self.arrivals, overtaken: 0 });
    }

    /// Takes on a job that is running already.
    pub fn adopt(&mut self, key: K, size: Amounts) {
        self.running.insert(key, Running { size, usage: Usage::expecting(self.needs.of(&size)), beside: None });
    }

    /// Takes a job out, whether it waits or runs.
    pub fn remove(&mut self, key: K) {
        match self.running.remove(&key) {
            Some(ended) => self.needs.learn(&ended.size, &ended.usage),
            None => self.queues_mut().for_each(|queue| queue.retain(|job| job.key != key)),
        }
    }

    pub fn is_running(&self, key: K) -> bool {
        self.running.contains_key(&key)
    }

    pub fn is_waiting(&self) -> bool {
        self.waiting().next().is_some()
    }

    /// What the running jobs have booked.
    pub fn booked(&self) -> Amounts {
        self.running.values().map(|job| job.size).sum()
    }

    /// What they use, on average over the window.
    pub fn used(&self) -> Amounts {
        self.running.values().map(|job| job.usage.mean).sum()
    }

    /// Takes the CPU and memory that `each` job used over the last while, and the whole node's disk I/O and network,
    /// which are put down to the jobs by their use of CPU.
    pub fn measure(&mut self, elapsed: Duration, node: &Amounts, each: impl Fn(K) -> Option<Amounts>) {
        let mut read: Vec<_> = self.running.iter_mut().filter_map(|(key, job)| Some((job, each(*key)?))).collect();
        let weight = |used: &Amounts| used.cpu + 1e-3;
        let weights: f64 = read.iter().map(|(_, used)| weight(used)).sum();
        for (job, used) in &mut read {
            let part = weight(used) / weights;
            job.usage.add(elapsed, Amounts { disk_io: node.disk_io * part, network: node.network * part, ..*used });
        }
    }

    /// The jobs to start now, which count as running from here on.
    pub fn start(&mut self, room: &Room) -> Vec<K> {
        self.start_within(room, |_, _| *room)
    }

    /// The same, where a job has only the part of `most` that `room_for` gives to its priority and size.
    pub fn start_within(&mut self, most: &Room, room_for: impl Fn(f64, &Amounts) -> Room) -> Vec<K> {
        let room_of = |job: &Waiting<K>| room_for(job.priority, &job.size);
        self.promote(most);
        let mut started = Vec::new();
        let mut reserved = None;
        for job in std::mem::take(&mut self.urgent) {
            let room = &room_of(&job);
            let claim = self.claim(&job, room);
            if claim.fits(&self.left(room, reserved)) {
                started.push(self.run(job, reserved));
                continue;
            }
            // One that waits for more than jobs could free holds nothing up.
            if claim.booked.excess_over(&room.whole).is_none() {
                reserved.get_or_insert((job.arrival, claim));
            }
            self.urgent.push_back(job);
        }

        let line = |queue: &VecDeque<Waiting<K>>| {
            let (weight, room) = (queue.iter().map(|job| job.priority).sum(), queue.front().map_or(*most, room_of));
            Line::new(weight, queue.iter().map(|job| self.claim(job, &room_of(job))), &self.left(&room, reserved))
        };
        let mix = heaviest_mix(&self.classes.values().map(line).collect::<Vec<_>>(), &self.left(most, reserved));
        let chosen = self.classes.values_mut().zip(mix).flat_map(|(queue, count)| queue.drain(..count));
        let (sure, doubtful): (Vec<_>, Vec<_>) = chosen.partition(|job| room_of(job) == *most);
        started.extend(sure.into_iter().map(|job| self.run(job, reserved)));
        // The mix fits the most that there is, which is not for all to have.
        let mut unfit = Vec::new();
        for job in doubtful {
            let room = room_of(&job);
            match self.claim(&job, &room).fits(&self.left(&room, reserved)) {
                true => started.push(self.run(job, reserved)),
                false => unfit.push(job),
            }
        }
        for job in unfit.into_iter().rev() {
            self.classes.entry(SizeClass::of(&job.size)).or_default().push_front(job);
        }
        self.classes.retain(|_, queue| !queue.is_empty());
        started
    }

    pub fn bid(&self, room: &Room) -> QueueBid {
        let mut lengths = BTreeMap::new();
        self.waiting().for_each(|job| *lengths.entry(SizeClass::of(&job.size)).or_default() += 1);
        QueueBid {
            whole: room.whole,
            reserve: room.reserve,
            free: room.whole - self.booked(),
            pressure: self.running.values().map(|job| job.usage.need()).sum::<Amounts>().part_of(&room.sla),
            lengths: lengths.into_iter().collect(),
            backlog: self.waiting().map(|job| job.size).sum(),
        }
    }

    fn waiting(&self) -> impl Iterator<Item = &Waiting<K>> {
        self.urgent.iter().chain(self.classes.values().flatten())
    }

    fn queues_mut(&mut self) -> impl Iterator<Item = &mut VecDeque<Waiting<K>>> {
        self.classes.values_mut().chain([&mut self.urgent])
    }

    /// Expected use is cut to what there is, as the booking is.
    fn claim(&self, job: &Waiting<K>, room: &Room) -> Claim {
        let need = self.needs.of(&job.size);
        Claim {
            booked: booking(&job.size, &room.whole, room.reserve),
            used: Amounts::from_fn(|it| need[it].min(room.sla[it])),
        }
    }

    /// What is free and, if there is a reservation, will not be wanted for it once the earlier jobs have ended.
    fn left(&self, room: &Room, reserved: Option<(u64, Claim)>) -> Claim {
        let after = |counts: &dyn Fn(&Running) -> bool| {
            let taken = self.running.values().filter(|job| counts(job));
            let taken = taken.map(|job| Claim { booked: job.size, used: job.usage.need() });
            taken.fold(Claim { booked: room.whole, used: room.sla }, |left, job| left.less(&job))
        };
        let free = after(&|_| true);
        reserved.map_or(free, |(arrival, claim)| free.min(&after(&|job| job.beside == Some(arrival)).less(&claim)))
    }

    fn run(&mut self, job: Waiting<K>, reserved: Option<(u64, Claim)>) -> K {
        let earlier = self.classes.values_mut().flatten().filter(|other| other.arrival < job.arrival);
        earlier.for_each(|other| other.overtaken += 1);
        let usage = Usage::expecting(self.needs.of(&job.size));
        self.running.insert(job.key, Running { size: job.size, usage, beside: reserved.map(|(arrival, _)| arrival) });
        job.key
    }

    /// Moves jobs to the priority queue.
    fn promote(&mut self, room: &Room) {
        let excess = self.used() - room.sla;
        for resource in Resource::ALL.into_iter().filter(|it| excess[*it] > 1e-6) {
            let need = |job: &Waiting<K>| self.needs.of(&job.size)[resource];
            let mut uncovered = excess[resource] - self.urgent.iter().map(need).sum::<f64>();
            while uncovered > 0.0 {
                let head = |queue: &VecDeque<Waiting<K>>| queue.front().map_or(0.0, need);
                let neediest = self.classes.values_mut().max_by(|a, b| head(a).total_cmp(&head(b)));
                let Some(job) = neediest.and_then(|queue| queue.pop_front_if(|job| need(job) > 0.0)) else { break };
                uncovered -= need(&job);
                self.urgent.push_back(job);
            }
        }

        let mut aged = Vec::new();
        let is_aged = |job: &Waiting<K>| job.overtaken >= OVERTAKINGS;
        for queue in self.classes.values_mut().filter(|queue| queue.iter().any(is_aged)) {
            let (old, young): (VecDeque<_>, _) = queue.drain(..).partition(is_aged);
            *queue = young;
            aged.extend(old);
        }
        aged.sort_by_key(|job| job.arrival);
        self.urgent.extend(aged);
    }
}

/// A job's size, cut to the `whole` that there is, so that it can always start alone if its memory fits with the `reserve`.
fn booking(size: &Amounts, whole: &Amounts, reserve: f64) -> Amounts {
    let memory = if size.memory <= whole.memory + reserve { size.memory.min(whole.memory) } else { size.memory };
    Amounts { cpu: size.cpu.min(whole.cpu), memory, ..*size }
}
