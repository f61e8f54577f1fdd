//! What members tell each other about who is there. Any of it may be lost, late or repeated.

use std::net::SocketAddr;

use bourse_protocol::{MemberId, Role, Signed, Statement};
use serde::{Deserialize, Serialize};

/// What a member says of itself. Only it can sign one, so nobody else can move it, rename it or say that it left.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Card {
    pub name: String,
    pub role: Role,
    pub address: SocketAddr,
    pub boot: u64,
    /// A higher one replaces a lower, and with it every doubt about the lower.
    pub incarnation: u64,
    pub left: bool,
}

impl Statement for Card {
    const PURPOSE: &str = "bourse card";
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "gossip", rename_all = "snake_case")]
pub enum Gossip {
    /// A sign of life, with a checksum of the members that the sender takes to be up.
    Beat {
        checksum: u64,
        answer: bool,
        /// The sender's count of ticks, and the last that it had from the receiver.
        tick: u64,
        echo: u64,
    },
    News {
        news: Vec<News>,
    },
    /// Everything that the sender believes, so that the receiver can send what it knows better.
    Summary {
        standings: Vec<(MemberId, Standing)>,
        answer: bool,
    },
    #[serde(other)]
    Unknown,
}

/// Of two beliefs about a member, the greater is the later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Standing {
    pub incarnation: u64,
    pub health: Health,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    /// A neighbour has just stopped hearing from it.
    Suspect = 1,
    Down = 2,
    #[serde(other)]
    Alive = 0,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct News {
    pub card: Signed<Card>,
    pub standing: Standing,
    /// For how many ticks it has been down, so that all forget it at about the same time.
    pub down_for: u64,
}
