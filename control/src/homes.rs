//! Awarding singletons and machines their nodes, all those of one change together.

use std::collections::BTreeMap;

use bourse_market::placement::{award, refusal};
use bourse_market::{block_of, whole_footprint};
use bourse_protocol::{App, AppSpec, Block, Member, MemberId, NodeReport};

use crate::{Finding, View};

/// A node, or why there is none.
pub(crate) type Award = Result<MemberId, String>;

/// Something that needs a home.
pub(crate) struct Lot<'a> {
    pub spec: &'a AppSpec,
    pub block: Block,
}

impl View {
    /// One that has not been measured. Its overhead is that of the node where it would be greatest.
    pub(crate) fn new_lot<'a>(&self, spec: &'a AppSpec) -> Lot<'a> {
        let footprint = |(_, node): (_, &NodeReport)| {
            whole_footprint(spec, &self.survey.catalogue, &node.runtimes, &node.labels, node.capacity.memory).ok()
        };
        Lot { spec, block: block_of(spec, self.open_nodes().filter_map(footprint).max().unwrap_or(spec.memory)) }
    }

    /// One that `node` has now.
    pub(crate) fn lot_on<'a>(&self, node: MemberId, app: &'a App) -> Lot<'a> {
        let mut lot = self.new_lot(&app.spec);
        let Some(report) = self.report_of(node) else { return lot };
        if let Some(machine) = report.machines.iter().find(|machine| machine.name == app.name) {
            lot.block = machine.block;
        } else if let Some(instance) = report.instances.iter().find(|instance| instance.app == app.name) {
            lot.block.used.cpu = instance.cpu_used.0;
        }
        lot
    }

    /// A node for each lot, among the open ones that are `eligible`. Those that rest are a last resort.
    pub(crate) fn award_homes(&self, lots: &[Lot], eligible: impl Fn(MemberId) -> bool) -> Vec<Award> {
        let undisturbed = self.award_among(lots, |node| eligible(node) && self.is_trading(node));
        let rests = |(member, _): (&Member, _)| eligible(member.id) && !self.is_trading(member.id);
        match undisturbed.iter().any(Result::is_err) && self.open_nodes().any(rests) {
            true => self.award_among(lots, eligible),
            false => undisturbed,
        }
    }

    fn award_among(&self, lots: &[Lot], eligible: impl Fn(MemberId) -> bool) -> Vec<Award> {
        let nodes: Vec<_> = self.open_nodes().filter(|(member, _)| eligible(member.id)).collect();
        let suits = |spec: &AppSpec, (member, node): (&Member, &NodeReport)| {
            self.can_run(spec, node) && spec.pin().is_none_or(|pin| pin == member.name)
        };
        let blocks: Vec<_> = lots.iter().map(|lot| lot.block).collect();
        let mut bids: Vec<_> = nodes.iter().map(|(_, node)| node.occupancy).collect();
        let winners = award(&blocks, &bids, |lot, bid| suits(lots[lot].spec, nodes[bid]), self.survey.catalogue.goal);
        for (block, bid) in blocks.iter().zip(&winners).filter_map(|(block, bid)| Some((block, (*bid)?))) {
            bids[bid] = bids[bid].with(block);
        }

        let mut place = |lot: &Lot, winner: Option<usize>| {
            let suitable = || (0..nodes.len()).filter(|at| suits(lot.spec, nodes[*at]));
            // A singleton that nobody has room for goes where it displaces least. A machine would then be stuck there.
            if winner.is_none() && lot.spec.machine.is_none() {
                let room = |at: &usize| bids[*at].capacity.memory - bids[*at].booked.memory;
                if let Some(at) = suitable().max_by(|a, b| room(a).total_cmp(&room(b))) {
                    bids[at] = bids[at].with(&lot.block);
                    return Ok(nodes[at].0.id);
                }
            }
            winner.map(|at| nodes[at].0.id).ok_or_else(|| {
                let mut refusals = BTreeMap::<_, Vec<_>>::new();
                for (at, why) in suitable().filter_map(|at| Some((at, refusal(&bids[at], &lot.block)?))) {
                    refusals.entry(why.to_string()).or_default().push(nodes[at].0.name.clone());
                }
                let findings: Vec<_> = refusals.into_iter().map(|(what, nodes)| Finding::new(what, nodes)).collect();
                match (self.unplaceable(lot.spec), lot.spec.pin()) {
                    _ if !findings.is_empty() => Finding::join(&findings),
                    (Some(why), _) => why,
                    (None, Some(pin)) => format!("it is pinned to {pin}"),
                    (None, None) => "no other node that is open could run it".to_owned(),
                }
            })
        };
        lots.iter().zip(winners).map(|(lot, winner)| place(lot, winner)).collect()
    }

    pub(crate) fn award_home(&self, lot: Lot, eligible: impl Fn(MemberId) -> bool) -> Award {
        self.award_homes(&[lot], eligible).remove(0)
    }
}
