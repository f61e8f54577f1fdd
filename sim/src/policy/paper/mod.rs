//! The `paper` baseline, which is the white paper's rule.
//!
//! Only an overloaded node sells, only what it cannot serve, and to everyone. Only a node with idle CPU buys, and it
//! may unload something worth less to make room. An auction's messages are counted and may be lost, but it is over in
//! an instant.

mod book;

use std::num::NonZeroUsize;
use std::time::Duration;

use bourse_protocol::{Cores, InstanceId, Mib, Moment};
use serde::{Deserialize, Serialize};

use self::book::{Book, Holding, Stage};
use super::{Policy, proportional_weight};
use crate::{AppIndex, NodeIndex, Notice, Scenario, Transition, Violation, World};

const ROUND: Duration = Duration::from_secs(1);
/// A share or a number of cores that is only rounding.
const DUST: f64 = 1e-6;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PaperSettings {
    /// The most nodes that hear an offer, so that a large cluster can be simulated at all.
    audience: NonZeroUsize,
    /// Whether a buyer may unload one instance to make room for another.
    unload: bool,
}

impl Default for PaperSettings {
    fn default() -> Self {
        Self { audience: NonZeroUsize::MIN.saturating_add(127), unload: true }
    }
}

impl PaperSettings {
    pub fn policy(&self, scenario: &Scenario) -> Box<dyn Policy> {
        let books = scenario.apps.iter().map(|_| Book { cores: 0.0, unsold: 1.0, holdings: Vec::new() }).collect();
        let (hosts, waiting) = (Vec::new(), vec![Vec::new(); scenario.nodes.len()]);
        // Half a round after a change in demand is what a node whose clock is its own would average.
        Box::new(Paper { settings: self.clone(), books, hosts, waiting, next_round: Moment(ROUND / 2) })
    }
}

/// A holding, as its application and its place in that book. It holds good for one round.
type Entry = (AppIndex, usize);

/// A node as it stands in this round.
struct Host {
    idle: f64,
    free: Mib,
    entries: Vec<Entry>,
}

struct Lot {
    app: AppIndex,
    /// The seller's place in the book, unless nobody holds the lot.
    seller: Option<usize>,
    cores: f64,
}

struct Bid {
    node: NodeIndex,
    cores: f64,
    gain: f64,
    unloads: Option<Entry>,
}

struct Paper {
    settings: PaperSettings,
    books: Vec<Book>,
    hosts: Vec<Host>,
    /// For each node, the applications that wait for its memory.
    waiting: Vec<Vec<AppIndex>>,
    next_round: Moment,
}

impl Paper {
    /// Each node serves its most valuable and then its largest shares. The rest is for sale, in the same order.
    fn fill_nodes(&mut self, world: &mut World) -> Vec<Lot> {
        let hosts =
            world.nodes().iter().map(|it| Host { idle: it.power().0, free: it.memory_mib, entries: Vec::new() });
        self.hosts = hosts.collect();
        let mut lots = Vec::new();
        for (app, book) in self.books.iter_mut().enumerate() {
            book.cores = world.apps()[app].cores(world.demand(app)).0;
            let held = book.holdings.iter().enumerate().map(|(place, holding)| (Some(place), holding.share));
            let shares = held.chain((book.unsold > DUST).then_some((None, book.unsold)));
            lots.extend(shares.map(|(seller, share)| Lot { app, seller, cores: share * book.cores }));
        }
        let priority = |lot: &Lot| world.apps()[lot.app].priority;
        lots.sort_by(|a, b| priority(b).total_cmp(&priority(a)).then(b.cores.total_cmp(&a.cores)));
        lots.retain_mut(|lot| {
            let Some(place) = lot.seller else { return lot.cores > DUST };
            let holding = &mut self.books[lot.app].holdings[place];
            let host = &mut self.hosts[holding.node];
            holding.granted = lot.cores.min(host.idle);
            lot.cores -= holding.granted;
            host.idle -= holding.granted;
            host.free = host.free.saturating_sub(world.apps()[lot.app].memory_mib);
            host.entries.push((lot.app, place));
            let Stage::Ready(instance) = holding.stage else { return false };
            world.reweigh(instance, proportional_weight(Cores(holding.granted)));
            lot.cores > DUST
        });
        lots
    }

    fn bid(&self, world: &World, lot: &Lot, node: NodeIndex) -> Option<Bid> {
        let (host, book, model) = (&self.hosts[node], &self.books[lot.app], &world.apps()[lot.app]);
        let bid = |unloads, freed: f64, lost: f64| {
            let cores = lot.cores.min(host.idle + freed);
            Some(Bid { node, cores, gain: cores * model.priority - lost, unloads }).filter(|bid| bid.gain > DUST)
        };
        if host.idle <= DUST || !world.nodes()[node].admits(model) {
            return None;
        }
        let may_start = model.max_instances.is_none_or(|most| book.holdings.len() < most as usize);
        if book.place_of(node).is_some() || may_start && host.free >= model.memory_mib {
            return bid(None, 0.0, 0.0);
        }
        let swaps = host.entries.iter().filter(|_| may_start && self.settings.unload).filter_map(|&(app, place)| {
            let (Holding { stage, granted, .. }, other) = (&self.books[app].holdings[place], &world.apps()[app]);
            let makes_room = matches!(stage, Stage::Ready(_)) && host.free + other.memory_mib >= model.memory_mib;
            bid(Some((app, place)), *granted, granted * other.priority).filter(|_| makes_room)
        });
        swaps.max_by(|a, b| a.gain.total_cmp(&b.gain))
    }

