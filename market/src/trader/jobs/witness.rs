//! Each job has a witness: another node, which can tell of the job if its holder dies, and retries it if it asked.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bourse_protocol::{JobId, JobMessage, JobOutcome, JobRecord, JobStage, MemberId, Moment};

use super::{Held, JobWrite, is_lost, say};
use crate::Trader;
use crate::pacing::Backoff;
use crate::tuning::{LOST_AFTER, MOST_JOBS, NOTE_LIFE, NOTE_REFRESH, RESEND_PAUSE};

const ROUND: Duration = Duration::from_secs(1);
const MOST_WITNESSED: usize = 8 * MOST_JOBS;

/// What a holder knows of its witness.
#[derive(Default)]
pub struct Notes {
    sent: Option<(u32, u64)>,
    answered: Option<(u32, u64)>,
    pause: Backoff,
    refresh: Moment,
    /// After a restart the witness may have retried the job, so this long is spent waiting to hear from it.
    doubted_until: Moment,
}

impl Notes {
    pub fn restored(now: Moment, record: &JobRecord) -> Self {
        let doubted = record.may_be_retried() && record.progress.witness.is_some();
        Self { doubted_until: if doubted { now + LOST_AFTER } else { now }, ..Self::default() }
    }

    pub fn is_doubted(&self, now: Moment) -> bool {
        self.answered.is_none() && now < self.doubted_until
    }
}

/// The jobs that this node is witness to.
#[derive(Default)]
pub struct Watch {
    copies: BTreeMap<JobId, Copy>,
    due: Moment,
}

struct Copy {
    record: JobRecord,
    /// When the holder last spoke of it, or was last down.
    heard: Moment,
    holder_down_since: Option<Moment>,
}

impl Watch {
    pub fn restored(now: Moment, records: BTreeMap<JobId, JobRecord>) -> Self {
        let copy = |(job, record)| (job, Copy { record, heard: now, holder_down_since: None });
        Self { copies: records.into_iter().map(copy).collect(), due: now }
    }

    pub fn records(&self) -> impl Iterator<Item = &JobRecord> {
        self.copies.values().map(|copy| &copy.record)
    }
}

impl Held {
    pub(super) fn is_noted(&self) -> bool {
        self.record.progress.witness.is_none() || self.notes.answered == Some(self.record.progress.order())
    }
}

impl Trader {
    pub(super) fn send_notes(&mut self) {
        let (context, Some(key)) = (&mut self.context, &self.jobs.key) else { return };
        for held in self.jobs.live.values_mut() {
            let progress = &mut held.record.progress;
            if !progress.witness.is_some_and(|it| context.roster.is_up(it) || held.notes.is_doubted(context.now)) {
                let witness = context.sample_nodes(2).into_iter().find(|node| *node != context.id);
                progress.version += u64::from(std::mem::replace(&mut progress.witness, witness) != witness);
            }
            let (order, Some(witness)) = (progress.order(), progress.witness) else { continue };
            if held.notes.sent != Some(order) {
                held.notes.pause = Backoff::default();
            }
            let due = if held.is_noted() { held.notes.refresh } else { held.notes.pause.due() };
            if held.is_stored() && context.reached(due) {
                held.notes.pause.pause(context.now, RESEND_PAUSE);
                (held.notes.sent, held.notes.refresh) = (Some(order), context.now + NOTE_REFRESH);
                let papers =
                    held.record.papers.as_ref().filter(|_| held.record.may_be_retried() && !held.stage().is_over());
                let papers = papers.map(|papers| papers.endorsed(key, witness, None));
                say(context, witness, JobMessage::Note(JobRecord { papers, ticket: None, ..held.record.clone() }));
            }
        }
    }

    pub(super) fn handle_noted(&mut self, from: MemberId, job: JobId, order: (u32, u64)) {
        if let Some(held) = self.jobs.live.get_mut(&job).filter(|held| held.record.progress.witness == Some(from)) {
            held.notes.answered = held.notes.answered.max(Some(order));
        }
    }

