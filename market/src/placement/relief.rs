//! Which block a hot node gives up.

use bourse_protocol::{Block, Occupancy};

use super::bid::{bid, refusal};

/// The indices of the node's own `blocks` in the order in which to offer them: the most of its scarcest resource for the
/// least memory first, since memory is what a move must copy while the guest runs. Those that hold none are left out.
pub fn relief(node: &Occupancy, blocks: &[Block]) -> Vec<usize> {
    let scarcest = node.utilisation().greatest();
    let worth = |index: &usize| blocks[*index].used[scarcest] / blocks[*index].booked.memory.max(1.0);
    let mut order: Vec<_> = (0..blocks.len()).filter(|index| worth(index) > 0.0).collect();
    order.sort_by(|a, b| worth(b).total_cmp(&worth(a)));
    order
}

/// Whether moving `block` helps the two nodes together, and leaves the buyer with no cause to offer it again.
pub fn is_worth_moving(block: &Block, seller: &Occupancy, buyer: &Occupancy) -> bool {
    let usual = seller.load().midpoint(buyer.load());
    refusal(buyer, block).is_none()
        && !buyer.with(block).is_hot()
        && bid(buyer, block, usual) > bid(&seller.without(block), block, usual)
}
