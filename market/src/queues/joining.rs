//! Which node's queue a job joins.

use bourse_protocol::{Amounts, QueueBid, SizeClass};

use super::booking;

/// Whether a job would not have to wait.
pub fn starts_at_once(size: &Amounts, bid: &QueueBid) -> bool {
    booking(size, &bid.whole, bid.reserve).excess_over(&(bid.free - bid.backlog)).is_none() && peak(&bid.pressure) < 1.0
}

/// Of the bids of nodes that could run a job, each with its size there, the one whose queue for that class is shortest.
///
/// A queue counts for less on a node that runs more such jobs at once. Of equal bids the first wins.
pub fn shortest_queue<'a, N>(bids: impl IntoIterator<Item = (N, Amounts, &'a QueueBid)>) -> Option<N> {
    let rank = |size: &Amounts, bid: &QueueBid| {
        if starts_at_once(size, bid) {
            return (0, 0.0, peak(&(bid.pressure + size.part_of(&bid.whole))));
        }
        let length = bid.lengths.iter().find(|(class, _)| *class == SizeClass::of(size)).map_or(0, |(_, it)| *it);
        let ahead = (bid.whole - bid.free + bid.backlog + *size).part_of(&bid.whole);
        let tier = if size.memory <= bid.whole.memory + bid.reserve { 1 } else { 2 };
        (tier, f64::from(length) * peak(&size.part_of(&bid.whole)), peak(&ahead))
    };
    let ranked = bids.into_iter().map(|(node, size, bid)| (rank(&size, bid), node));
    ranked.min_by(|(a, _), (b, _)| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal)).map(|(_, node)| node)
}

/// Adds a job to a bid, for a seller that has more to award.
pub fn join(bid: &mut QueueBid, size: &Amounts) {
    if starts_at_once(size, bid) {
        bid.free -= *size;
        return;
    }
    bid.backlog += *size;
    match bid.lengths.iter_mut().find(|(class, _)| *class == SizeClass::of(size)) {
        Some((_, length)) => *length += 1,
        None => bid.lengths.push((SizeClass::of(size), 1)),
    }
}

fn peak(parts: &Amounts) -> f64 {
    parts[parts.greatest()]
}
