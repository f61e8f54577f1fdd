//! Accepting a job, exactly once, and cancelling it.

use std::sync::Arc;

use bourse_protocol::{
    Entitlement, Job, JobId, JobOutcome, JobProgress, JobRecord, JobStage, JobTerms, Moment, Papers, Priority, Sequence,
};

use super::Held;
use crate::Trader;
use crate::tuning::MOST_JOBS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JobRefusal {
    #[error("the order is damaged, too large, or for another node")]
    Invalid,
    #[error("the order is too old for the node to tell whether it has run")]
    Stale,
    #[error("the node would have more than {MOST_JOBS} unfinished jobs")]
    Full,
    #[error("the node is switching off; try again")]
    SwitchingOff,
}

impl Trader {
    /// For orders that are signed from now on.
    pub fn job_ticket(&self) -> Sequence {
        Sequence { boot: self.config.boot, count: self.jobs.accepted + 1 }
    }

    /// Accepts all or none. One that it has had before is left as it is. The caller has checked who signed them.
    pub fn submit_jobs(&mut self, now: Moment, orders: Vec<Papers>) -> Result<Vec<JobId>, JobRefusal> {
        self.note_change(now);
        if self.power.is_switching_off() {
            return Err(JobRefusal::SwitchingOff);
        }
        let (mut all, mut fresh) = (Vec::new(), Vec::new());
        for papers in orders {
            let entitlement = papers.open().filter(|_| papers.hops() == 0).ok_or(JobRefusal::Invalid)?;
            all.push(entitlement.job.id);
            if self.is_new(&papers, &entitlement)? {
                fresh.push((papers, entitlement));
            }
        }
        if !fresh.is_empty() && self.jobs.live.len() + fresh.len() > MOST_JOBS {
            return Err(JobRefusal::Full);
        }
        for (papers, Entitlement { job, ticket, .. }) in fresh {
            self.hold(Arc::new(job), Some(papers), ticket, 1);
        }
        Ok(all)
    }

    /// A job that is on its way to another node must be cancelled there.
    pub fn cancel_job(&mut self, now: Moment, job: JobId) {
        self.note_change(now);
        self.call_off(job, JobOutcome::Cancelled);
    }

    pub(super) fn call_off(&mut self, job: JobId, outcome: JobOutcome) {
        let Some(held) = self.jobs.live.get_mut(&job) else { return };
        match *held.stage() {
            JobStage::Queued => {
                held.leave_queues(&mut self.jobs.queues);
                held.end(&self.context, outcome);
            }
            JobStage::Running { verdict: Some(JobOutcome::Cancelled), .. } => {}
            JobStage::Running { instance, .. } => held.enter(JobStage::Running { instance, verdict: Some(outcome) }),
            JobStage::Passing { .. } | JobStage::Passed { .. } | JobStage::Ended { .. } => {}
        }
    }

    /// Whether these papers give this node a job that it has not had from them before.
    pub(super) fn is_new(&self, papers: &Papers, entitlement: &Entitlement) -> Result<bool, JobRefusal> {
        let Entitlement { job, to, ticket } = entitlement;
        let ticket = ticket.filter(|ticket| *to == self.config.id && *ticket <= self.job_ticket() && is_sound(job));
        let ticket = ticket.ok_or(JobRefusal::Invalid)?;
        match self.jobs.record(job.id).map(|known| &known.progress) {
            Some(known) if known.hops >= papers.hops() => Ok(false),
            // A retry that crossed with this copy must wait for it.
            Some(known) if matches!(known.stage, JobStage::Queued | JobStage::Running { .. }) => Err(JobRefusal::Full),
            // An earlier holder can always sign longer papers.
            Some(known) if matches!(known.stage, JobStage::Ended { .. }) => Err(JobRefusal::Stale),
            _ if ticket <= self.jobs.horizon => Err(JobRefusal::Stale),
            _ => Ok(true),
        }
    }

    pub(super) fn hold(&mut self, job: Arc<Job>, papers: Option<Papers>, ticket: Option<Sequence>, attempt: u32) {
        let (id, hops) = (job.id, papers.as_ref().map_or(0, Papers::hops));
        let ticket = ticket.max(self.jobs.record(id).and_then(|earlier| earlier.ticket));
        let (holder, stage) = (self.config.id, JobStage::Queued);
        let progress =
            JobProgress { holder, hops, version: 0, attempt, stage, started: None, ended: None, witness: None };
        self.jobs.accepted += 1;
        self.jobs.past.retain(|earlier| earlier.job.id != id);
        let record = JobRecord { job, papers, ticket, machine_boot: None, successor: None, progress };
        self.jobs.live.insert(id, Held::new(record, self.context.now));
    }
}

fn is_sound(job: &Job) -> bool {
    let fits = |terms: &JobTerms| (JobTerms::LEAST_CPU.0..=1e6).contains(&terms.cpu.0);
    job.spec.job.as_ref().is_some_and(fits) && Priority::RANGE.contains(&job.priority()) && job.name.is_none()
}
