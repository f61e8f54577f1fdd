//! Who holds what, and how much is wanted. Each record has one writer and is sent whole.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{AppName, Cores, Cost, InstanceId, InstanceState, Interface, MemberId, Revision, Rps, Sequence};

/// All that a node holds, for one dispatcher. It is repeated until a `Demand` acknowledges it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holdings {
    pub sequence: Sequence,
    /// In order of application.
    pub holdings: Vec<Holding>,
}

/// One node's part in one application.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    pub app: AppName,
    /// Its share is this over the sum for all holdings with a healthy instance.
    pub weight: f64,
    /// The most that the receiving dispatcher may send, while the node rations its CPU.
    pub rate: Option<Rps>,
    #[serde(default)]
    pub cpu: CpuRoom,
    /// Whether an instance is on its way.
    pub expecting: bool,
    pub endpoints: Vec<Endpoint>,
}

/// What a node's CPU leaves for each instance of an application.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CpuRoom {
    /// How many requests it can have in flight before they slow each other down, once that has been measured.
    pub requests: Option<u32>,
    /// The cores that it has, rounded up, while it uses them all. Slow replies then mean that it has too many requests.
    pub exhausted: Option<u32>,
}

/// An instance that is healthy or draining.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub instance: InstanceId,
    #[serde(with = "crate::cbor::address")]
    pub address: SocketAddr,
    pub state: InstanceState,
    /// `None` if it is as its manifest now says.
    #[serde(default)]
    pub interface: Option<Arc<Interface>>,
}

/// What one dispatcher sees of the applications that a node holds or stewards.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    pub sequence: Sequence,
    /// The node's latest holdings that the dispatcher has.
    pub heard: Sequence,
    /// In order of application.
    pub apps: Vec<AppDemand>,
    /// Draining instances that the dispatcher has finished with.
    pub released: Vec<InstanceId>,
    /// The node's instances about which there is something to say.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<(InstanceId, Condition)>,
}

/// What a dispatcher sees of an instance that its node cannot. If several hold, the first counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// The dispatcher cannot connect to it.
    Unreachable,
    /// A client has been waiting for its reply for a while.
    Working,
    /// It answers no probe, and no client waits for it.
    Silent,
    /// It has a WebSocket, a download or another long reply open.
    Streaming,
    #[serde(other)]
    Unknown,
}

/// A demand that goes by way of a third member, because the link between the other two may be cut.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Relay {
    pub dispatcher: MemberId,
    pub node: MemberId,
    pub demand: Demand,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AppDemand {
    pub app: AppName,
    /// All the requests that arrive at this dispatcher, served or not.
    pub rate: Rps,
    /// The sum of the weights that it routes by.
    pub total_weight: f64,
    /// What the node serves beyond its share, because other holders are full.
    pub spill: Rps,
    /// How many requests the node has completed so far.
    pub completed: f64,
    /// How many of those failed.
    #[serde(default)]
    pub errors: f64,
    /// The sum of their times to the head of the reply.
    pub latency: Duration,
    /// How many requests one of the node's instances serves at once, if it was found to have a limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workers: Option<f64>,
    #[serde(default, skip_serializing_if = "Backlog::is_none")]
    pub backlog: Backlog,
}

/// Whether an application's instances keep up with its requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backlog {
    /// Requests wait noticeably, are refused, or are given up.
    Some = 1,
    /// The same, and more instances have not served more of them.
    Stubborn = 2,
    #[default]
    #[serde(other)]
    None = 0,
}

impl Backlog {
    pub fn is_none(&self) -> bool {
        *self == Self::None
    }
}

/// What a holder tells an application's steward. It is repeated until a `Notice` acknowledges it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub sequence: Sequence,
    pub app: AppName,
    /// `None` once the node has let the application go.
    pub stake: Option<Stake>,
    /// The revision that has lately failed on the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failing: Option<Revision>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stake {
    /// With what it has bought and is not yet serving.
    pub weight: f64,
    /// How many it runs or is about to start.
    pub instances: u32,
    /// The revision that it is serving, if any.
    pub serving: Option<Revision>,
    #[serde(default)]
    pub transition: Transition,
    /// The node can no longer run the application, and serves on only until it is relieved.
    pub unfit: bool,
    /// It cannot serve all of its share.
    pub short: bool,
    /// The node has been busy of late.
    pub busy: bool,
    /// The most CPU that the application could have there.
    pub limit: Cores,
    pub zone: Option<String>,
    /// As measured there.
    pub cost: Option<Cost>,
    pub start_time: Option<Duration>,
    /// The most that one instance was found to be able to use.
    pub saturation: Option<Cores>,
}

impl Stake {
    /// Whether the holder means to keep the application.
    pub fn stays(&self) -> bool {
        !self.unfit && self.transition.yields.is_none()
    }
}

/// Where a holder stands in an update, or in giving an application up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Transition {
    /// The latest that it knows of.
    pub revision: Revision,
    /// It runs an earlier one until the steward gives it leave.
    pub awaits_leave: bool,
    /// It would have to stop the old instance first.
    pub cramped: bool,
    /// It is unfit, and has load to sell before it can go.
    pub laden: bool,
    /// Its node wants the memory for busier work, and it may move elsewhere at this loss of value at most.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub yields: Option<f64>,
}

/// What a steward tells a holder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub app: AppName,
    /// The holder's latest claim that the steward has.
    pub heard: Sequence,
    pub brief: Brief,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Brief {
    pub standing: Standing,
    /// A few of the other holders.
    pub peers: Vec<MemberId>,
    /// Whether this holder may cause another instance to start, here or elsewhere.
    pub may_add: bool,
    /// The revision that it may move to now.
    #[serde(default)]
    pub leave: Option<Revision>,
    /// This holder is unfit, and another is starting.
    #[serde(default)]
    pub relief: bool,
    /// The weight of the other holders, for a node that has no dispatcher to tell it.
    pub others_weight: f64,
    /// The mean over the holders, if at least two have measured it.
    pub cost: Option<Cost>,
    /// The highest that any holder has found.
    pub saturation: Option<Cores>,
}

/// What a holding is worth apart from the requests that it serves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "standing", rename_all = "snake_case")]
pub enum Standing {
    /// It counts towards the application's minimum, and yields only to the minimum of a higher priority.
    Minimum,
    /// It is cover for demand that may come, and yields to any real use.
    Cover(Cover),
    /// It must stop.
    Retired,
    #[default]
    #[serde(other)]
    Ordinary,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cover {
    /// The most that the whole application is expected to need.
    pub peak: Cores,
    /// Its place among the application's holders, from 1.
    pub rank: u32,
}
