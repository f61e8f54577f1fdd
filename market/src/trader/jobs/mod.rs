//! The jobs that this node holds. Nothing is started, passed on or acknowledged until it is stored.

mod copies;
mod inquiry;
mod intake;
mod passing;
mod power;
mod report;
mod running;
mod schedules;
mod sharing;
mod standing_in;
mod timer;
mod witness;

use std::collections::{BTreeMap, VecDeque};

use bourse_protocol::{
    AppName, JobId, JobMessage, JobOutcome, JobRecord, JobStage, MemberId, Message, Moment, SecretKey, Sequence,
};

use self::copies::Watch;
pub use self::intake::JobRefusal;
use self::passing::Sale;
use self::running::Run;
use self::timer::Timer;
use self::witness::Notes;
use super::Trader;
use crate::context::Context;
use crate::pacing::Backoff;
use crate::queues::Queues;
use crate::tuning::{JOB_REVIEW, LOST_AFTER, MOST_JOBS};

/// A change to what the node keeps on disk. They must be made in order.
#[derive(Clone, Debug)]
pub enum JobWrite {
    /// Answered by [`Trader::handle_job_stored`], once it would survive a power cut.
    Hold(JobRecord),
    /// No ticket up to `horizon` may be honoured again.
    Forget {
        job: JobId,
        horizon: Sequence,
    },
    Witness(JobRecord),
    Unwitness(JobId),
}

/// What the writes so far add up to.
#[derive(Clone, Debug, Default)]
pub struct JobArchive {
    pub held: BTreeMap<JobId, JobRecord>,
    pub witnessed: BTreeMap<JobId, JobRecord>,
    pub horizon: Sequence,
}

impl JobArchive {
    pub fn apply(&mut self, write: JobWrite) {
        match write {
            JobWrite::Hold(record) => _ = self.held.insert(record.job.id, record),
            JobWrite::Forget { job, horizon } => (self.horizon, _) = (horizon, self.held.remove(&job)),
            JobWrite::Witness(record) => _ = self.witnessed.insert(record.job.id, record),
            JobWrite::Unwitness(job) => _ = self.witnessed.remove(&job),
        }
    }
}

#[derive(Default)]
pub struct Jobs {
    /// Without it, no job leaves this node.
    key: Option<SecretKey>,
    machine_boot: Option<String>,
    live: BTreeMap<JobId, Held>,
    /// Those that it has done with, oldest first.
    past: VecDeque<JobRecord>,
    queues: Queues<JobId>,
    /// The latest ticket of a job that it has forgotten, and how many orders this daemon has accepted.
    horizon: Sequence,
    accepted: u64,
    writes: VecDeque<JobWrite>,
    watch: Watch,
    timers: BTreeMap<AppName, Timer>,
    /// Between offers of jobs that merely wait.
    offer_pause: Backoff,
    measured_at: Moment,
    closing_since: Option<Moment>,
    /// The standard cores that go to jobs ahead of some application.
    pub precedence: f64,
}

struct Held {
    record: JobRecord,
    /// The latest of its record that was sent to disk, and that has got there.
    written: Option<(u32, u64)>,
    stored: Option<(u32, u64)>,
    /// Whether it is in the queues, waiting or running.
    queued: bool,
    /// When it may join them.
    due: Moment,
    run: Option<Run>,
    sale: Sale,
    notes: Notes,
    /// The last holder, while it is owed word that the job was taken.
    giver: Option<MemberId>,
}

impl Held {
    fn new(record: JobRecord, now: Moment) -> Self {
        let (sale, notes) = Default::default();
        Self { record, written: None, stored: None, queued: false, due: now, run: None, sale, notes, giver: None }
    }

    fn stage(&self) -> &JobStage {
        &self.record.progress.stage
    }

    fn enter(&mut self, stage: JobStage) {
        self.record.progress.stage = stage;
        self.record.progress.version += 1;
    }

    fn is_stored(&self) -> bool {
        self.stored == Some(self.record.progress.order())
    }

    fn leave_queues(&mut self, queues: &mut Queues<JobId>) {
        if std::mem::take(&mut self.queued) {
            queues.remove(self.record.job.id);
        }
    }

    fn end(&mut self, context: &Context, outcome: JobOutcome) {
        self.record.progress.ended = Some(context.wall());
        self.enter(self.record.successor.map_or(JobStage::Ended { outcome }, |to| JobStage::Passed { to }));
    }
}

