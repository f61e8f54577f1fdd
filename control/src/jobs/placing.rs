//! Awarding jobs among the nodes' bids.

use bourse_market::footprint;
use bourse_market::placement::award;
use bourse_market::queues::{join, shortest_queue};
use bourse_protocol::{
    Amounts, AppSpec, Block, Cores, Goal, Job, JobOrder, Member, MemberId, Mib, NodeReport, Occupancy,
};
use rand::seq::SliceRandom;

use crate::{Error, Result, View, words};

impl View {
    /// The most CPU that a job could ask for, and still have a node.
    pub fn largest_job_cpu(&self, spec: &AppSpec) -> Option<Cores> {
        let eligible = self.open_nodes().filter(|(_, node)| self.can_run(spec, node));
        eligible.map(|(_, node)| node.capacity.cpu).max_by(|a, b| a.0.total_cmp(&b.0))
    }

    /// The same for memory.
    pub fn largest_job_memory(&self, spec: &AppSpec) -> Option<Mib> {
        let most = |(_, node): (_, &NodeReport)| {
            let taken = footprint(spec, &node.runtimes, &node.labels, node.capacity.memory).ok()? + node.jobs.minimums;
            Some(spec.memory + node.capacity.memory.saturating_sub(taken))
        };
        self.open_nodes().filter(|(_, node)| self.can_run(spec, node)).filter_map(most).max()
    }

    /// An order for each of `jobs`, which are alike. A group is awarded together, and what is left joins the queues.
    pub fn place_jobs(&self, jobs: Vec<Job>) -> Result<Vec<JobOrder>> {
        let Some(job) = jobs.first() else { return Ok(Vec::new()) };
        let bidder = |(member, node): (_, &'_ NodeReport)| {
            let memory = footprint(&job.spec, &node.runtimes, &node.labels, node.capacity.memory).ok()?;
            // A node that gives no ticket has a Bourse that knows no jobs.
            (node.jobs.ticket.count > 0 && self.can_run(&job.spec, node)).then(|| (member, job.size(memory)))
        };
        let mut bidders: Vec<(&Member, Amounts, &NodeReport)> =
            (self.open_nodes()).filter_map(|it| bidder(it).map(|(member, size)| (member, size, it.1))).collect();
        if bidders.is_empty() {
            let why = self.unplaceable(&job.spec).unwrap_or_else(|| "the nodes' Bourse is too old".to_owned());
            return Err(Error::JobUnplaceable(why));
        }
        if bidders.iter().any(|(member, ..)| self.is_trading(member.id)) {
            bidders.retain(|(member, ..)| self.is_trading(member.id));
        }
        // Clients that see the same bids at the same time should not all choose the same node.
        bidders.shuffle(&mut rand::rng());

        let mut bids: Vec<_> = bidders.iter().map(|(.., node)| node.jobs.bid.clone()).collect();
        let mut homes = self.award_group(jobs.len(), &bidders);
        homes.iter().flatten().for_each(|&home| join(&mut bids[home], &bidders[home].1));
        for home in homes.iter_mut().filter(|home| home.is_none()) {
            *home = shortest_queue(bids.iter().enumerate().map(|(at, bid)| (at, bidders[at].1, bid)));
            home.iter().for_each(|&home| join(&mut bids[home], &bidders[home].1));
        }
        let order =
            |(job, home): (Job, usize)| JobOrder { job, node: bidders[home].0.id, ticket: bidders[home].2.jobs.ticket };
        Ok(jobs.into_iter().zip(homes.into_iter().flatten()).map(order).collect())
    }

    /// Those that can start now have a home, and come first.
    fn award_group(&self, count: usize, bidders: &[(&Member, Amounts, &NodeReport)]) -> Vec<Option<usize>> {
        let goal = self.survey.catalogue.goal;
        if count == 1 && goal == Goal::Balance {
            return vec![None];
        }
        let bid = |(.., node): &(_, _, &NodeReport)| {
            let (capacity, free) = (node.occupancy.capacity, node.jobs.bid.free - node.jobs.bid.backlog);
            let booked =
                Amounts { cpu: capacity.cpu - free.cpu, memory: capacity.memory - free.memory, ..Amounts::default() };
            Occupancy { booked, ..node.occupancy }
        };
        let size =
            bidders.iter().map(|(_, size, _)| *size).max_by(|a, b| a.memory.total_cmp(&b.memory)).unwrap_or_default();
        let (blocks, bids) =
            (vec![Block { booked: size, used: size }; count], bidders.iter().map(bid).collect::<Vec<_>>());
        let mut homes = award(&blocks, &bids, |_, _| true, goal);
        homes.sort_by_key(Option::is_none);
        homes
    }

    /// What a node's jobs keep its drain waiting for.
    pub(crate) fn jobs_pending(&self, node: MemberId) -> Option<String> {
        let jobs = &self.report_of(node)?.jobs;
        match (jobs.running as usize, jobs.queued as usize) {
            (0, 0) => None,
            (0, queued) => Some(format!("a node to take {}", words::count(queued, "queued job"))),
            (running, _) => Some(format!("{} to finish", words::count(running, "job"))),
        }
    }
}
