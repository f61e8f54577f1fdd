//! The right to run what must never run twice.
//!
//! There is one title, which passes from node to node. An administrator's charter creates it, and voids any earlier one.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{AppName, MemberId, Provenance};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Charter {
    /// The node that gets the title...
    pub first: MemberId,
    /// ...once each of these has promised that it runs no copy, and will honour no earlier title.
    pub witnesses: BTreeSet<MemberId>,
    /// Set if a disk goes with the title, which then moves only once that has been copied.
    #[serde(default)]
    pub disk: Option<Provenance>,
}

/// A charter's place in the catalogue's order, which is the same on every node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CharterId(pub u64, pub u64);

/// What the catalogue says of a title.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Custody {
    pub id: CharterId,
    pub charter: Charter,
    /// Where the title should be. This is only a wish: the holder hands it over when it can. A machine
    /// starts there, and is not drawn back.
    pub home: MemberId,
}

/// What one node has committed itself to. It is stored before it is acted on, and only ever advances.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deed {
    pub charter: CharterId,
    /// Rises by one whenever the title changes hands. It is 0 on a node that has never had it.
    pub epoch: u64,
    /// This node, or the one that it gave the title to.
    pub holder: Option<MemberId>,
}

/// One step in a title's creation or handover.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TitleMessage {
    pub app: AppName,
    pub charter: CharterId,
    pub step: TitleStep,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum TitleStep {
    /// From the charter's first node to a witness, until it promises.
    Ask,
    Promise,
    /// From the last holder to the next, until it is taken.
    Give {
        epoch: u64,
    },
    Taken {
        epoch: u64,
    },
    /// From a holder that has restarted, and may have been passed over meanwhile, to any node.
    Check,
    /// The answer of a node that knows of no later charter.
    Current,
    #[serde(other)]
    Unknown,
}
