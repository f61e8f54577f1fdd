//! Nodes that rest under the goal `pack`, and how they are called back. None of this ever holds a command.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::{AppName, Cores, Labels, Member, MemberId, Mib, Occupancy, Resources, Role, RuntimeTerms, Sequence};

/// What decides which applications a node could run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub capacity: Resources,
    pub labels: Labels,
    pub runtimes: Vec<RuntimeTerms>,
}

/// What a node leaves in the catalogue before it switches off. It takes it out again once it is back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sleeper {
    pub name: HostName,
    #[serde(with = "crate::cbor::address")]
    pub address: SocketAddr,
    pub boot: u64,
    pub profile: Profile,
    /// Its bid for machines, were it awake.
    pub occupancy: Occupancy,
    pub card: Option<Card>,
    /// From a wake until it trades.
    pub wake_time: Duration,
    /// An administrator has asked for it to be woken.
    pub wanted: bool,
}

impl Sleeper {
    pub const LONGEST_WAKE: Duration = Duration::from_secs(3600);

    pub fn member(&self, id: MemberId) -> Member {
        Member { id, name: self.name.to_string(), role: Role::Node, address: self.address, boot: self.boot, up: false }
    }
}

/// A name that is one plain word to any shell or program, and so is safe to pass to an operator's command.
#[derive(Clone, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct HostName(String);

#[derive(Debug, thiserror::Error)]
#[error("the name of a node that may sleep starts with a letter or digit, and has only those, `.`, `-` and `_`")]
pub struct BadHostName;

impl TryFrom<String> for HostName {
    type Error = BadHostName;

    fn try_from(name: String) -> Result<Self, BadHostName> {
        let plain = name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.chars().all(|it| it.is_ascii_alphanumeric() || ".-_".contains(it));
        if plain { Ok(Self(name)) } else { Err(BadHostName) }
    }
}

/// The address of a network card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mac(pub [u8; 6]);

#[derive(Debug, thiserror::Error)]
#[error("write six pairs of hexadecimal digits, such as 52:54:00:12:34:56")]
pub struct BadMac;

impl FromStr for Mac {
    type Err = BadMac;

    fn from_str(text: &str) -> Result<Self, BadMac> {
        let digits = text.trim().replace([':', '-', '.'], "");
        let bytes = data_encoding::HEXLOWER_PERMISSIVE.decode(digits.as_bytes()).map_err(|_| BadMac)?;
        bytes.try_into().map(Self).map_err(|_| BadMac)
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

/// A range of IPv4 addresses, which may be of just one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    first: u32,
    last: u32,
}

impl Network {
    pub fn new(address: Ipv4Addr, mask: Ipv4Addr) -> Self {
        Self { first: (address & mask).into(), last: (address | !mask).into() }
    }

    pub fn includes(self, other: Self) -> bool {
        self.first <= other.first && other.last <= self.last
    }
}

impl From<Ipv4Addr> for Network {
    fn from(address: Ipv4Addr) -> Self {
        Self { first: address.into(), last: address.into() }
    }
}

/// The network card by which Wake-on-LAN wakes a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    pub mac: Mac,
    /// The one whose broadcasts it hears, if that is known.
    pub network: Option<Network>,
}

/// How a node can wake others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WakeMeans {
    pub command: bool,
    /// Where it sends Wake-on-LAN.
    pub lan: Option<Network>,
}

impl WakeMeans {
    pub fn reach(self, card: Option<Card>) -> bool {
        let network = card.and_then(|card| card.network);
        self.command || network.zip(self.lan).is_some_and(|(network, broadcast)| network.includes(broadcast))
    }
}

/// How far a running node is on its way to sleep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PowerPhase {
    #[default]
    Trading,
    /// It sells all that it holds, and bids for nothing.
    Emptying,
    Idle,
    /// It leaves what it stores with nodes that stay.
    Bequeathing,
    /// It can no longer be called back, except by a wake.
    #[serde(other)]
    SwitchingOff,
}

/// What each node tells all the others while the cluster packs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pulse {
    pub sequence: Sequence,
    pub profile: Arc<Profile>,
    /// In standard cores.
    pub supply: Cores,
    /// What the applications that it stewards want, with its own jobs and all else that no request causes. Over all
    /// nodes of one `ring`, it adds up to the cluster's demand.
    pub demand: Cores,
    /// The most supply that it has lately thought worth keeping awake.
    pub need: Cores,
    /// The memory that no other application's last instance could have.
    pub committed: Mib,
    /// While it rests, its bid for machines were it called.
    pub occupancy: Option<Occupancy>,
    pub stance: Stance,
}