    /// The nodes whose bids arrive, best first: by gain, then those that need no start, then the idlest.
    fn gather_bids(&self, world: &mut World, lot: &Lot) -> Vec<NodeIndex> {
        let count = self.hosts.len();
        let audience = rand::seq::index::sample(world.rng(), count, count.min(self.settings.audience.get()));
        let bids = audience.into_iter().filter_map(|node| {
            world.transmit()?;
            let bid = self.bid(world, lot, node)?;
            world.transmit()?;
            Some((bid.gain, self.books[lot.app].place_of(node).is_some(), node))
        });
        let mut bids: Vec<_> = bids.collect();
        let idle = |node: NodeIndex| self.hosts[node].idle;
        bids.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.cmp(&a.1)).then(idle(b.2).total_cmp(&idle(a.2))));
        bids.into_iter().map(|(_, _, node)| node).collect()
    }

    fn unload(&mut self, world: &World, (app, place): Entry) {
        let book = &mut self.books[app];
        let holding = &mut book.holdings[place];
        let Stage::Ready(instance) = holding.stage else { return };
        holding.stage = Stage::Unloading(instance);
        book.unsold += std::mem::take(&mut holding.share);
        self.hosts[holding.node].idle += holding.granted;
        self.hosts[holding.node].free += world.apps()[app].memory_mib;
    }

    fn award(&mut self, world: &World, lot: &mut Lot, Bid { node, cores, .. }: Bid) {
        let (book, host) = (&mut self.books[lot.app], &mut self.hosts[node]);
        let place = book.place_of(node).unwrap_or_else(|| {
            book.holdings.push(Holding { node, share: 0.0, stage: Stage::Waiting, granted: 0.0, bought: Vec::new() });
            host.free = host.free.saturating_sub(world.apps()[lot.app].memory_mib);
            self.waiting[node].push(lot.app);
            book.holdings.len() - 1
        });
        let share = cores / book.cores;
        *lot.seller.map_or(&mut book.unsold, |seller| &mut book.holdings[seller].share) -= share;
        let seller = lot.seller.map(|seller| book.holdings[seller].stage);
        let buyer = &mut book.holdings[place];
        buyer.share += share;
        buyer.granted += cores;
        if let (Some(Stage::Ready(seller)), Stage::Waiting | Stage::Starting(_)) = (seller, buyer.stage) {
            buyer.bought.push((seller, share));
        }
        host.idle -= cores;
        lot.cores -= cores;
    }

    fn start_waiting(&mut self, world: &mut World, node: NodeIndex) -> Result<(), Violation> {
        while let Some(app) = self.waiting[node].pop_if(|app| world.apps()[*app].memory_mib <= world.free_memory(node))
        {
            for holding in
                self.books[app].holdings.iter_mut().filter(|it| it.node == node && it.stage == Stage::Waiting)
            {
                let instance = InstanceId(world.counts().starts);
                world.start(instance, node, app, proportional_weight(Cores(holding.granted)))?;
                holding.stage = Stage::Starting(instance);
            }
        }
        Ok(())
    }
}

impl Policy for Paper {
    fn retries(&self) -> bool {
        false
    }

    fn poll_timeout(&self) -> Option<Moment> {
        Some(self.next_round)
    }

    fn handle_timeout(&mut self, world: &mut World) -> Result<(), Violation> {
        self.next_round = world.now() + ROUND;
        let mut changed = Vec::new();
        for mut lot in self.fill_nodes(world) {
            for node in self.gather_bids(world, &lot) {
                // Each bidder is awarded what it would bid for the part that is left.
                let Some(bid) = self.bid(world, &lot, node).filter(|_| world.transmit().is_some()) else { continue };
                if let Some(entry) = bid.unloads {
                    self.unload(world, entry);
                    changed.push(entry.0);
                }
                self.award(world, &mut lot, bid);
                changed.push(lot.app);
            }
        }
        changed.dedup();
        for app in changed {
            self.books[app].publish(world, app);
        }
        (0..self.hosts.len()).try_for_each(|node| self.start_waiting(world, node))
    }

    fn handle_notice(&mut self, world: &mut World, notice: Notice) -> Result<(), Violation> {
        if notice.change == Transition::Ended {
            return self.start_waiting(world, notice.node);
        }
        let book = &mut self.books[notice.app];
        for holding in book.holdings.iter_mut().filter(|holding| holding.stage == Stage::Starting(notice.instance)) {
            holding.stage = Stage::Ready(notice.instance);
            holding.bought.clear();
        }
        book.publish(world, notice.app);
        Ok(())
    }
}
