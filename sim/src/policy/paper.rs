//! The `paper` baseline, which is the white paper's rule.
//!
//! Only an overloaded node sells, only what it cannot serve, and to everyone; only a node with idle resources buys.
//! An auction's messages are counted and may be lost, but it is over in an instant.

use std::num::NonZeroUsize;
use std::time::Duration;

use bourse_protocol::{Cores, InstanceId, Moment};
use serde::{Deserialize, Serialize};

use super::{Policy, Ratio, proportional_weight};
use crate::{AppIndex, Leg, NodeIndex, Notice, Scenario, Transition, Violation, World};

const ROUND: Duration = Duration::from_secs(1);
/// A share or a number of cores that is only rounding.
const DUST: f64 = 1e-6;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PaperSettings {
    /// The load above which a node sells, and up to which it buys.
    target: Ratio,
    /// The most nodes that hear an offer, so that a large cluster can be simulated at all.
    audience: NonZeroUsize,
}

impl Default for PaperSettings {
    fn default() -> Self {
        Self { target: Ratio(1.0), audience: NonZeroUsize::MIN.saturating_add(127) }
    }
}

impl PaperSettings {
    pub fn policy(&self, scenario: &Scenario) -> Box<dyn Policy> {
        let books = scenario.apps.iter().map(|_| Book { unsold: 1.0, ..Book::default() }).collect();
        Box::new(Paper { settings: self.clone(), books, idle: Vec::new(), next_round: Moment(ROUND / 2) })
    }
}

struct Holding {
    instance: InstanceId,
    node: NodeIndex,
    share: f64,
    ready: bool,
    /// Until it is ready, the shares that it bought still go to their sellers.
    bought: Vec<(InstanceId, f64)>,
}

/// Who holds one application.
#[derive(Default)]
struct Book {
    cores: f64,
    unsold: f64,
    holdings: Vec<Holding>,
}

struct Lot {
    app: AppIndex,
    /// The seller's place in the book, unless nobody holds the lot.
    seller: Option<usize>,
    cores: f64,
}

struct Paper {
    settings: PaperSettings,
    books: Vec<Book>,
    idle: Vec<f64>,
    next_round: Moment,
}

impl Book {
    /// Routes by the shares of the ready instances, and stops those that are left with nothing.
    fn publish(&mut self, world: &mut World, app: AppIndex) {
        let lent: Vec<_> = self.holdings.iter().flat_map(|holding| holding.bought.iter().copied()).collect();
        let weight = |holding: &Holding| {
            holding.share + lent.iter().filter(|loan| loan.0 == holding.instance).map(|loan| loan.1).sum::<f64>()
        };
        for holding in self.holdings.extract_if(.., |holding| holding.ready && weight(holding) < DUST) {
            world.stop(holding.instance);
        }
        let ready = || self.holdings.iter().filter(|holding| holding.ready);
        let total: f64 = ready().map(weight).sum();
        world.route(app, ready().map(|it| Leg { instance: it.instance, share: weight(it) / total, rate: None }));
    }
}

impl Paper {
    /// Each node serves its most valuable shares. What is left over is for sale, the most valuable first.
    fn fill_nodes(&mut self, world: &mut World) -> Vec<Lot> {
        self.idle = world.nodes().iter().map(|node| node.power().0 * self.settings.target.0).collect();
        let mut order: Vec<AppIndex> = (0..self.books.len()).collect();
        let rank = |app: AppIndex| (world.apps()[app].priority, self.books[app].cores);
        order.sort_by(|&a, &b| rank(b).0.total_cmp(&rank(a).0).then(rank(b).1.total_cmp(&rank(a).1)));
        let mut lots = Vec::new();
        for app in order {
            let book = &self.books[app];
            lots.push(Lot { app, seller: None, cores: book.unsold * book.cores });
            for (place, holding) in book.holdings.iter().enumerate() {
                let wanted = holding.share * book.cores;
                let granted = wanted.min(self.idle[holding.node]);
                self.idle[holding.node] -= granted;
                world.reweigh(holding.instance, proportional_weight(Cores(granted)));
                if holding.ready {
                    lots.push(Lot { app, seller: Some(place), cores: wanted - granted });
                }
            }
        }
        lots.retain(|lot| lot.cores > DUST);
        lots
    }

    /// The nodes whose bids arrive, best first: those that take the most, and of those, the ones that need no start.
    fn gather_bids(&self, world: &mut World, lot: &Lot) -> Vec<NodeIndex> {
        let (nodes, model) = (world.nodes(), &world.apps()[lot.app]);
        let holds = |node| self.books[lot.app].holdings.iter().any(|holding| holding.node == node);
        let audience =
            rand::seq::index::sample(world.rng(), nodes.len(), nodes.len().min(self.settings.audience.get()));
        let mut bidders = audience.into_vec();
        bidders.retain(|&node| {
            world.transmit().is_some()
                && self.idle[node] > DUST
                && (holds(node) || world.free_memory(node) >= model.memory_mib && nodes[node].admits(model))
                && world.transmit().is_some()
        });
        let size = |node: NodeIndex| self.idle[node].min(lot.cores);
        bidders.sort_by(|&a, &b| {
            let by_size = size(b).total_cmp(&size(a));
            by_size.then_with(|| holds(b).cmp(&holds(a))).then(self.idle[b].total_cmp(&self.idle[a]))
        });
        bidders
    }

    /// Moves as much of the lot as the buyer has room for.
    fn award(&mut self, world: &mut World, lot: &mut Lot, buyer: NodeIndex) -> Result<(), Violation> {
        let book = &mut self.books[lot.app];
        let cores = lot.cores.min(self.idle[buyer]);
        let share = cores / book.cores;
        let place = book.holdings.iter().position(|holding| holding.node == buyer).unwrap_or(book.holdings.len());
        if place == book.holdings.len() {
            if world.apps()[lot.app].max_instances.is_some_and(|most| place >= most as usize) {
                return Ok(());
            }
            let instance = InstanceId(world.counts().starts);
            world.start(instance, buyer, lot.app, proportional_weight(Cores(cores)))?;
            book.holdings.push(Holding { instance, node: buyer, share: 0.0, ready: false, bought: Vec::new() });
        }
        *lot.seller.map_or(&mut book.unsold, |seller| &mut book.holdings[seller].share) -= share;
        book.holdings[place].share += share;
        if let Some(seller) = lot.seller.filter(|_| !book.holdings[place].ready) {
            let loan = (book.holdings[seller].instance, share);
            book.holdings[place].bought.push(loan);
        }
        self.idle[buyer] -= cores;
        lot.cores -= cores;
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
        for (app, book) in self.books.iter_mut().enumerate() {
            book.cores = world.apps()[app].cores(world.demand(app)).0;
        }
        let mut traded = Vec::new();
        for mut lot in self.fill_nodes(world) {
            for buyer in self.gather_bids(world, &lot) {
                if lot.cores > DUST && world.transmit().is_some() {
                    self.award(world, &mut lot, buyer)?;
                    traded.push(lot.app);
                }
            }
        }
        traded.dedup();
        for app in traded {
            self.books[app].publish(world, app);
        }
        Ok(())
    }

    fn handle_notice(&mut self, world: &mut World, notice: Notice) -> Result<(), Violation> {
        let book = &mut self.books[notice.app];
        if notice.change == Transition::Ready
            && let Some(holding) = book.holdings.iter_mut().find(|holding| holding.instance == notice.instance)
        {
            holding.ready = true;
            holding.bought.clear();
            book.publish(world, notice.app);
        }
        Ok(())
    }
}
