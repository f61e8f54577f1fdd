//! Each job has a witness: another node, which can tell of the job if its holder dies, and retries it if it asked.

use std::sync::Arc;
use std::time::Duration;

use bourse_protocol::{JobId, JobMessage, JobOutcome, JobRecord, JobStage, MemberId, Moment};

use super::copies::Copy;
use super::{Held, JobWrite, is_lost, say};
use crate::Trader;
use crate::pacing::Backoff;
use crate::tuning::{LOST_AFTER, NOTE_LIFE, NOTE_REFRESH, RESEND_PAUSE};

const ROUND: Duration = Duration::from_secs(1);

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
                let papers = held.record.papers.as_ref().filter(|_| !held.stage().is_over());
                let papers = match held.record.may_be_retried() {
                    true => papers.map(|papers| papers.endorsed(key, witness, None)),
                    // They show that the job has moved here, and give the witness no right to it.
                    false => papers.filter(|papers| papers.hops() > 0).cloned(),
                };
                let note = JobRecord { papers, ticket: None, machine_boot: None, ..held.record.clone() };
                say(context, witness, JobMessage::Note(note));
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
        let JobRecord { job: ordered, progress, successor, .. } = &mut held.record;
        let stoppable = matches!(progress.stage, JobStage::Queued | JobStage::Running { .. });
        if stoppable && ordered.terms().retries > 0 && progress.hops < hops && progress.witness == Some(from) {
            *successor = Some(from);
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
        let (now, over) = (self.context.now, record.progress.stage.is_over());
        let earlier = self.jobs.watch.get_mut(job);
        let moved = earlier.as_ref().is_some_and(|copy| copy.record.progress.holder != from);
        if let Some(copy) = earlier.filter(|copy| copy.record.progress.order() >= order) {
            copy.heard = if moved { copy.heard } else { now };
        } else if (check_papers(&mut record, self.config.id) || !moved) && !self.jobs.watch.keep(now, record) && !over {
            // The holder repeats it, and there may be room by then.
            return;
        }
        say(&mut self.context, from, JobMessage::Noted { job, order });
    }

    pub(super) fn watch_over_jobs(&mut self) {
        let (context, watch) = (&mut self.context, &mut self.jobs.watch);
        if watch.copies().next().is_none() || !context.reached(watch.round_due) {
            return;
        }
        let due = context.now + ROUND;
        watch.round_due = due;
        watch.trim();
        let (mut dropped, mut orphans) = (Vec::new(), Vec::new());
        let unfinished = watch.copies_mut().filter(|copy| !copy.record.progress.stage.is_over());
        for Copy { record, heard, holder_down_since, .. } in unfinished {
            context.wake_at(due);
            if is_lost(context, record.progress.holder, holder_down_since) && record.may_be_retried() {
                orphans.push(record.clone());
            } else if holder_down_since.is_some() {
                *heard = context.now;
            } else if context.now - *heard > NOTE_LIFE {
                dropped.push(record.job.id);
            }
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
        dropped.into_iter().for_each(|job| self.jobs.watch.remove(job));
    }

    /// Ahead of the writes that follow, so that a crash between them loses nothing.
    fn write_job(&mut self, job: JobId) {
        self.jobs.writes.extend(self.jobs.live.get(&job).map(|held| JobWrite::Hold(held.record.clone())));
    }
}

/// Says whether a note's papers make its sender the holder. It keeps them only if they let `witness` retry the job.
fn check_papers(note: &mut JobRecord, witness: MemberId) -> bool {
    let Some(papers) = note.papers.take() else { return false };
    let Some(signed) = papers.open().filter(|signed| signed.job.id == note.job.id) else { return false };
    let (holder, hops) = (note.progress.holder, note.progress.hops);
    let retries = signed.to == witness && signed.ticket.is_none();
    let proven = match retries {
        true => papers.endorser() == Some(holder) && papers.hops().checked_sub(1) == Some(hops),
        false => signed.to == holder && papers.hops() == hops,
    };
    if proven {
        // What would be retried is what the administrator signed, whatever the note says.
        (note.job, note.papers) = (Arc::new(signed.job), retries.then_some(papers));
    }
    proven
}
