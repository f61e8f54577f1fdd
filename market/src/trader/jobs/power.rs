//! What a node's jobs mean for its rest, and for how many nodes are needed.

use bourse_protocol::{JobStage, MemberId, Mib};

use super::Held;
use crate::Trader;
use crate::power::Want;
use crate::tuning::{JOB_OFFERS, JOB_PATIENCE, VOLUNTARY_HOPS};

impl Trader {
    /// A witness that slept would wake with old news, and might retry a job that has long been done.
    pub(in crate::trader) fn is_kept_by_jobs(&self) -> bool {
        let mut unfinished = self.jobs.watch.records().filter(|record| !record.progress.stage.is_over());
        !self.jobs.live.is_empty()
            || unfinished.any(|record| record.may_be_retried() || self.context.roster.is_up(record.progress.holder))
    }

    /// The cores that its jobs have asked for, but for those that wait and could not move.
    pub(in crate::trader) fn job_load(&self) -> f64 {
        let counts = |held: &&Held| matches!(held.stage(), JobStage::Running { .. }) || self.could_move(held);
        let cores = self.jobs.live.values().filter(counts).map(|held| held.record.job.size(Mib(0)).cpu);
        cores.map(|cores| cores.min(self.config.capacity.cpu.0)).sum()
    }

    pub(in crate::trader) fn waiting_jobs(&self) -> impl Iterator<Item = Want> {
        let waiting =
            self.jobs.live.values().filter(|it| self.could_move(it) && self.context.now >= it.due + JOB_PATIENCE);
        waiting.take(JOB_OFFERS).map(|held| Want::Job(held.record.job.clone()))
    }

    /// The nodes that it has given jobs to, and that have yet to say so.
    pub(in crate::trader) fn job_buyers(&self) -> impl Iterator<Item = MemberId> {
        self.jobs.live.values().filter_map(|held| match held.stage() {
            JobStage::Passing { to, .. } => Some(*to),
            _ => None,
        })
    }

    fn could_move(&self, held: &Held) -> bool {
        self.is_movable(held) && held.record.progress.hops < VOLUNTARY_HOPS
    }
}