/// The part of a pulse whose every change is told at once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stance {
    pub phase: PowerPhase,
    /// A checksum of the nodes that it takes to be up, once its steward has had time to hear from its holders.
    pub ring: Option<u64>,
    pub switches_off: bool,
    pub means: WakeMeans,
    /// It would begin to empty now, if it were its turn.
    pub willing: bool,
    pub has_machines: bool,
    /// Work has lately lacked room, so no node should begin to empty.
    pub wary: bool,
    /// Whether some of its calls are for work that lacks room now.
    pub urgent: bool,
    /// The resting and sleeping nodes that it wants back.
    pub calls: Vec<MemberId>,
    pub wakes: Vec<WakeAttempt>,
}

/// One node's efforts to wake a sleeper.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WakeAttempt {
    pub node: MemberId,
    pub state: WakeState,
    pub failures: u32,
    /// How the last one failed.
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WakeState {
    UnderWay,
    /// It failed, and nobody tries again for a while.
    Pausing,
    #[serde(other)]
    Over,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PowerReport {
    pub phase: PowerPhase,
    pub means: WakeMeans,
    pub stays: Option<Stay>,
    /// Why its last attempt to empty or switch off failed.
    pub failure: Option<String>,
    pub wakes: Vec<WakeAttempt>,
}

/// Why a node stays on under `pack`.
#[derive(Clone, Debug, Display, PartialEq, Serialize, Deserialize)]
#[serde(tag = "stay", rename_all = "snake_case")]
pub enum Stay {
    #[display("it has no --power-off command")]
    NoCommand,
    #[display("its host also runs {member}")]
    SharesHost { member: String },
    #[display("fewer than two other nodes could wake it")]
    Unwakeable,
    #[display("it is needed to wake others")]
    Waker,
    #[display("it is drained")]
    Drained,
    #[display("moves are frozen")]
    Frozen,
    #[display("{app} is being updated")]
    Updating { app: AppName },
    #[display("{app} is bound to it")]
    Bound { app: AppName },
    #[display("it holds jobs, or is witness to some")]
    Jobs,
    #[display("two nodes always do")]
    LastTwo,
    #[display("forecast demand needs it")]
    Demand,
    #[display("{app} would lack nodes or zones without it")]
    Spread { app: AppName },
    #[display("no other node has room for {app}")]
    NoRoom { app: AppName },
    #[display("the cluster has not been calm for long enough")]
    Unsettled,
    #[display("it is pausing after a failure")]
    Pausing,
    #[display("the cluster has too many nodes to pack")]
    TooMany,
    #[serde(other)]
    #[display("of a reason that this version does not know")]
    Unknown,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Change, Message, cbor};

    #[test]
    fn a_sleeper_whose_name_could_be_a_command_or_an_option_cannot_be_read() {
        let network = Some(Network::new([10, 0, 0, 7].into(), [255, 255, 255, 0].into()));
        let sleeper = Sleeper {
            name: HostName("rack-2.n_7".to_owned()),
            address: "10.0.0.7:7400".parse().unwrap(),
            boot: 3,
            profile: Profile::default(),
            occupancy: Occupancy::default(),
            card: Some(Card { mac: "52-54-00-AB-cd-07".parse().unwrap(), network }),
            wake_time: Duration::from_secs(90),
            wanted: false,
        };
        assert_eq!(sleeper.card.unwrap().mac.to_string(), "52:54:00:ab:cd:07");
        let change = |name: &str| {
            let sleeper = Some(Box::new(Sleeper { name: HostName(name.to_owned()), ..sleeper.clone() }));
            Change::SetSleep { node: MemberId(7), sleeper }
        };
        assert_eq!(cbor::decode::<Change>(&cbor::encode(&change("rack-2.n_7"))).unwrap(), change("rack-2.n_7"));
        for name in ["", "-oProxy", "a b", "a;b", "$(b)", "../b", "*"] {
            assert!(cbor::decode::<Change>(&cbor::encode(&change(name))).is_err(), "{name}");
        }
    }

    #[test]
    fn a_pulse_survives_the_wire() {
        let stance = Stance { ring: Some(u64::MAX), calls: vec![MemberId(u128::MAX)], ..Stance::default() };
        let message = Message::Pulse(Arc::new(Pulse { stance, ..Pulse::default() }));
        assert_eq!(cbor::decode::<Message>(&cbor::encode(&message)).unwrap(), message);
    }
}
