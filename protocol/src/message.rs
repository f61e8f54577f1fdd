//! What traders and dispatchers tell each other. Any message may be lost, late or repeated.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    AcmeMessage, Award, Bid, Claim, Demand, Holdings, JobMessage, MachineMessage, Notice, Offer, Pulse, Receipt,
    Tender, TitleMessage,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "message", rename_all = "snake_case")]
pub enum Message {
    /// From a node to a dispatcher.
    Holdings(Holdings),
    /// From a dispatcher to a node.
    Demand(Demand),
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
