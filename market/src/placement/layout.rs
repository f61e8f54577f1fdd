//! One way to award a group, and how near it comes to the goal.

use bourse_protocol::{Amounts, Block, Goal, Occupancy};
use derive_more::{Add, Sub, Sum};

use super::bid::{bid, overfilling, refusal};
use crate::tuning::SPREAD_WEIGHTS;

pub struct Auction<'a> {
    pub blocks: &'a [Block],
    pub bids: &'a [Occupancy],
    pub goal: Goal,
    /// A row of bids for each block.
    eligible: Vec<bool>,
    /// Each block's predicted use, against all the capacity on offer.
    sizes: Vec<f64>,
    /// The order in which `pack` tries nodes: the fullest first and, of the empty ones, the largest.
    first_fit: Vec<usize>,
}

impl<'a> Auction<'a> {
    pub fn new(
        blocks: &'a [Block],
        bids: &'a [Occupancy],
        may_take: impl Fn(usize, usize) -> bool,
        goal: Goal,
    ) -> Self {
        let pairs = (0..blocks.len()).flat_map(|block| (0..bids.len()).map(move |node| (block, node)));
        let capacity: Amounts = bids.iter().map(|node| node.capacity).sum();
        let mut first_fit: Vec<_> = (0..bids.len()).collect();
        let rank = |node: &usize| (bids[*node].load(), bids[*node].capacity.part_of(&capacity).total());
        first_fit.sort_by(|a, b| rank(b).0.total_cmp(&rank(a).0).then(rank(b).1.total_cmp(&rank(a).1)));
        Self {
            blocks,
            bids,
            goal,
            eligible: pairs.map(|(block, node)| may_take(block, node)).collect(),
            sizes: blocks.iter().map(|block| block.used.part_of(&capacity).total()).collect(),
            first_fit,
        }
    }

    fn is_eligible(&self, block: usize, node: usize) -> bool {
        self.eligible[block * self.bids.len() + node]
    }

    /// Packing a node until it is hot would only make it sell again.
    #[inline]
    fn admits(&self, node: &Occupancy) -> bool {
        overfilling(node).is_none() && (self.goal == Goal::Balance || !node.is_hot())
    }
}

#[derive(Clone)]
pub struct Layout<'a> {
    pub auction: &'a Auction<'a>,
    /// The node of each block.
    pub homes: Vec<Option<usize>>,
    nodes: Vec<Node>,
    tally: Tally,
}

#[derive(Clone, Copy)]
struct Node {
    occupancy: Occupancy,
    tally: Tally,
    changed: bool,
}

/// Sums over nodes from which a layout's cost follows, so that a change to two nodes is judged without the others.
#[derive(Clone, Copy, Default, Add, Sub, Sum)]
struct Tally {
    utilisation: Amounts,
    squares: Amounts,
    load: f64,
    /// The nodes in use. A hot one counts twice, since it will need another.
    powered: f64,
    /// Highest when some nodes are full and others nearly empty, which leads the search towards emptying them.
    fill: f64,
}

impl Tally {
    #[inline]
    fn of(node: &Occupancy) -> Self {
        let utilisation = node.utilisation();
        let in_use = node.used.memory > 1e-6;
        Self {
            utilisation,
            squares: Amounts::from_fn(|it| utilisation[it].powi(2)),
            load: node.load(),
            powered: f64::from(u8::from(in_use) + u8::from(node.is_hot())),
            fill: node.load().min(1.0).powi(2),
        }
    }

    #[inline]
    fn spread(&self, nodes: usize) -> f64 {
        let (mean, mean_square) = (self.utilisation * (1.0 / nodes as f64), self.squares * (1.0 / nodes as f64));
        Amounts::from_fn(|it| SPREAD_WEIGHTS[it] * (mean_square[it] - mean[it].powi(2)).max(0.0).sqrt()).total()
    }
}

/// The weighted standard deviations of the nodes' use of CPU, memory, disk I/O and network.
pub fn spread(nodes: &[Occupancy]) -> f64 {
    nodes.iter().map(Tally::of).sum::<Tally>().spread(nodes.len().max(1))
}

impl<'a> Layout<'a> {
    pub fn greedy(auction: &'a Auction<'a>) -> Self {
        let nodes: Vec<_> =
            auction.bids.iter().map(|bid| Node { occupancy: *bid, tally: Tally::of(bid), changed: false }).collect();
        let tally = nodes.iter().map(|node| node.tally).sum();
        let mut layout = Self { auction, homes: vec![None; auction.blocks.len()], nodes, tally };
        layout.place_all(layout.homeless());
        layout
    }

