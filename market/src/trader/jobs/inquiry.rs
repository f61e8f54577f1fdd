//! A witness that was out of reach may have been replaced, and must not retry a job that has since been done.
//!
//! So it asks the holder now and then and, while the holder is down, every node.

use std::collections::BTreeMap;

use bourse_protocol::{JobId, JobMessage, JobRecord, MemberId};

use super::say;
use crate::Trader;
use crate::tuning::INQUIRY_PAUSE;

type Copies = Vec<(JobId, (u32, u64))>;

impl Trader {
    pub(super) fn inquire_about_jobs(&mut self) {
        let (context, watch) = (&mut self.context, &mut self.jobs.watch);
        if context.now < watch.inquiry_due {
            return;
        }
        watch.inquiry_due = context.now + INQUIRY_PAUSE;
        let mut inquiries = BTreeMap::<_, Copies>::new();
        for record in watch.records().filter(|record| record.may_be_retried() && !record.progress.stage.is_over()) {
            let holder = [record.progress.holder];
            let asked = if context.roster.is_up(holder[0]) { &holder[..] } else { context.roster.nodes() };
            for node in asked.iter().filter(|node| **node != context.id) {
                inquiries.entry(*node).or_default().push((record.job.id, record.progress.order()));
            }
        }
        inquiries.into_iter().for_each(|(node, copies)| say(context, node, JobMessage::Inquiry { copies }));
    }

    pub(super) fn handle_inquiry(&mut self, from: MemberId, copies: Copies) {
        let (asked, jobs) = (BTreeMap::from_iter(copies), &self.jobs);
        let outdated = |JobRecord { job, progress, .. }: &JobRecord| {
            let order = *asked.get(&job.id).filter(|order| **order < progress.order())?;
            let replaced = progress.witness.is_some_and(|witness| witness != from);
            (replaced || progress.stage.is_over()).then_some((job.id, order))
        };
        // The old witness stays until the new one has its copy.
        let live = jobs.live.values().filter(|held| held.is_stored() && held.is_noted()).map(|held| &held.record);
        let copies: Copies = live.chain(&jobs.past).chain(jobs.watch.records()).filter_map(outdated).collect();
        if !copies.is_empty() {
            say(&mut self.context, from, JobMessage::Outdated { copies });
        }
    }

    pub(super) fn handle_outdated(&mut self, copies: Copies) {
        for (job, order) in copies {
            if self.jobs.watch.get_mut(job).is_some_and(|copy| copy.record.progress.order() == order) {
                self.jobs.watch.remove(job);
            }
        }
    }
}
