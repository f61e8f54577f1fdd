//! An endless supply of jobs for one node, to show what they cost its applications.

use std::collections::BTreeMap;
use std::time::Duration;

use bourse_market::{InstanceEvent, JobWrite, Trader};
use bourse_protocol::{
    AppSpec, Cores, Grant, InstanceId, Job, JobId, JobOrder, JobOutcome, JobTerms, MemberId, Mib, Moment, ProcessSpec,
    Program, SecretKey, Usage, Worth,
};
use jiff::Timestamp;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::{NodeIndex, Violation, World};

/// The applications are placed first.
pub const BEGIN: Duration = Duration::from_secs(10);
pub const PERIOD: Duration = Duration::from_secs(1);
/// How many always wait on each node.
const BACKLOG: usize = 8;
const CORES: [u64; 3] = [1, 2, 4];
const GIB_PER_CORE: [u64; 3] = [1, 2, 4];
const SECONDS: std::ops::Range<u64> = 60..1800;

pub struct Filler {
    /// Its own, so that it takes nothing from the run's.
    rng: Xoshiro256PlusPlus,
    key: SecretKey,
    waiting: usize,
    /// When each ends, and its CPU time so far.
    running: BTreeMap<InstanceId, (Moment, Duration)>,
}

impl Filler {
    pub fn new(node: MemberId) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(node.0 as u64);
        Self { key: SecretKey::from_seed(rng.random()), rng, waiting: 0, running: BTreeMap::new() }
    }

    /// Measures the node's jobs, ends those that are done, and submits more.
    pub fn tend(&mut self, world: &mut World, (index, node): (NodeIndex, MemberId), trader: &mut Trader) {
        let now = world.now();
        for (id, grant, cores) in Vec::from_iter(world.jobs_on(index)) {
            let Some((end, cpu_time)) = self.running.get_mut(&id) else { continue };
            *cpu_time += PERIOD.mul_f64(cores.0);
            let usage = Usage {
                cpu_time: *cpu_time,
                working_set: Mib(grant.memory.0 / 2),
                memory_held: grant.memory,
                ..Usage::default()
            };
            trader.handle_instance(now, id, InstanceEvent::Measured(usage));
            if now >= *end {
                self.running.remove(&id);
                world.end_job(id, index);
                trader.handle_job_ended(now, id, Some(JobOutcome::SUCCESS));
            }
        }
        let model = &world.nodes()[index];
        while self.waiting < BACKLOG {
            let [cores, gib] = [CORES, GIB_PER_CORE].map(|all| all.choose(&mut self.rng).copied().unwrap_or(1));
            let memory = Mib(1024 * cores * gib).min(Mib(model.memory_mib.0 / 4));
            let spec = AppSpec {
                worth: Worth::Priority(JobTerms::PRIORITY),
                job: Some(JobTerms { cpu: Cores(model.cpu.0.min(cores as f64)), ..JobTerms::default() }),
                ..AppSpec::new(memory, Program::Process(ProcessSpec::default()))
            };
            let (id, submitted) = (JobId(self.rng.random()), Timestamp::UNIX_EPOCH + now.0);
            let job = Job { id, name: None, index: 0, count: 1, submitted, spec };
            let order = self.key.sign(&JobOrder { job, node, ticket: trader.job_ticket() });
            self.waiting += 1;
            let _ = trader.submit_jobs(now, vec![order.into()]);
        }
    }

    /// Its disk takes no time.
    pub fn store(now: Moment, trader: &mut Trader) {
        while let Some(write) = trader.poll_job_write() {
            if let JobWrite::Hold(record) = write {
                trader.handle_job_stored(now, &record);
            }
        }
    }

    pub fn start(&mut self, world: &mut World, id: InstanceId, node: NodeIndex, grant: Grant) -> Result<(), Violation> {
        self.waiting -= 1;
        self.running.insert(id, (world.now() + Duration::from_secs(self.rng.random_range(SECONDS)), Duration::ZERO));
        world.run_job(id, node, grant)
    }

    pub fn runs(&self, id: InstanceId) -> bool {
        self.running.contains_key(&id)
    }
}
