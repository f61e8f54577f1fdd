//! Selling a job that has not started: because this node cannot run it, or another could start it at once.
//!
//! The seller stores that it has given the job away before it says so, and never takes it back unless it may be retried.

use std::sync::Arc;

use bourse_protocol::{
    Amounts, JobId, JobMessage, JobOutcome, JobProgress, JobStage, MemberId, Moment, Papers, QueueBid, Sequence,
};

use super::{Held, JobRefusal, is_lost, say};
use crate::Trader;
use crate::context::Context;
use crate::pacing::Backoff;
use crate::queues::{join, shortest_queue, starts_at_once};
use crate::tuning::{
    AUDIENCE, BID_LIFE, BIDDING_TIME, JOB_OFFERS, JOB_PATIENCE, MAX_BIDS, MOST_JOBS, OFFER_PAUSE, RELIEF_WAIT,
    RESEND_PAUSE, SLEEPER_LOST_AFTER, VOLUNTARY_HOPS,
};

#[derive(Default)]
pub struct Sale {
    offered: Option<Moment>,
    bids: Vec<(MemberId, Sequence, QueueBid)>,
    /// Between offers, and then between repeats of the pass.
    pub pause: Backoff,
    buyer_down_since: Option<Moment>,
}

impl Sale {
    /// A buyer that switched off as it won is being woken, which takes longer than giving up a dead one.
    fn awaits_waking(&self, context: &Context, buyer: MemberId) -> bool {
        context.catalogue.asleep(&context.roster).any(|(sleeper, _)| sleeper == buyer)
            && self.buyer_down_since.is_some_and(|since| context.now - since < SLEEPER_LOST_AFTER)
    }
}

impl Trader {
    /// Whether a daemon that is closing should wait, for jobs to be stored or passed on.
    pub fn has_unsettled_jobs(&self) -> bool {
        let hopeful = self.context.roster.nodes().len() > 1
            && self.jobs.closing_since.is_none_or(|since| self.context.now - since < RELIEF_WAIT);
        let is_running = |held: &Held| matches!(held.stage(), JobStage::Running { .. });
        self.jobs.live.values().any(|held| hopeful || !held.is_stored() || is_running(held))
    }

    pub(super) fn pass_jobs_on(&mut self) {
        if self.closing && (self.jobs.closing_since.is_none() || self.jobs.runs().next().is_some()) {
            self.jobs.closing_since = Some(self.context.now);
        }
        if self.jobs.key.is_none() {
            return;
        }
        self.offer_jobs();
        self.award_jobs();
        let Some(key) = &self.jobs.key else { return };
        for held in self.jobs.live.values_mut() {
            let JobStage::Passing { to, ticket } = *held.stage() else { continue };
            let lost = is_lost(&mut self.context, to, &mut held.sale.buyer_down_since);
            if lost && held.record.has_retries_left() {
                held.record.progress.attempt += 1;
                held.enter(JobStage::Queued);
            } else if lost && !held.sale.awaits_waking(&self.context, to) {
                let why = "it was passed to a node that died before it said whether it had it".to_owned();
                held.end(&self.context, JobOutcome::Unknown { why });
            } else if let Some(papers) = held.record.papers.as_ref().filter(|_| held.is_stored())
                && self.context.roster.is_up(to)
                && self.context.reached(held.sale.pause.due())
            {
                let (papers, progress) = (papers.endorsed(key, to, Some(ticket)), held.record.progress.clone());
                held.sale.pause.pause(self.context.now, RESEND_PAUSE);
                say(&mut self.context, to, JobMessage::Pass { papers, progress });
            }
        }
    }

    /// Jobs that are offered together get the same bids, so each award is added to the winner's bids for the rest.
    fn award_jobs(&mut self) {
        let mut bid_for = Vec::from_iter(self.jobs.live.values_mut().filter(|held| !held.sale.bids.is_empty()));
        while let Some(held) = bid_for.pop() {
            if *held.stage() != JobStage::Queued || self.jobs.queues.is_running(held.record.job.id) {
                held.sale.bids.clear();
                continue;
            }
            let Some((to, ticket)) = held.winner(&mut self.context) else { continue };
            held.leave_queues(&mut self.jobs.queues);
            held.enter(JobStage::Passing { to, ticket });
            (held.sale, self.jobs.offer_pause) = Default::default();
            for (bidder, _, bid) in bid_for.iter_mut().flat_map(|other| &mut other.sale.bids) {
                if *bidder == to {
                    join(bid, &held.size());
                }
            }
        }
    }

    pub(super) fn is_movable(&self, held: &Held) -> bool {
        let waits = *held.stage() == JobStage::Queued && !self.jobs.queues.is_running(held.record.job.id);
        let known = !held.notes.is_doubted(self.context.now);
        waits && known && held.record.papers.is_some() && held.record.progress.hops + 2 < Papers::MOST_HOPS
    }

