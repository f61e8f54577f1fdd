//! Who is in the cluster.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::MemberId;

/// How many nodes that are up must have the catalogue and each shipped file, so that losing one loses nothing.
pub const FEWEST_COPIES: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Node,
    Dispatcher,
    Console,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub id: MemberId,
    pub name: String,
    pub role: Role,
    /// Its mesh address.
    pub address: SocketAddr,
    /// Higher each time that it starts.
    pub boot: u64,
    /// False once it has left or gone silent.
    pub up: bool,
}

/// One member's view of the cluster, itself included.
///
/// It is immutable and shared, so that the traders of a simulation need only one between them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Roster {
    members: BTreeMap<MemberId, Member>,
    nodes: Vec<MemberId>,
    dispatchers: Vec<MemberId>,
}

impl Roster {
    pub fn get(&self, id: MemberId) -> Option<&Member> {
        self.members.get(&id)
    }

    pub fn is_up(&self, id: MemberId) -> bool {
        self.get(id).is_some_and(|member| member.up)
    }

    /// Every member, up or not, in order of id.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.values()
    }

    /// The nodes that are up, in order of id.
    pub fn nodes(&self) -> &[MemberId] {
        &self.nodes
    }

    /// The dispatchers that are up, in order of id.
    pub fn dispatchers(&self) -> &[MemberId] {
        &self.dispatchers
    }
}

impl FromIterator<Member> for Roster {
    fn from_iter<I: IntoIterator<Item = Member>>(members: I) -> Self {
        let members: BTreeMap<_, _> = members.into_iter().map(|member| (member.id, member)).collect();
        let up = |role| members.values().filter(|m| m.up && m.role == role).map(|m| m.id).collect();
        Self { nodes: up(Role::Node), dispatchers: up(Role::Dispatcher), members }
    }
}