    /// The retry elsewhere is the job now, so this copy need not go on.
    pub(super) fn handle_retried(&mut self, from: MemberId, job: JobId, hops: u32) {
        let Some(held) = self.jobs.live.get_mut(&job) else { return };
        if held.record.progress.hops < hops && held.record.progress.witness == Some(from) {
            self.call_off(job, JobOutcome::Cancelled);
        }
    }

    pub(super) fn handle_note(&mut self, from: MemberId, mut record: JobRecord) {
        let (job, order) = (record.job.id, record.progress.order());
        if record.progress.holder != from {
            return;
        }
        if let Some(own) = self.jobs.record(job).map(|own| &own.progress).filter(|own| own.hops > order.0)
            && !record.progress.stage.is_over()
        {
            let hops = own.hops;
            return say(&mut self.context, from, JobMessage::Retried { job, hops });
        }
        let copies = &mut self.jobs.watch.copies;
        let room = copies.len() < MOST_WITNESSED;
        match copies.get_mut(&job) {
            Some(copy) if copy.record.progress.order() >= order => copy.heard = self.context.now,
            None if !room => {}
            _ => {
                // What would be retried is what the administrator signed, whatever the note says.
                match record.papers.as_ref().and_then(|papers| papers.open()) {
                    Some(signed) if signed.to == self.config.id && signed.ticket.is_none() && signed.job.id == job => {
                        record.job = Arc::new(signed.job);
                    }
                    _ => record.papers = None,
                }
                self.jobs.writes.push_back(JobWrite::Witness(record.clone()));
                copies.insert(job, Copy { record, heard: self.context.now, holder_down_since: None });
            }
        }
        say(&mut self.context, from, JobMessage::Noted { job, order });
    }

    pub(super) fn watch_over_jobs(&mut self) {
        let (context, watch) = (&mut self.context, &mut self.jobs.watch);
        if watch.copies.is_empty() || !context.reached(watch.due) {
            return;
        }
        watch.due = context.now + ROUND;
        let (mut ended, mut dropped, mut orphans) = (Vec::new(), Vec::new(), Vec::new());
        for (job, Copy { record, heard, holder_down_since }) in &mut watch.copies {
            if record.progress.stage.is_over() {
                ended.push((record.progress.ended.unwrap_or(record.job.submitted), *job));
                continue;
            }
            context.wake_at(watch.due);
            if is_lost(context, record.progress.holder, holder_down_since) && record.may_be_retried() {
                orphans.push(record.clone());
            } else if holder_down_since.is_some() {
                *heard = context.now;
            } else if context.now - *heard > NOTE_LIFE {
                dropped.push(*job);
            }
        }
        if ended.len() > MOST_JOBS {
            ended.sort_unstable();
            dropped.extend(ended[..ended.len() - MOST_JOBS].iter().map(|(_, job)| *job));
        }
        for JobRecord { job, papers, progress, .. } in orphans {
            dropped.push(job.id);
            let left =
                |own: &JobRecord| matches!(own.progress.stage, JobStage::Passing { .. } | JobStage::Passed { .. });
            if self.jobs.record(job.id).is_none_or(|own| left(own) && own.progress.hops < progress.hops) {
                let id = job.id;
                self.hold(job, papers, None, progress.attempt + 1);
                self.write_job(id);
            }
        }
        for job in dropped {
            self.jobs.watch.copies.remove(&job);
            self.jobs.writes.push_back(JobWrite::Unwitness(job));
        }
    }

    /// Ahead of the writes that follow, so that a crash between them loses nothing.
    fn write_job(&mut self, job: JobId) {
        self.jobs.writes.extend(self.jobs.live.get(&job).map(|held| JobWrite::Hold(held.record.clone())));
    }
}
