//! Starting jobs from the queues, stopping them, and trying again.

use std::sync::Arc;

use bourse_protocol::{
    Amounts, App, Cores, Grant, InstanceId, Job, JobId, JobOutcome, JobRecord, JobStage, Mib, Moment, Reason, Revision,
};
use rand::RngExt;

use super::Held;
use crate::context::Context;
use crate::trader::instance::{Instance, Phase};
use crate::tuning::FAILURE_PAUSE;
use crate::{Action, InstanceEvent, Trader, footprint};

/// One attempt. Its instance is `Starting` until the node has been told to start it.
pub struct Run {
    pub instance: Instance,
    app: Arc<App>,
    deadline: Option<Moment>,
    pub measured: bool,
}

impl Trader {
    /// Tells how a job's instance ended: as `Cancelled` if it was stopped, and as `None` if it certainly never began.
    pub fn handle_job_ended(&mut self, now: Moment, instance: InstanceId, outcome: Option<JobOutcome>) {
        self.note_change(now);
        let Some(held) = self.jobs.live.values_mut().find(|held| held.runs_as(instance)) else { return };
        let JobStage::Running { verdict, .. } = held.stage().clone() else { return };
        held.run = None;
        held.leave_queues(&mut self.jobs.queues);
        let cancelled = verdict == Some(JobOutcome::Cancelled);
        let outcome = match outcome {
            None if !cancelled => return held.enter(JobStage::Queued),
            None | Some(JobOutcome::Cancelled) => verdict.unwrap_or_else(shut_down),
            Some(outcome) => outcome,
        };
        if cancelled || outcome == JobOutcome::SUCCESS || !held.record.has_retries_left() {
            return held.end(&self.context, outcome);
        }
        let (shortest, longest) = FAILURE_PAUSE;
        held.due = now + shortest.saturating_mul(1 << (held.record.progress.attempt - 1).min(16)).min(longest);
        held.record.progress.attempt += 1;
        held.enter(JobStage::Queued);
    }

    /// Takes note of what an instance did, and says whether it is a job's.
    pub(in crate::trader) fn observe_job(&mut self, instance: InstanceId, event: &InstanceEvent) -> bool {
        let now = self.context.now;
        let held = self.jobs.live.values_mut().find(|held| held.runs_as(instance));
        let Some(run) = held.and_then(|held| held.run.as_mut()) else { return false };
        match event {
            InstanceEvent::Measured(usage) => run.measured = run.instance.record(now, *usage).is_some(),
            InstanceEvent::Ended { detail } => {
                self.handle_job_ended(now, instance, Some(JobOutcome::Failed { why: detail.clone() }));
            }
            _ => {}
        }
        true
    }

    pub(super) fn resume_run(&mut self, held: &mut Held) {
        if let JobStage::Running { instance, .. } = *held.stage() {
            let mut run = self.new_run(&held.record, instance);
            run.instance.enter(Phase::Healthy, self.context.now);
            self.jobs.queues.adopt(held.record.job.id, held.record.job.size(run.instance.footprint()));
            (held.run, held.queued) = (Some(run), true);
        }
    }

    /// What a job books here, if this node could ever run it.
    pub(super) fn size_of_job(&self, job: &Job) -> Option<Amounts> {
        let config = &self.config;
        let size = job.size(footprint(&job.spec, &config.runtimes, &config.labels, config.capacity.memory).ok()?);
        (size.cpu <= config.capacity.cpu.0 + 1e-9).then_some(size)
    }

    /// The same, if it may start now, beside `minimums`. A scheduled run stays with its title, so a drain waits for it.
    pub(super) fn size_if_welcome(&self, job: &Job, minimums: Mib) -> Option<Amounts> {
        let open = if job.name.is_some() { !self.closing } else { !self.is_vacating() };
        let most = self.config.capacity.memory.saturating_sub(minimums).0 as f64;
        self.size_of_job(job)
            .filter(|size| size.memory <= most && open && !self.stuck_runtimes.contains(&job.spec.program.runtime()))
    }

    pub(super) fn start_jobs(&mut self) {
        let waiting = self.jobs.live.values().filter(|held| *held.stage() == JobStage::Queued);
        let mut waiting: Vec<_> = waiting.map(|held| held.record.job.clone()).collect();
        waiting.sort_by_key(|job| (job.submitted, job.index));
        let minimums = self.memory_of_minimums();
        for job in &waiting {
            let size = self.size_if_welcome(job, minimums).filter(|_| self.holds_title_for(job));
            let Some(held) = self.jobs.live.get_mut(&job.id) else { continue };
            match size {
                None => held.leave_queues(&mut self.jobs.queues),
                Some(size)
                    if !held.queued && !held.notes.is_doubted(self.context.now) && self.context.reached(held.due) =>
                {
                    self.jobs.queues.push(job.id, size, job.priority());
                    held.queued = true;
                }
                Some(_) => {}
            }
        }
        self.measure_jobs();
        if self.jobs.queues.is_waiting() && self.choose_jobs(&waiting) {
            self.make_way_for_jobs();
        }
        waiting.iter().for_each(|job| self.begin(job.id));
    }

