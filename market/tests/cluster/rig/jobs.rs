//! A node's jobs: what it has stored, and what runs. A job's command is the number of seconds that it takes.

use std::collections::BTreeMap;
use std::time::Duration;

use bourse_market::{Action, InstanceEvent, JobArchive, JobWrite, Trader};
use bourse_protocol::{
    AppSpec, Cores, Grant, InstanceId, Job, JobId, JobOrder, JobOutcome, JobStage, JobTerms, Mib, Moment, Papers,
    ProcessSpec, Program, SecretKey, Usage, Worth,
};
use jiff::Timestamp;
use rand::RngExt;

use super::Rig;

#[derive(Default)]
pub struct Desk {
    /// Only a node whose id follows from a key can hold jobs.
    pub key: Option<SecretKey>,
    pub archive: JobArchive,
    pub running: BTreeMap<InstanceId, Run>,
    pub begun: Vec<JobId>,
    ended: BTreeMap<InstanceId, JobOutcome>,
    /// The instances that a power cut may have hit.
    doubtful: Vec<InstanceId>,
}

pub struct Run {
    pub grant: Grant,
    since: Moment,
    until: Moment,
    outcome: JobOutcome,
}

pub fn job(cpu: f64, memory: u64, seconds: u64) -> AppSpec {
    let program = Program::Process(ProcessSpec { command: vec![seconds.to_string()], ..ProcessSpec::default() });
    let terms = JobTerms { cpu: Cores(cpu), ..JobTerms::default() };
    AppSpec { worth: Worth::Priority(JobTerms::PRIORITY), job: Some(terms), ..AppSpec::new(Mib(memory), program) }
}

impl Rig {
    pub fn for_jobs(seed: u64, sizes: &[(f64, u64)]) -> Self {
        let mut rig = Self::seeded(seed, sizes, 1);
        for node in &mut rig.nodes {
            let key = SecretKey::from_seed(rig.rng.random());
            (node.config.id, node.desk.key) = (key.public().member_id(), Some(key));
            node.restart(rig.now);
        }
        rig.announce();
        rig
    }

    pub fn order(&mut self, node: usize, spec: AppSpec) -> (JobId, Papers) {
        let (id, node) = (JobId(self.rng.random()), &self.nodes[node]);
        let job = Job { id, name: None, index: 0, count: 1, submitted: Timestamp::UNIX_EPOCH + self.now.0, spec };
        let order = JobOrder { job, node: node.config.id, ticket: node.trader.job_ticket() };
        (id, SecretKey::from_seed([1; 32]).sign(&order).into())
    }

    pub fn submit(&mut self, node: usize, spec: AppSpec) -> JobId {
        let (id, order) = self.order(node, spec);
        self.nodes[node].trader.submit_jobs(self.now, vec![order]).unwrap();
        id
    }
}

impl Desk {
    pub fn kill(&mut self) {
        self.doubtful.extend(std::mem::take(&mut self.running).into_keys());
    }

    pub fn restore(&self, now: Moment, trader: &mut Trader) {
        let Some(key) = self.key.clone() else { return };
        trader.handle_wall_clock(now, Timestamp::UNIX_EPOCH + now.0);
        trader.restore_jobs(now, key, None, self.archive.clone());
        for record in self.archive.held.values() {
            if let JobStage::Running { instance, .. } = record.progress.stage
                && !self.running.contains_key(&instance)
            {
                let lost = self.doubtful.contains(&instance).then(|| JobOutcome::Unknown { why: String::new() });
                trader.handle_job_ended(now, instance, self.ended.get(&instance).cloned().or(lost));
            }
        }
    }

    pub fn advance(&mut self, now: Moment, trader: &mut Trader, disk_full: bool) {
        for (id, run) in self.running.extract_if(.., |_, run| now >= run.until) {
            trader.handle_job_ended(now, id, Some(run.outcome.clone()));
            self.ended.insert(id, run.outcome);
        }
        for (id, run) in self.running.iter().filter(|_| now.0.as_millis().is_multiple_of(250)) {
            let usage = Usage { cpu_time: (now - run.since).mul_f64(run.grant.cpu.0.min(2.0)), ..Usage::default() };
            trader.handle_instance(now, *id, InstanceEvent::Measured(usage));
        }
        while let Some(write) = (!disk_full).then(|| trader.poll_job_write()).flatten() {
            if let JobWrite::Hold(record) = &write {
                trader.handle_job_stored(now, record);
            }
            self.archive.apply(write);
        }
    }

    /// Says whether `action` was about a job.
    pub fn perform(&mut self, now: Moment, action: &Action) -> bool {
        match action {
            Action::Start { instance, app, grant } if app.spec.job.is_some() => {
                let Program::Process(process) = &app.spec.program else { panic!("it is not a process") };
                let until = now + Duration::from_secs(process.command[0].parse().unwrap());
                self.begun.push(process.env["BOURSE_JOB"].parse().unwrap());
                self.running.insert(*instance, Run { grant: *grant, since: now, until, outcome: JobOutcome::SUCCESS });
                true
            }
            Action::Resize { instance, grant } => {
                self.running.get_mut(instance).map(|run| run.grant = *grant).is_some()
            }
            Action::Stop { instance } => self
                .running
                .get_mut(instance)
                .map(|run| (run.until, run.outcome) = (now, JobOutcome::Cancelled))
                .is_some(),
            _ => false,
        }
    }
}
