//! What a node's jobs mean for its rest, and for how many nodes are needed.

use bourse_protocol::{JobStage, MemberId, Mib, Moment};

use super::{Held, Jobs};
use crate::Trader;
use crate::power::Want;
use crate::tuning::{JOB_OFFERS, JOB_PATIENCE, VOLUNTARY_HOPS};

/// The cores that a node's jobs have asked for.
#[derive(Default)]
pub struct JobLoad {
    /// By those that any node could run, so that more of them would be a reason to wake any.
    pub demand: f64,
    /// By the others that run. Those that wait call for a node that suits them.
    pub set_aside: f64,
}

impl Jobs {
    /// Other nodes are trading now. If they were not offered the jobs that wait, still more would be woken.
    pub fn hurry(&mut self, now: Moment) {
        self.offer_pause.reset(now);
        self.live.values_mut().for_each(|held| held.sale.pause.reset(now));
    }
}

impl Trader {
    /// A witness that slept would wake with old news, and might retry a job that has long been done.
    pub(in crate::trader) fn is_kept_by_jobs(&self) -> bool {
        let mut unfinished = self.jobs.watch.records().filter(|record| !record.progress.stage.is_over());
        !self.jobs.live.is_empty()
            || unfinished.any(|record| record.may_be_retried() || self.context.roster.is_up(record.progress.holder))
    }

    pub(in crate::trader) fn job_load(&self) -> JobLoad {
        let mut load = JobLoad::default();
        for held in self.jobs.live.values() {
            let (job, runs) = (&held.record.job, matches!(held.stage(), JobStage::Running { .. }));
            if !runs && !self.could_move(held) {
                continue;
            }
            let cores = job.size(Mib(0)).cpu.min(self.config.capacity.cpu.0);
            if self.power.suits_every_node(job, &self.context.catalogue) {
                load.demand += cores;
            } else if runs {
                load.set_aside += cores;
            }
        }
        load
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
