//! Which node stewards which application.

use bourse_protocol::{AppName, MemberId, Roster};

/// The live node that follows the application on the ring of ids. Every version of Bourse must agree on this.
pub fn steward_of(app: &AppName, roster: &Roster) -> Option<MemberId> {
    let nodes = roster.nodes();
    let place = place_of(app);
    nodes.get(nodes.partition_point(|node| *node < place)).or(nodes.first()).copied()
}

/// A test for the applications that `node` stewards, which takes constant time.
pub fn stewarded_by(node: MemberId, roster: &Roster) -> impl Fn(&AppName) -> bool + use<> {
    let nodes = roster.nodes();
    let previous = nodes.binary_search(&node).ok().map(|at| nodes[(at + nodes.len() - 1) % nodes.len()]);
    move |app| {
        let distance = |to: MemberId, from: MemberId| to.0.wrapping_sub(from.0).wrapping_sub(1);
        previous.is_some_and(|previous| distance(place_of(app), previous) <= distance(node, previous))
    }
}

/// FNV-1a, then a mix so that similar names land far apart.
fn place_of(app: &AppName) -> MemberId {
    let fold = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = app.as_str().bytes().fold(0xcbf2_9ce4_8422_2325, fold);
    MemberId(u128::from((hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15)) << 64)
}
