//! What traders and dispatchers tell each other. Any message may be lost, late or repeated.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::cbor::{self, Undecodable};
use crate::{
    AcmeMessage, Award, Bid, Claim, Demand, Holdings, InFlight, JobMessage, MachineMessage, Notice, Offer, Pulse,
    Receipt, Relay, Tender, TitleMessage,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "message", rename_all = "snake_case")]
pub enum Message {
    /// From a node to a dispatcher.
    Holdings(Holdings),
    /// From a dispatcher to a node.
    Demand(Demand),
    /// From a dispatcher to any node, and from that to the one that it is for.
    Relay(Box<Relay>),
    /// Between dispatchers.
    InFlight(Arc<InFlight>),
    /// From a holder to the application's steward.
    Claim(Box<Claim>),
    /// From a steward to a holder.
    Notice(Box<Notice>),
    /// From a holder to a few of its peers.
    Offer(Arc<Offer>),
    /// From a steward to a few of its peers.
    Tender(Arc<Tender>),
    Bid(Box<Bid>),
    Award(Award),
    Receipt(Receipt),
    Title(TitleMessage),
    Job(Box<JobMessage>),
    Machine(MachineMessage),
    /// From a node to all others, under the goal `pack`.
    Pulse(Arc<Pulse>),
    /// Between dispatchers.
    Acme(AcmeMessage),
    #[serde(other)]
    Unknown,
}

impl Message {
    /// As `cbor::decode`, but quicker for the two kinds that grow with the cluster.
    ///
    /// Serde copies all of a tagged enum before it looks at the tag. We write the tag first, so such a message can be
    /// read straight into its structure, to which the tag is just an unknown field.
    pub fn decode(bytes: &[u8]) -> Result<Self, Undecodable> {
        match cbor::first_field(bytes) {
            Some(("message", "holdings")) => cbor::decode(bytes).map(Self::Holdings),
            Some(("message", "demand")) => cbor::decode(bytes).map(Self::Demand),
            _ => cbor::decode(bytes),
        }
    }
}