    /// Once it is chosen, and what gave way to it has gone.
    fn begin(&mut self, job: JobId) {
        let Some(held) = self.jobs.live.get(&job).filter(|_| self.jobs.queues.is_running(job)) else { return };
        let size = self.size_of_job(&held.record.job).unwrap_or_default();
        if Mib(size.memory as u64) > self.free_memory() {
            return;
        }
        let (instance, record) = (InstanceId(self.context.rng.random()), held.record.clone());
        let run = self.new_run(&record, instance);
        let Some(held) = self.jobs.live.get_mut(&job) else { return };
        (held.run, held.record.progress.started) = (Some(run), Some(self.context.wall()));
        held.record.machine_boot.clone_from(&self.jobs.machine_boot);
        held.enter(JobStage::Running { instance, verdict: None });
    }

    fn new_run(&self, record: &JobRecord, id: InstanceId) -> Run {
        let app = Arc::new(as_app(record));
        let grant = Grant { cpu: Cores(0.0), cpu_weight: 1, memory: app.spec.memory };
        let overhead = self.config.overhead(&app).unwrap_or_default();
        let instance = Instance::new(id, &app, grant, overhead, Reason::Minimum, self.context.now);
        Run { instance, app, deadline: None, measured: false }
    }

    /// Gives the node the orders that follow from what is stored.
    pub(super) fn tend_runs(&mut self) {
        let mut unbegun = Vec::new();
        for held in self.jobs.live.values_mut() {
            let JobStage::Running { instance, verdict } = held.stage().clone() else { continue };
            let overdue = held.is_overdue(&mut self.context).then_some(JobOutcome::TimedOut);
            if let (None, Some(verdict)) = (&verdict, overdue.or_else(|| self.closing.then(shut_down))) {
                held.enter(JobStage::Running { instance, verdict: Some(verdict) });
            }
            let stored = held.is_stored();
            let Some(run) = held.run.as_mut().filter(|_| stored) else { continue };
            match (run.instance.phase, verdict) {
                (Phase::Starting, None) => {
                    run.instance.enter(Phase::Healthy, self.context.now);
                    let (app, grant) = (run.app.clone(), run.instance.grant);
                    self.context.actions.push_back(Action::Start { instance, app, grant });
                }
                (Phase::Starting, Some(_)) => unbegun.push(instance),
                (Phase::Healthy, Some(_)) => {
                    run.instance.enter(Phase::Stopping, self.context.now);
                    self.context.actions.push_back(Action::Stop { instance });
                }
                _ => {}
            }
        }
        for instance in unbegun {
            self.handle_job_ended(self.context.now, instance, Some(JobOutcome::Cancelled));
        }
    }
}

impl Held {
    fn runs_as(&self, instance: InstanceId) -> bool {
        self.run.as_ref().is_some_and(|run| run.instance.id == instance)
    }

    /// The time of day is read only once, for the time that it ran under earlier daemons.
    fn is_overdue(&mut self, context: &mut Context) -> bool {
        let timeout = self.record.job.spec.job.as_ref().and_then(|terms| terms.timeout);
        let (Some(run), Some(timeout), Some(started)) = (&mut self.run, timeout, self.record.progress.started) else {
            return false;
        };
        let spent = context.wall().duration_since(started).try_into().unwrap_or_default();
        context.reached(*run.deadline.get_or_insert(context.now + timeout.saturating_sub(spent)))
    }
}

fn shut_down() -> JobOutcome {
    JobOutcome::Failed { why: "its node was shut down".to_owned() }
}

/// What the runtimes start, which is told which job it is.
fn as_app(JobRecord { job, progress, .. }: &JobRecord) -> App {
    let name = job.name.clone().unwrap_or_else(|| format!("job-{}", job.id).parse().expect("an id is fit for a name"));
    let mut spec = job.spec.clone();
    let variables = [
        ("BOURSE_JOB", job.id.to_string()),
        ("BOURSE_JOB_INDEX", job.index.to_string()),
        ("BOURSE_JOB_COUNT", job.count.to_string()),
        ("BOURSE_JOB_ATTEMPT", progress.attempt.to_string()),
    ];
    if let Some(env) = spec.program.env_mut() {
        env.extend(variables.map(|(name, value)| (name.to_owned(), value)));
    }
    App::new(name, Revision(job.id.0), spec)
}
