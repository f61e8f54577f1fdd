//! What each member says of itself when an administrator asks.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    AppName, Backlog, Cores, Deed, DiskReport, Grant, InstanceId, InstanceState, JobsReport, Labels, MachineReport,
    MemberId, Mib, Occupancy, PowerReport, Resources, Revision, Rps, RuntimeTerms, ServiceReport,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "report", rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "most reports are from nodes")]
pub enum Report {
    Node(NodeReport),
    Dispatcher(DispatcherReport),
    /// From a console, or a role that this version does not know.
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeReport {
    pub capacity: Resources,
    #[serde(default)]
    pub occupancy: Occupancy,
    #[serde(default)]
    pub power: PowerReport,
    pub labels: Labels,
    pub runtimes: Vec<RuntimeTerms>,
    pub instances: Vec<InstanceReport>,
    pub prices: Prices,
    /// Oldest first.
    #[serde(default)]
    pub offerings: Vec<Offering>,
    /// The latest lots that this node awarded, oldest first.
    pub trades: Vec<Trade>,
    pub obstacles: Vec<Obstacle>,
    #[serde(default)]
    pub services: Vec<ServiceReport>,
    #[serde(default)]
    pub deeds: BTreeMap<AppName, Deed>,
    #[serde(default)]
    pub jobs: JobsReport,
    #[serde(default)]
    pub machines: Vec<MachineReport>,
    #[serde(default)]
    pub disks: Vec<DiskReport>,
    /// Those of the last hour.
    #[serde(default)]
    pub memory_kills: Vec<MemoryKill>,
}

/// The latest time that an instance of one application or service was killed on a node for lack of memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryKill {
    pub app: AppName,
    pub at: Timestamp,
    pub limit: Mib,
    /// Counting those that came before it with less than an hour between.
    pub times: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InstanceReport {
    pub id: InstanceId,
    pub app: AppName,
    pub revision: Revision,
    pub state: InstanceState,
    #[serde(with = "crate::cbor::address")]
    pub address: Option<SocketAddr>,
    /// Its share is this over the sum for the application's ready instances.
    pub weight: f64,
    pub grant: Grant,
    pub cpu_used: Cores,
    pub working_set: Mib,
    /// Measured CPU time for each request, once there have been enough.
    pub cpu_ms_per_request: Option<f64>,
    /// How long it has been in this state.
    #[serde(default)]
    pub age: Duration,
    /// Why it runs here.
    pub reason: Reason,
}

/// The value for each second that one more unit would add on a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Prices {
    pub core: f64,
    pub gib: f64,
}

/// A run of offers that one node made for one cause, and what came of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offering {
    /// When it made the last.
    pub at: Timestamp,
    /// Whether it had more than it could serve, and was not just evening out the load.
    pub short: bool,
    /// How many peers the last went to.
    pub asked: usize,
    pub offers: usize,
    pub bids: usize,
    pub awards: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trade {
    /// Counts the seller's awards since it started.
    pub number: u64,
    pub at: Timestamp,
    pub app: AppName,
    pub buyer: MemberId,
    /// The part of the application's requests that moved.
    pub share: f64,
    pub reason: Reason,
}

/// Why a lot was sold, and so why an instance runs where it does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "reason", rename_all = "snake_case")]
pub enum Reason {
    /// The application had no holder, or fewer than its minimum.
    Minimum,
    /// The seller could not serve it.
    Overflow { seller: MemberId },
    /// Both nodes could serve it, and the buyer had more room.
    Balance { seller: MemberId },
    /// Free memory is kept warm for demand that may come.
    Spare,
    /// The instances on its node could not use all the CPU that their share needs.
    Saturation,
    /// The application's requests were waiting for its other instances.
    Waiting,
    /// It replaces a quiet instance whose node wanted the memory for busier work.
    Room,
    /// It replaces an instance of an older revision.
    Update,
    /// It is a machine that came from another node, running.
    Moved { seller: MemberId },
    /// It was running when the node's daemon restarted.
    Adopted,
    #[serde(other)]
    Unknown,
}

/// Why a node leaves some of an application's demand unserved, or cannot run it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Obstacle {
    pub app: AppName,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "cause", rename_all = "snake_case")]
pub enum Cause {
    /// The node's CPU went to more valuable work.
    Outbid {
        by: AppName,
    },
    /// The application has all the CPU that the node can give it.
    NoCpu,
    NoMemory,
    /// An instance of `revision` failed; `detail` is how, in the runtime's words.
    Failing {
        revision: Revision,
        failures: u32,
        detail: String,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DispatcherReport {
    /// Where clients reach it.
    #[serde(with = "crate::cbor::address")]
    pub http: Option<SocketAddr>,
    pub apps: Vec<DemandReport>,
    /// Nodes that are up, and to whose instances it cannot connect.
    #[serde(default)]
    pub unreachable: Vec<MemberId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DemandReport {
    pub app: AppName,
    pub revision: Revision,
    /// Of the spec that it routes by. A change of hosts or paths makes no new revision, but shows here.
    #[serde(default)]
    pub routing: u64,
    pub demand: Rps,
    /// Refused, or given up by their clients.
    pub unserved: Rps,
    /// The part of that which was given up.
    #[serde(default)]
    pub abandoned: Rps,
    #[serde(default)]
    pub backlog: Backlog,
    /// The instances that it routes to, so that `apply` can tell when a change is live.
    pub targets: Vec<InstanceId>,
    /// What clients got lately. The proxy fills it in, so a router leaves it `None`, as does an idle application.
    #[serde(default)]
    pub replies: Option<Replies>,
    /// Likewise, and `None` while no request waits or is given up.
    #[serde(default)]
    pub waiting: Option<Waiting>,
}

/// How an application's requests waited over the last 5 to 10 seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Waiting {
    /// Requests that are in a dispatcher's queue now.
    pub queued: u64,
    /// The time in the queue, over all requests, those that never queued included.
    pub p50_ms: f64,
    pub p99_ms: f64,
    /// What most of that time was spent waiting for.
    pub cause: Option<Shortage>,
    /// Requests whose clients left before the head of a reply, in the queue or after it.
    pub gave_up: u64,
}

/// What a queue waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Shortage {
    /// The instances have all the CPU that their nodes can give them.
    Cpu,
    /// The instances have CPU to spare, but each is serving as many requests as it can at once.
    Workers,
    /// The first instance is starting.
    Start,
    /// No instance answers, and none is on its way.
    #[serde(other)]
    Instance,
}

impl Shortage {
    pub const ALL: [Self; 4] = [Self::Cpu, Self::Workers, Self::Start, Self::Instance];
}

/// The replies to an application's admitted requests over the last 5 to 10 seconds.
///
/// Times run from a request's arrival, through any wait, to the head of its reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Replies {
    pub count: u64,
    /// Those with a 5xx status, from an instance or for want of its answer. Refusals are `unserved` instead.
    pub errors: u64,
    pub p50_ms: f64,
    pub p90_ms: f64,
    pub p99_ms: f64,
}