    /// The blocks that have no node, the largest first.
    pub fn homeless(&self) -> Vec<usize> {
        let mut blocks: Vec<_> = (0..self.homes.len()).filter(|block| self.homes[*block].is_none()).collect();
        blocks.sort_by(|a, b| self.auction.sizes[*b].total_cmp(&self.auction.sizes[*a]));
        blocks
    }

    pub fn place_all(&mut self, blocks: Vec<usize>) {
        for block in blocks {
            let home = match self.auction.goal {
                Goal::Balance => self.best_bid(block),
                Goal::Pack => self.first_fit(block).or_else(|| self.best_bid(block)),
            };
            self.set_home(block, home);
        }
    }

    /// Blocks left out, then the distance from the goal. Lower is better.
    pub fn score(&self) -> (usize, f64) {
        (self.homes.iter().filter(|home| home.is_none()).count(), self.cost(&self.tally))
    }

    pub fn load(&self, node: usize) -> f64 {
        self.nodes[node].occupancy.load()
    }

    /// The nodes that gained or lost a block since the last call.
    pub fn take_changed(&mut self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|node| std::mem::take(&mut self.nodes[*node].changed)).collect()
    }

    /// Does not check that the block fits.
    pub fn set_home(&mut self, block: usize, home: Option<usize>) {
        let size = &self.auction.blocks[block];
        if let Some(old) = std::mem::replace(&mut self.homes[block], home) {
            self.set_node(old, self.nodes[old].occupancy.without(size));
        }
        if let Some(new) = home {
            self.set_node(new, self.nodes[new].occupancy.with(size));
        }
    }

    /// Moves `block` to node `to`, and `other` from there in exchange, if that is allowed and nearer the goal.
    pub fn try_trade(&mut self, block: usize, to: usize, other: Option<usize>) -> bool {
        let auction = self.auction;
        let Some(from) = self.homes[block].filter(|from| *from != to) else { return false };
        if !auction.is_eligible(block, to) || other.is_some_and(|other| !auction.is_eligible(other, from)) {
            return false;
        }
        let (going, coming) = (&auction.blocks[block], other.map(|other| auction.blocks[other]).unwrap_or_default());
        let buyer = self.nodes[to].occupancy.with(going).without(&coming);
        if !auction.admits(&buyer) {
            return false;
        }
        let seller = self.nodes[from].occupancy.without(going).with(&coming);
        if other.is_some() && !auction.admits(&seller) {
            return false;
        }
        let tally = self.tally - self.nodes[from].tally - self.nodes[to].tally + Tally::of(&seller) + Tally::of(&buyer);
        let better = self.cost(&tally) < self.cost(&self.tally) - 1e-9;
        if better {
            self.set_home(block, Some(to));
            other.into_iter().for_each(|other| self.set_home(other, Some(from)));
        }
        better
    }

    #[inline]
    fn cost(&self, tally: &Tally) -> f64 {
        match self.auction.goal {
            Goal::Balance => tally.spread(self.nodes.len()),
            Goal::Pack => tally.powered - tally.fill / (self.nodes.len() + 1) as f64,
        }
    }

    fn set_node(&mut self, node: usize, occupancy: Occupancy) {
        let tally = Tally::of(&occupancy);
        self.tally = self.tally - self.nodes[node].tally + tally;
        self.nodes[node] = Node { occupancy, tally, changed: true };
    }

    fn best_bid(&self, block: usize) -> Option<usize> {
        let size = &self.auction.blocks[block];
        let usual = self.tally.load / self.nodes.len() as f64;
        let bids = (self.nodes.iter().enumerate())
            .filter(|(index, node)| self.auction.is_eligible(block, *index) && refusal(&node.occupancy, size).is_none())
            .map(|(index, node)| (index, bid(&node.occupancy, size, usual)));
        bids.min_by(|(_, a), (_, b)| b.total_cmp(a)).map(|(index, _)| index)
    }

    /// A node that is in use already, if one has room.
    fn first_fit(&self, block: usize) -> Option<usize> {
        let auction = self.auction;
        let fits = |node: &usize| {
            auction.is_eligible(block, *node)
                && auction.admits(&self.nodes[*node].occupancy.with(&auction.blocks[block]))
        };
        let in_use = auction.first_fit.iter().copied().filter(|node| self.nodes[*node].tally.powered > 0.0);
        in_use.chain(auction.first_fit.iter().copied()).find(fits)
    }
}
