//! Machines that arrive one by one on unequal hosts, and then follow real workloads.

use bourse_market::placement::{award, is_worth_moving, relief};
use bourse_protocol::{Amounts, Block, Goal, Occupancy, Resource};
use derive_more::Display;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::index;
use rand::{RngExt, SeedableRng};
use serde::Serialize;

use crate::Workload;

const HOST: Amounts = Amounts { cpu: 16.0, memory: 65_536.0, disk: 1_048_576.0, disk_io: 500.0, network: 120.0 };
/// Each host, and each machine, has `RICH` times the usual amount of one of these.
const KINDS: [Resource; 3] = [Resource::Cpu, Resource::Memory, Resource::Disk];
const RICH: f64 = 3.0;
/// A machine's other resources, as parts of a usual host's.
const SIZES: [f64; 3] = [1.0 / 32.0, 1.0 / 16.0, 1.0 / 8.0];
/// A machine uses what it booked of CPU on average, and this many times that at most.
const BURST: f64 = 4.0;
/// Machines arrive evenly over this part of the time.
const ARRIVALS: f64 = 0.5;
/// How many hosts hear an offer.
const AUDIENCE: usize = 8;

#[derive(Clone, Copy, Debug, Display, PartialEq)]
pub enum Placer {
    /// With the load from which a host is hot.
    #[display("Market, hot from {:.0}%", warn * 100.0)]
    Market { warn: f64 },
    /// OpenStack's default. It never migrates.
    #[display("Most free memory first")]
    MostFreeMemory,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct FleetOutcome {
    pub offered: usize,
    pub admitted: usize,
    pub before_first_refusal: usize,
    /// The standard deviation of the hosts' loads, averaged over the time after the last arrival.
    pub spread: f64,
    /// The part of the CPU that the admitted machines wanted and did not get.
    pub cpu_unserved: f64,
    pub migrations: usize,
}

pub struct Fleet<'a> {
    capacities: Vec<Amounts>,
    machines: Vec<Machine<'a>>,
    steps: usize,
    rng: Xoshiro256PlusPlus,
}

struct Machine<'a> {
    booked: Amounts,
    workload: &'a Workload,
    shift: usize,
    /// Cores for each unit of the workload's CPU.
    cpu_scale: f64,
}

impl Machine<'_> {
    fn at(&self, step: usize) -> Block {
        let Amounts { cpu, disk_io, network, .. } = self.workload.at(step + self.shift);
        let cpu = (cpu * self.cpu_scale).min(self.booked.cpu * BURST);
        Block { booked: self.booked, used: Amounts { cpu, disk_io, network, ..self.booked } }
    }
}

#[derive(Clone)]
struct Host {
    occupancy: Occupancy,
    machines: Vec<usize>,
    was_hot: bool,
}

impl<'a> Fleet<'a> {
    /// Draws machines until they have booked the part `demand` of the hosts' CPU, memory and disk space, on average.
    pub fn new(workloads: &'a [Workload], hosts: usize, demand: f64, seed: u64) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let rich_in = |kind: Resource| Amounts::from_fn(|it| if it == kind { HOST[it] * RICH } else { HOST[it] });
        let capacities: Vec<_> = KINDS.into_iter().cycle().take(hosts).map(rich_in).collect();
        let (mut whole, mut machines) = (Occupancy::empty(capacities.iter().copied().sum()), Vec::new());
        while whole.load() < demand {
            let size = rich_in(KINDS[rng.random_range(0..KINDS.len())]) * SIZES[rng.random_range(0..SIZES.len())];
            let booked = Amounts { disk_io: 0.0, network: 0.0, ..size };
            let workload = &workloads[rng.random_range(0..workloads.len())];
            let cpu_scale = booked.cpu / workload.mean().cpu.max(f64::MIN_POSITIVE);
            machines.push(Machine { booked, workload, shift: rng.random_range(0..workload.steps()), cpu_scale });
            whole.used += booked;
        }
        Self { capacities, machines, steps: workloads.iter().map(Workload::steps).max().unwrap_or(0), rng }
    }

