//! Which nodes keep a parcel: the first few that can, in an order that every member works out for itself.

use bourse_protocol::{ContentId, Digest, MemberId, Roster};
use futures::stream::{FuturesUnordered, StreamExt};

use crate::Result;

/// How many nodes keep each parcel, if there are as many.
pub const COPIES: usize = 3;
/// How far down the order a node looks for a keeper, or for a parcel that may well be new.
pub const CANDIDATES: usize = 16;

/// The nodes that are up, by rendezvous hashing, so that one more or fewer moves little.
pub fn ranking(roster: &Roster, id: ContentId) -> Vec<MemberId> {
    let mut nodes = roster.nodes().to_vec();
    nodes.sort_by_cached_key(|node| Digest::of(&[&id.0.0, &node.0.to_be_bytes()]));
    nodes
}

#[derive(Default)]
pub struct Copies {
    pub keepers: Vec<MemberId>,
    /// Why others are not among them.
    pub troubles: Vec<String>,
}

/// Asks nodes in order to `keep` a parcel, until enough of them have it.
pub async fn spread<Keeping: Future<Output = Result<()>>>(
    roster: &Roster,
    id: ContentId,
    keep: impl Fn(MemberId) -> Keeping,
) -> Copies {
    let ask = |node| {
        let keeping = keep(node);
        async move { (node, keeping.await) }
    };
    let mut candidates = ranking(roster, id).into_iter().take(CANDIDATES);
    let mut asked: FuturesUnordered<_> = candidates.by_ref().take(COPIES).map(ask).collect();
    let mut copies = Copies::default();
    while let Some((node, outcome)) = asked.next().await {
        match outcome {
            Ok(()) => copies.keepers.push(node),
            Err(error) => {
                copies.troubles.push(blame(roster, node, &error));
                asked.extend(candidates.next().map(ask));
            }
        }
    }
    copies
}

pub fn blame(roster: &Roster, node: MemberId, error: &crate::Error) -> String {
    format!("{}: {error}", roster.get(node).map_or("a node", |member| &member.name))
}
