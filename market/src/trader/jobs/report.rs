//! What a trader says of its jobs.

use std::collections::{BTreeMap, BTreeSet};

use bourse_protocol::{Cores, JobRecord, JobStage, JobsReport, Resources};

use crate::Trader;

/// Of each kind.
const LISTED: usize = 20;

impl Trader {
    pub(in crate::trader) fn jobs_report(&self) -> JobsReport {
        let jobs = &self.jobs;
        let live = || jobs.live.values().map(|held| &held.record);
        let unfinished = || live().filter(|record| !record.progress.stage.is_over());
        let (running, mut queued): (Vec<_>, Vec<_>) =
            unfinished().partition(|record| matches!(record.progress.stage, JobStage::Running { .. }));
        queued.sort_by_key(|record| (record.job.submitted, record.job.index));

        let ended = || jobs.past.iter().chain(live()).filter(|it| matches!(it.progress.stage, JobStage::Ended { .. }));
        let is_listed =
            |record: &&JobRecord| record.job.name.iter().any(|it| self.context.catalogue.jobs.contains_key(it));
        let latest: BTreeMap<_, _> = ended().filter(is_listed).map(|record| (&record.job.name, record)).collect();
        let orphans = || jobs.watch.records().filter(|record| !self.context.roster.is_up(record.progress.holder));
        let mut last_words: Vec<_> = orphans().filter(is_listed).collect();
        last_words.sort_by_key(|record| record.job.submitted);
        let last_words: BTreeMap<_, _> = last_words.into_iter().map(|record| (&record.job.name, record)).collect();
        let mut seen = BTreeSet::new();
        let recent = (running.iter().copied().take(LISTED))
            .chain(queued.iter().copied().take(LISTED))
            .chain(unfinished().filter(is_listed))
            .chain(ended().rev().take(LISTED))
            .chain(latest.into_values())
            .chain(orphans().filter(|record| !record.progress.stage.is_over()).take(LISTED))
            .chain(last_words.into_values())
            .filter(|record| seen.insert(record.job.id));

        let instances = || jobs.runs().map(|(_, instance)| instance);
        JobsReport {
            ticket: self.job_ticket(),
            bid: jobs.queues.bid(&self.room_at(0.0, 0.0)),
            minimums: self.memory_of_minimums(),
            queued: queued.len() as u32,
            running: running.len() as u32,
            granted: instances().map(|it| Resources { cpu: it.grant.cpu, memory: it.grant.memory }).sum(),
            used: instances().map(|it| Resources { cpu: Cores(it.cpu_used), memory: it.usage.working_set }).sum(),
            recent: recent.map(JobRecord::summary).collect(),
            missed: jobs.timers.iter().filter_map(|(name, timer)| Some((name.clone(), timer.missed?))).collect(),
        }
    }
}