    pub fn play(mut self, placer: Placer) -> FleetOutcome {
        let warn = if let Placer::Market { warn } = placer { warn } else { Occupancy::WARN };
        let empty = |capacity| Occupancy { warn, ..Occupancy::empty(capacity) };
        let host = |capacity: &Amounts| Host { occupancy: empty(*capacity), machines: Vec::new(), was_hot: false };
        let mut hosts: Vec<_> = self.capacities.iter().map(host).collect();
        let mut outcome = FleetOutcome::default();
        let (mut spreads, mut wanted, mut unserved) = (Vec::new(), 0.0, 0.0);
        for step in 0..self.steps {
            for host in &mut hosts {
                let block = host.machines.iter().map(|machine| self.machines[*machine].at(step)).sum();
                host.occupancy = empty(host.occupancy.capacity).with(&block);
                wanted += block.used.cpu;
                unserved += (block.used.cpu - host.occupancy.capacity.cpu).max(0.0);
            }
            if outcome.offered == self.machines.len() {
                spreads.push(deviation(&hosts));
            }
            let due = self.machines.len() as f64 * ((step + 1) as f64 / self.steps as f64 / ARRIVALS).min(1.0);
            for machine in outcome.offered..due as usize {
                outcome.offered += 1;
                outcome.admitted += usize::from(self.admit(machine, placer, &mut hosts).is_some());
                outcome.before_first_refusal += usize::from(outcome.admitted == outcome.offered);
            }
            for seller in (0..hosts.len()).filter(|_| placer != Placer::MostFreeMemory) {
                let is_hot = hosts[seller].occupancy.is_hot();
                if std::mem::replace(&mut hosts[seller].was_hot, is_hot) && is_hot {
                    outcome.migrations += usize::from(self.relieve(seller, step, &mut hosts).is_some());
                }
            }
        }
        let spread = spreads.iter().sum::<f64>() / spreads.len().max(1) as f64;
        FleetOutcome { spread, cpu_unserved: unserved / wanted.max(f64::MIN_POSITIVE), ..outcome }
    }

    /// What a new machine will use is not known, so it is taken to be what it books.
    fn admit(&self, machine: usize, placer: Placer, hosts: &mut [Host]) -> Option<()> {
        let block = Block { booked: self.machines[machine].booked, used: self.machines[machine].booked };
        let bids: Vec<_> = hosts.iter().map(|host| host.occupancy).collect();
        let home = match placer {
            Placer::Market { .. } => award(&[block], &bids, |_, _| true, Goal::Balance)[0],
            Placer::MostFreeMemory => {
                let fits = |host: &usize| bids[*host].with(&block).booked.excess_over(&bids[*host].capacity).is_none();
                let free = |host: &usize| bids[*host].capacity.memory - bids[*host].booked.memory;
                (0..bids.len()).filter(fits).max_by(|a, b| free(a).total_cmp(&free(b)))
            }
        };
        hosts[home?].take(machine, &block);
        Some(())
    }

    fn relieve(&mut self, seller: usize, step: usize, hosts: &mut [Host]) -> Option<()> {
        let own = hosts[seller].occupancy;
        let blocks: Vec<_> = hosts[seller].machines.iter().map(|machine| self.machines[*machine].at(step)).collect();
        let audience = index::sample(&mut self.rng, hosts.len(), AUDIENCE.min(hosts.len())).into_vec();
        let bids: Vec<_> = audience.iter().map(|host| hosts[*host].occupancy).collect();
        let (lot, bid) = relief(&own, &blocks).into_iter().find_map(|lot| {
            let wanted = |_, bid: usize| is_worth_moving(&blocks[lot], &own, &bids[bid]);
            Some((lot, award(&blocks[lot..=lot], &bids, wanted, Goal::Balance)[0]?))
        })?;
        let machine = hosts[seller].machines.swap_remove(lot);
        (hosts[seller].occupancy, hosts[seller].was_hot) = (own.without(&blocks[lot]), false);
        hosts[audience[bid]].take(machine, &blocks[lot]);
        Some(())
    }
}

impl Host {
    fn take(&mut self, machine: usize, block: &Block) {
        self.machines.push(machine);
        self.occupancy = self.occupancy.with(block);
    }
}

fn deviation(hosts: &[Host]) -> f64 {
    let moment = |power| hosts.iter().map(|host| host.occupancy.load().powi(power)).sum::<f64>() / hosts.len() as f64;
    (moment(2) - moment(1).powi(2)).max(0.0).sqrt()
}