    /// Several of those that must go or else, in turn, one that waits.
    fn offer_jobs(&mut self) {
        let now = self.context.now;
        if self.context.roster.nodes().len() < 2 {
            return;
        }
        let movable = self.jobs.live.values().filter(|held| self.is_movable(held));
        let minimums = self.memory_of_minimums();
        let (stranded, waiting): (Vec<_>, Vec<_>) =
            movable.partition(|held| self.size_if_welcome(&held.record.job, minimums).is_none());
        let stranded = stranded.into_iter().filter(|held| held.sale.pause.due() <= now).take(JOB_OFFERS);
        let restless = waiting.into_iter().filter(|held| {
            let rested = now >= self.jobs.offer_pause.due().max(held.due + JOB_PATIENCE);
            rested && held.record.progress.hops < VOLUNTARY_HOPS
        });
        let restless = restless.min_by_key(|held| (held.sale.offered, held.record.job.submitted));
        let lots =
            stranded.map(|held| (held.record.job.id, true)).chain(restless.map(|held| (held.record.job.id, false)));

        for (job, must) in lots.collect::<Vec<_>>() {
            let Some(held) = self.jobs.live.get_mut(&job) else { continue };
            let Some(papers) = &held.record.papers else { continue };
            held.sale.offered = Some(now);
            if must { &mut held.sale.pause } else { &mut self.jobs.offer_pause }.pause(now, OFFER_PAUSE);
            for peer in self.context.sample_nodes(AUDIENCE + 1).into_iter().filter(|peer| *peer != self.config.id) {
                say(&mut self.context, peer, JobMessage::Offer { papers: papers.clone(), must });
            }
        }
    }

    pub(super) fn handle_job_offer(&mut self, seller: MemberId, papers: &Papers, must: bool) {
        let Some(job) = papers.open().map(|entitlement| entitlement.job) else { return };
        let ended = self.jobs.record(job.id).is_some_and(|it| matches!(it.progress.stage, JobStage::Ended { .. }));
        let open = !ended && self.jobs.live.len() < MOST_JOBS;
        let Some(size) = self.size_if_welcome(&job, self.memory_of_minimums()).filter(|_| open) else { return };
        let bid = self.jobs.queues.bid(&self.room_for(&job));
        if must || starts_at_once(&size, &bid) {
            let ticket = self.job_ticket();
            say(&mut self.context, seller, JobMessage::Bid { job: job.id, ticket, bid });
        }
    }

    pub(super) fn handle_job_bid(&mut self, from: MemberId, job: JobId, ticket: Sequence, mut bid: QueueBid) {
        // The bidder may have yet to hear of what it has won.
        for held in self.jobs.live.values() {
            if matches!(held.stage(), JobStage::Passing { to, .. } if *to == from) {
                join(&mut bid, &held.size());
            }
        }
        let Some(sale) = self.jobs.live.get_mut(&job).map(|held| &mut held.sale) else { return };
        if sale.offered.is_some_and(|then| self.context.now - then < BID_LIFE) && sale.bids.len() < MAX_BIDS {
            sale.bids.push((from, ticket, bid));
        }
    }

    pub(super) fn handle_pass(&mut self, from: MemberId, papers: Papers, progress: JobProgress) {
        let Some(entitlement) = papers.open().filter(|_| papers.hops() > 0) else { return };
        let (job, hops) = (entitlement.job.id, papers.hops());
        match self.is_new(&papers, &entitlement) {
            Ok(true) => {
                self.hold(Arc::new(entitlement.job), Some(papers), entitlement.ticket, progress.attempt.max(1));
                self.jobs.live.entry(job).and_modify(|held| held.giver = Some(from));
            }
            Ok(false) if self.jobs.live.get(&job).is_some_and(|held| held.stored.is_none()) => {}
            Ok(false) => say(&mut self.context, from, JobMessage::Taken { job, hops }),
            Err(JobRefusal::Stale) => say(&mut self.context, from, JobMessage::Forgotten { job, hops }),
            Err(JobRefusal::Invalid | JobRefusal::Full | JobRefusal::SwitchingOff) => {}
        }
    }

    pub(super) fn handle_pass_answer(&mut self, from: MemberId, (job, hops): (JobId, u32), taken: bool) {
        let Some(held) = self.jobs.live.get_mut(&job).filter(|held| held.record.progress.hops + 1 == hops) else {
            return;
        };
        match *held.stage() {
            JobStage::Passing { to, .. } if to == from && taken => held.enter(JobStage::Passed { to }),
            JobStage::Passing { to, .. } if to == from => {
                let why = "it was passed to a node that no longer remembers whether it ran".to_owned();
                held.end(&self.context, JobOutcome::Unknown { why });
            }
            _ => {}
        }
    }
}

impl Held {
    fn size(&self) -> Amounts {
        self.record.job.size(self.record.job.spec.memory)
    }

    fn winner(&mut self, context: &mut Context) -> Option<(MemberId, Sequence)> {
        if self.sale.bids.is_empty() || !context.reached(self.sale.offered? + BIDDING_TIME) {
            return None;
        }
        let (bids, size) = (std::mem::take(&mut self.sale.bids), self.size());
        shortest_queue(bids.iter().map(|(node, ticket, bid)| ((*node, *ticket), size, bid)))
    }
}
