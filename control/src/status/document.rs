use std::fmt;
use std::net::SocketAddr;

use bourse_protocol::{
    AppName, Backlog, Cores, Goal, InstanceId, InstanceState, Labels, MemberId, Mib, Priority, Replies, Reservation,
    Revision, Rps, RuntimeKind, Waiting, Worth,
};
use derive_more::Display;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::apps::cpu_seconds;
use super::{DrainState, Rollback, fraction, total};
use crate::{JobStatus, MachineStatus, PowerState, ScheduleStatus, ServiceStatus, words};

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Status {
    /// When the cluster was surveyed.
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub summary: Summary,
    /// The gravest first.
    pub problems: Vec<Problem>,
    /// Whether voluntary moves are stopped for the whole cluster.
    pub frozen: bool,
    pub goal: Goal,
    /// In order of name, as are dispatchers and applications.
    pub nodes: Vec<NodeStatus>,
    pub dispatchers: Vec<DispatcherStatus>,
    pub apps: Vec<AppStatus>,
    pub services: Vec<ServiceStatus>,
    /// A few from each node, of those that run, wait and have lately ended. The oldest is first.
    pub jobs: Vec<JobStatus>,
    pub schedules: Vec<ScheduleStatus>,
    /// Each is among the applications too, with no hosts, unless it has been removed.
    pub machines: Vec<MachineStatus>,
    /// Those of the last hour, the latest first.
    pub memory_kills: Vec<MemoryKillStatus>,
    /// The latest first.
    pub trades: Vec<TradeStatus>,
    /// The latest first.
    pub offers: Vec<OfferStatus>,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Summary {
    pub nodes_up: usize,
    pub cpu: Cores,
    pub cpu_used: Cores,
    pub memory_mib: Mib,
    pub memory_granted_mib: Mib,
    pub demand_rps: Rps,
    /// Refused, or given up by their clients.
    pub unserved_rps: Rps,
    /// The part of that which was given up.
    pub abandoned_rps: Rps,
    /// Requests that are in a dispatcher's queue now.
    pub queued: u64,
    /// Value is counted for each second.
    pub value_demanded: f64,
    pub value_served: f64,
    /// The standard deviation of the nodes' CPU loads: 0 when they are even.
    pub load_spread: f64,
    /// What one more core would add, on the node that needs it most.
    pub core_price: f64,
    pub gib_price: f64,
}

impl Summary {
    pub fn served_fraction(&self) -> f64 {
        1.0 - fraction(self.value_demanded - self.value_served, self.value_demanded)
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Problem {
    pub severity: Severity,
    pub app: Option<AppName>,
    pub node: Option<MemberId>,
    pub text: String,
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Severity {
    /// Clients are being turned away.
    Critical,
    Warning,
    /// A standing fact, which does not stop all from being well.
    Notice,
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum MemberState {
    Down,
    /// It switched itself off under the goal `pack`.
    Asleep,
    /// It is thought to be up, but did not answer this survey in time.
    Silent,
    Up,
}

impl MemberState {
    /// Whether it should answer, and does not.
    pub fn is_missing(self) -> bool {
        matches!(self, Self::Down | Self::Silent)
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct NodeStatus {
    pub name: String,
    pub id: MemberId,
    pub state: MemberState,
    /// Null unless it has been told to drain.
    pub drain: Option<DrainState>,
    /// Null unless it is on its way to sleep or back.
    pub power: Option<PowerState>,
    /// Why it does not rest or switch off, under the goal `pack`.
    pub stays_on: Option<String>,
    pub address: SocketAddr,
    /// What it may sell; 0 while it does not answer.
    pub cpu: Cores,
    pub cpu_granted: Cores,
    pub cpu_used: Cores,
    pub memory_mib: Mib,
    pub memory_granted_mib: Mib,
    pub memory_used_mib: Mib,
    /// Whether it has no disk space left beyond its reserve, or has used all of its `--disk`.
    pub disk_full: bool,
    pub instances: usize,
    pub jobs_running: u32,
    pub jobs_queued: u32,
    pub labels: Labels,
    pub runtimes: Vec<RuntimeKind>,
    /// Why CPU and memory limits are not enforced, if they are not.
    pub unenforced: Option<String>,
    /// How its instances are less well isolated than they could be.
    pub weak_isolation: Option<String>,
    pub core_price: f64,
    pub gib_price: f64,
}

impl NodeStatus {
    /// Its state in a word, with any drain or rest taken into account.
    pub fn condition(&self) -> String {
        let drain = self.drain.filter(|_| self.state == MemberState::Up).map(|drain| drain.to_string());
        drain.or(self.power.map(|power| power.to_string())).unwrap_or_else(|| self.state.to_string())
    }

    pub fn cpu_load(&self) -> f64 {
        fraction(self.cpu_used.0, self.cpu.0)
    }

    pub fn memory_load(&self) -> f64 {
        fraction(self.memory_granted_mib.0 as f64, self.memory_mib.0 as f64)
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct DispatcherStatus {
    pub name: String,
    pub id: MemberId,
    pub state: MemberState,
    /// Where clients reach it.
    pub http: Option<SocketAddr>,
    pub demand_rps: Rps,
    /// The nodes that are up, and to whose instances it cannot connect.
    pub unreachable: Vec<String>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct AppStatus {
    pub name: AppName,
    pub state: AppState,
    /// What keeps it from serving all its demand with all its instances, if anything does.
    pub why: Option<String>,
    /// The priority in force; for a `value_per_request`, the priority that it amounts to.
    pub priority: Priority,
    /// Whether an administrator's priority overrides the manifest.
    pub priority_overridden: bool,
    pub revision: Revision,
    /// Whether that revision has yet to prove itself.
    pub on_trial: bool,
    /// Null unless its latest update failed.
    pub rolled_back: Option<Rollback>,
    /// Whether its voluntary moves are stopped, by its own freeze or the cluster's.
    pub frozen: bool,
    pub runtime: RuntimeKind,
    pub hosts: Vec<String>,
    pub paths: Vec<String>,
    pub min_instances: u32,
    /// The node that it belongs on, if it is a singleton.
    pub home: Option<String>,
    pub needs: Vec<AppName>,
    pub demand_rps: Rps,
    /// Refused, or given up by their clients.
    pub unserved_rps: Rps,
    /// The part of that which was given up.
    pub abandoned_rps: Rps,
    /// Null while it is idle.
    pub replies: Option<Replies>,
    /// Null while no request waits or is given up. Counts are summed over dispatchers, and times are the slowest's.
    pub waiting: Option<Waiting>,
    #[serde(skip)]
    pub(crate) backlog: Backlog,
    /// Null until it has been measured.
    pub cpu_ms_per_request: Option<f64>,
    /// The cores that all its demand would take.
    pub cpu_demanded: Cores,
    pub value_demanded: f64,
    pub value_served: f64,
    pub instances: Vec<InstanceStatus>,
    pub obstacles: Vec<Finding>,
    /// Those that have not ended.
    pub reservations: Vec<Reservation>,
}

impl AppStatus {
    /// The priority that `worth` would amount to.
    pub fn priority_of(&self, worth: Worth) -> Priority {
        worth.priority(cpu_seconds(self.cpu_ms_per_request))
    }

    pub fn healthy_instances(&self) -> impl Iterator<Item = &InstanceStatus> {
        self.instances.iter().filter(|instance| instance.is_healthy())
    }

    /// What each node serves, by all its instances together.
    pub fn holders(&self) -> impl Iterator<Item = Holder<'_>> {
        let by_node = self.instances.chunk_by(|a, b| a.node_id == b.node_id);
        let holders = by_node.map(|instances| Holder {
            node: &instances[0].node,
            node_id: instances[0].node_id,
            share: total(instances.iter().map(|instance| instance.share)),
            cpu: Cores(total(instances.iter().filter(|it| it.share > 0.0).map(|instance| instance.cpu.0))),
        });
        holders.filter(|holder| holder.share > 0.0)
    }

    pub fn error_fraction(&self) -> f64 {
        self.replies.map_or(0.0, |replies| fraction(replies.errors as f64, replies.count as f64))
    }

    pub fn unserved_fraction(&self) -> f64 {
        fraction(self.unserved_rps.0, self.demand_rps.0)
    }
}

pub struct Holder<'a> {
    pub node: &'a str,
    pub node_id: MemberId,
    pub share: f64,
    /// The cores granted.
    pub cpu: Cores,
}

/// The gravest first.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum AppState {
    /// It should run, and has no healthy instance.
    Down,
    /// Part of its demand is refused, or its clients give up.
    Short,
    /// It serves its demand, but has a long queue, too few or failing instances, or replies with errors.
    Degraded,
    Starting,
    /// Instances of an older revision still serve.
    Updating,
    Serving,
    /// It has no demand and needs no instance.
    Idle,
}

impl AppState {
    pub fn severity(self) -> Option<Severity> {
        match self {
            Self::Down | Self::Short => Some(Severity::Critical),
            Self::Degraded => Some(Severity::Warning),
            Self::Starting | Self::Updating | Self::Serving | Self::Idle => None,
        }
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct InstanceStatus {
    pub id: InstanceId,
    pub node: String,
    pub node_id: MemberId,
    pub state: InstanceState,
    /// How long it has been in that state.
    pub age_seconds: u64,
    /// The shares of an application's ready instances add up to 1.
    pub share: f64,
    /// The cores granted.
    pub cpu: Cores,
    pub cpu_used: Cores,
    pub memory_mib: Mib,
    pub memory_used_mib: Mib,
    pub address: Option<SocketAddr>,
    pub revision: Revision,
    /// Why it runs here.
    pub reason: String,
}

impl InstanceStatus {
    pub fn is_healthy(&self) -> bool {
        matches!(self.state, InstanceState::Ready | InstanceState::Spare)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct TradeStatus {
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub app: AppName,
    pub seller: String,
    pub seller_id: MemberId,
    pub buyer: String,
    pub buyer_id: MemberId,
    /// The part of the application's requests that moved.
    pub share: f64,
    pub reason: String,
}

impl fmt::Display for TradeStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { app, seller, buyer, reason, .. } = self;
        match (self.share > 0.0, self.seller_id == self.buyer_id) {
            (false, _) => write!(f, "{buyer} took on an instance of {app}")?,
            (true, true) => write!(f, "{buyer} took on {} of {app}", words::percent(self.share))?,
            (true, false) => write!(f, "{buyer} bought {} of {app} from {seller}", words::percent(self.share))?,
        }
        write!(f, ", because {reason}")
    }
}

/// The latest time that an application or service ran out of memory on one node.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct MemoryKillStatus {
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub app: AppName,
    pub node: String,
    pub node_id: MemberId,
    pub limit_mib: Mib,
    pub times: u32,
}

impl fmt::Display for MemoryKillStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { app, node, limit_mib, .. } = self;
        let times = if self.times == 1 { "once".to_owned() } else { format!("{} times", self.times) };
        write!(f, "{app} ran out of memory on {node} {times}, at a limit of {limit_mib}")
    }
}

/// A run of offers that one node made for one cause.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct OfferStatus {
    /// When it made the last.
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub seller: String,
    pub seller_id: MemberId,
    /// Whether it had more than it could serve, and was not just evening out the load.
    pub short: bool,
    /// How many peers the last went to.
    pub asked: usize,
    pub offers: usize,
    pub bids: usize,
    pub awards: usize,
}

/// Something that holds on several nodes.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Finding {
    pub what: String,
    pub nodes: Vec<String>,
}

impl Finding {
    pub(crate) fn new(what: String, mut nodes: Vec<String>) -> Self {
        nodes.sort();
        nodes.dedup();
        Self { what, nodes }
    }

    pub(crate) fn join(findings: &[Self]) -> String {
        findings.iter().take(3).map(Self::to_string).collect::<Vec<_>>().join("; ")
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.what, words::list(&self.nodes))
    }
}