impl Trader {
    /// Takes on what earlier daemons stored, before any instance is adopted. Each running job must then be adopted, or
    /// be said to have ended.
    pub fn restore_jobs(&mut self, now: Moment, key: SecretKey, machine_boot: Option<String>, archive: JobArchive) {
        (self.jobs.key, self.jobs.machine_boot, self.jobs.horizon) = (Some(key), machine_boot, archive.horizon);
        self.jobs.watch = Watch::restored(now, archive.witnessed);
        let mut records = Vec::from_iter(archive.held.into_values());
        records.sort_by_key(|record| (record.progress.ended, record.job.submitted, record.job.index));
        for record in records {
            let order = Some(record.progress.order());
            let notes = Notes::restored(now, &record);
            let mut held = Held { written: order, stored: order, notes, ..Held::new(record, now) };
            self.resume_run(&mut held);
            match held.stage().is_over() && !held.record.may_be_retried() {
                true => self.jobs.past.push_back(held.record),
                // Its witness may not have heard that it ended.
                false => _ = self.jobs.live.insert(held.record.job.id, held),
            }
        }
        self.note_change(now);
    }

    /// A witness's copies come last, so that one which it has retried is held before the copy goes.
    pub fn poll_job_write(&mut self) -> Option<JobWrite> {
        self.jobs.writes.pop_front().or_else(|| self.jobs.watch.poll_write())
    }

    pub fn handle_job_stored(&mut self, now: Moment, record: &JobRecord) {
        if let Some(held) = self.jobs.live.get_mut(&record.job.id) {
            held.stored = Some(record.progress.order());
            self.note_change(now);
        }
    }

    /// The caller has checked that any papers in it are an administrator's.
    pub(super) fn handle_job_message(&mut self, from: MemberId, message: JobMessage) {
        match message {
            JobMessage::Offer { papers, must } => return self.handle_job_offer(from, &papers, must),
            JobMessage::Bid { job, ticket, bid } => self.handle_job_bid(from, job, ticket, bid),
            JobMessage::Pass { papers, progress } => self.handle_pass(from, papers, progress),
            JobMessage::Taken { job, hops } => self.handle_pass_answer(from, (job, hops), true),
            JobMessage::Forgotten { job, hops } => self.handle_pass_answer(from, (job, hops), false),
            JobMessage::Note(record) => self.handle_note(from, record),
            JobMessage::Noted { job, order } => self.handle_noted(from, job, order),
            JobMessage::Retried { job, hops } => self.handle_retried(from, job, hops),
            JobMessage::Inquiry { copies } => return self.handle_inquiry(from, copies),
            JobMessage::Outdated { copies } => self.handle_outdated(copies),
            JobMessage::Volunteer { schedule, due } => self.handle_volunteer(from, schedule, due),
            JobMessage::Appointment { schedule, due, node } => self.handle_appointment(&schedule, due, node),
            JobMessage::Unknown => {}
        }
        self.note_change(self.context.now);
    }

    pub(super) fn tend_jobs(&mut self) {
        self.tend_schedules();
        self.watch_over_jobs();
        self.inquire_about_jobs();
        self.jobs.precedence = 0.0;
        if self.jobs.live.is_empty() {
            return;
        }
        self.context.wake_at(self.context.now + JOB_REVIEW);
        self.start_jobs();
        self.share_cpu_among_jobs();
        self.tend_runs();
        self.pass_jobs_on();
        self.send_notes();
        self.store_jobs();
    }

    fn store_jobs(&mut self) {
        let Jobs { live, past, writes, horizon, .. } = &mut self.jobs;
        for held in live.values_mut() {
            let order = held.record.progress.order();
            if held.written.replace(order) != Some(order) {
                writes.push_back(JobWrite::Hold(held.record.clone()));
            }
            if held.is_stored()
                && let Some(giver) = held.giver.take()
            {
                say(&mut self.context, giver, JobMessage::Taken { job: held.record.job.id, hops: order.0 });
            }
        }
        let settled = live.extract_if(.., |_, held| held.stage().is_over() && held.is_stored() && held.is_noted());
        past.extend(settled.map(|(_, held)| held.record));
        for forgotten in past.drain(..past.len().saturating_sub(MOST_JOBS)) {
            *horizon = forgotten.ticket.unwrap_or_default().max(*horizon);
            writes.push_back(JobWrite::Forget { job: forgotten.job.id, horizon: *horizon });
        }
    }
}

impl Jobs {
    fn record(&self, job: JobId) -> Option<&JobRecord> {
        self.live.get(&job).map(|held| &held.record).or_else(|| self.past.iter().find(|it| it.job.id == job))
    }
}

/// Whether `node` has been down for long enough to be given up. `since` keeps the count.
fn is_lost(context: &mut Context, node: MemberId, since: &mut Option<Moment>) -> bool {
    *since = (!context.roster.is_up(node)).then(|| since.unwrap_or(context.now));
    since.is_some_and(|since| context.reached(since + LOST_AFTER))
}

fn say(context: &mut Context, to: MemberId, message: JobMessage) {
    context.send(to, Message::Job(Box::new(message)));
}
