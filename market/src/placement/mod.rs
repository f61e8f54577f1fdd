//! Awarding blocks, the lots that cannot be split, among the bids that a seller gathered.

mod bid;
mod layout;
mod relief;
mod search;
#[cfg(test)]
mod tests;

use bourse_protocol::{Block, Goal, Occupancy};

pub use self::bid::{Refusal, refusal};
pub use self::layout::spread;
use self::layout::{Auction, Layout};
pub use self::relief::{is_worth_moving, relief};

/// For each block, the index of the bid that wins it. `may_take(block, bid)` rules out nodes that could never run it.
///
/// The same question always gets the same answer, so a dry run tells the truth. The answer is never worse than
/// [`award_greedily`]'s: it places no fewer blocks and, with as many, is no further from the goal.
pub fn award(
    blocks: &[Block],
    bids: &[Occupancy],
    may_take: impl Fn(usize, usize) -> bool,
    goal: Goal,
) -> Vec<Option<usize>> {
    let auction = Auction::new(blocks, bids, may_take, goal);
    search::improve(Layout::greedy(&auction)).homes
}

/// The largest block first, each to the best bid or, under [`Goal::Pack`], to the first node that has room.
pub fn award_greedily(
    blocks: &[Block],
    bids: &[Occupancy],
    may_take: impl Fn(usize, usize) -> bool,
    goal: Goal,
) -> Vec<Option<usize>> {
    Layout::greedy(&Auction::new(blocks, bids, may_take, goal)).homes
}
