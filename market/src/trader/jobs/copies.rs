//! The copies that a witness keeps. Any member may send them, so their number and size are bounded.

use std::collections::{BTreeMap, BTreeSet};

use bourse_protocol::{Job, JobId, JobRecord, Moment, cbor};

use super::JobWrite;
use crate::tuning::MOST_JOBS;

const MOST_COPIES: usize = 8 * MOST_JOBS;
const MOST_BYTES: usize = 64 << 20;
/// A job, its order, and as much again for endorsements and its outcome.
const LARGEST_COPY: usize = 3 * Job::MAX_BYTES;

/// The jobs that this node is witness to.
#[derive(Default)]
pub struct Watch {
    copies: BTreeMap<JobId, Copy>,
    bytes: usize,
    /// Those that have changed since they were last sent to disk.
    unwritten: BTreeSet<JobId>,
    pub round_due: Moment,
    pub inquiry_due: Moment,
}

pub struct Copy {
    pub record: JobRecord,
    /// When the holder last spoke of it, or was last down.
    pub heard: Moment,
    pub holder_down_since: Option<Moment>,
    bytes: usize,
}

impl Watch {
    pub fn restored(now: Moment, records: BTreeMap<JobId, JobRecord>) -> Self {
        let mut watch = Self::default();
        for record in records.into_values() {
            let job = record.job.id;
            if watch.keep(now, record) {
                watch.unwritten.remove(&job);
            } else {
                watch.unwritten.insert(job);
            }
        }
        watch
    }

    pub fn copies(&self) -> impl Iterator<Item = &Copy> {
        self.copies.values()
    }

    pub fn copies_mut(&mut self) -> impl Iterator<Item = &mut Copy> {
        self.copies.values_mut()
    }

    pub fn records(&self) -> impl Iterator<Item = &JobRecord> {
        self.copies().map(|copy| &copy.record)
    }

    pub fn get_mut(&mut self, job: JobId) -> Option<&mut Copy> {
        self.copies.get_mut(&job)
    }

    /// Says whether there was room. An earlier copy goes even if there was not, since it is no longer true.
    pub fn keep(&mut self, now: Moment, record: JobRecord) -> bool {
        let (job, bytes) = (record.job.id, cbor::encode(&record).len());
        self.remove(job);
        let small =
            bytes <= Job::MAX_BYTES || bytes <= LARGEST_COPY && cbor::encode(&record.job).len() <= Job::MAX_BYTES;
        let room = self.copies.len().max(self.unwritten.len()) < MOST_COPIES && self.bytes + bytes <= MOST_BYTES;
        if small && room {
            self.copies.insert(job, Copy { record, heard: now, holder_down_since: None, bytes });
            self.bytes += bytes;
            self.unwritten.insert(job);
        }
        small && room
    }

    pub fn remove(&mut self, job: JobId) {
        if let Some(copy) = self.copies.remove(&job) {
            self.bytes -= copy.bytes;
            self.unwritten.insert(job);
        }
    }

    /// Drops the oldest of those that are over, so that they never crowd out the rest.
    pub fn trim(&mut self) {
        let ended = |Copy { record, bytes, .. }: &Copy| {
            let at = record.progress.ended.unwrap_or(record.job.submitted);
            record.progress.stage.is_over().then_some((at, record.job.id, *bytes))
        };
        let mut ended: Vec<_> = self.copies().filter_map(ended).collect();
        ended.sort_unstable();
        let mut total = 0;
        for (newer, (_, job, bytes)) in ended.into_iter().rev().enumerate() {
            total += bytes;
            if newer >= MOST_JOBS || total > MOST_BYTES / 4 {
                self.remove(job);
            }
        }
    }

    pub fn poll_write(&mut self) -> Option<JobWrite> {
        let job = self.unwritten.pop_first()?;
        Some(self.copies.get(&job).map_or(JobWrite::Unwitness(job), |copy| JobWrite::Witness(copy.record.clone())))
    }
}
