//! Who watches whom.
//!
//! The members stand on three rings, in a different order on each, and each watches those beside it. So each has six
//! neighbours however large the cluster, a join or a death changes only a few of them, and news reaches everyone in a
//! logarithmic number of hops.

use std::collections::BTreeSet;

use bourse_protocol::MemberId;

const RINGS: u64 = 3;

/// Of `others`, the nearest `width` on each side of `me` on each ring.
pub(super) fn neighbours(me: MemberId, others: &[MemberId], width: usize) -> BTreeSet<MemberId> {
    let mut neighbours = BTreeSet::new();
    for ring in 0..RINGS {
        let origin = scatter(me, ring);
        let mut around: Vec<_> = others.iter().map(|&id| (scatter(id, ring).wrapping_sub(origin), id)).collect();
        around.sort_unstable();
        neighbours.extend(around.iter().take(width).chain(around.iter().rev().take(width)).map(|&(_, id)| id));
    }
    neighbours
}

/// A hash that every version and platform agrees on: SplitMix64's finaliser.
pub(super) fn scatter(id: MemberId, salt: u64) -> u64 {
    let mut x = (id.0 as u64).wrapping_add(salt.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}
