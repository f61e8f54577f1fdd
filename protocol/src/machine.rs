//! Machines: singleton guests with a disk of their own, which goes where their title goes.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Amounts, App, AppName, AppSpec, Block, Catalogue, CharterId, Custody, InstanceId, MemberId, Mib, Occupancy,
    Program, Revision, Signed, Statement,
};

/// Takes a [`MachineRequest`].
pub const MACHINES_SERVICE: &str = "machines";
/// Takes a machine's name and whether the client came by a published port. Answers whether it runs there, and if so
/// carries one connection to its port.
pub const MACHINE_PORT_SERVICE: &str = "machine-port";

/// What a machine has beyond the settings of a singleton VM.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MachineSpec {
    pub cpus: u32,
    /// The name of the node that it is pinned to.
    pub node: Option<String>,
    /// A port on every node that leads to it.
    pub publish: Option<u16>,
    /// What it is expected to read and write in a second, until that has been measured.
    pub disk_io: Option<Mib>,
    /// The same, for what it sends or receives.
    pub network: Option<Mib>,
}

impl AppSpec {
    /// The size of a machine's disk. Nothing else has one.
    pub fn disk(&self) -> Mib {
        match (&self.machine, &self.program) {
            (Some(_), Program::Vm(vm)) => vm.disk.unwrap_or_default(),
            _ => Mib(0),
        }
    }

    pub fn pin(&self) -> Option<&str> {
        self.machine.as_ref()?.node.as_deref()
    }
}

impl Catalogue {
    pub fn machine(&self, name: &AppName) -> Option<&App> {
        self.apps.get(name).map(|app| &**app).filter(|app| app.spec.machine.is_some())
    }

    pub fn machines(&self) -> impl Iterator<Item = &App> {
        self.disks.keys().filter_map(|name| self.machine(name))
    }
}

/// One copy of a disk. Each charter has a disk of its own, and the title at each epoch has one copy of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DiskId {
    pub machine: AppName,
    pub charter: CharterId,
    pub epoch: u64,
}

/// Where a charter's disk comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Provenance {
    Image,
    /// Its image too, but that is a snapshot, which must not be replaced until the disk has been made.
    Backup,
    /// That of an earlier charter, which is on the first node.
    Inherited(DiskId),
}

/// What administrators have said of a machine's disk. It outlasts the machine's removal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DiskRecord {
    pub custody: Custody,
    /// The disks of this charter and of all before it are to be deleted.
    pub deleted: Option<CharterId>,
    pub backed_up: Option<Timestamp>,
    pub order: Option<MoveOrder>,
}

impl DiskRecord {
    pub fn is_deleted(&self, charter: CharterId) -> bool {
        self.deleted >= Some(charter)
    }

    /// Whether applying the machine again would find its disk.
    pub fn is_kept(&self) -> bool {
        self.custody.charter.disk.is_some() && !self.is_deleted(self.custody.id)
    }
}

/// An administrator's wish that a machine should move. It lapses once the machine has moved anywhere.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MoveOrder {
    /// As it was when the order was given.
    pub disk: DiskId,
    pub to: MemberId,
    /// Whether to shut it down first.
    pub offline: bool,
    /// Tells a repeated order from the last.
    pub at: Timestamp,
}

/// What a node knows of a disk that it has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DiskReport {
    pub id: DiskId,
    /// As the guest sees it. It is 0 until the disk has been made from its image.
    pub size: Mib,
    /// What it takes on the node.
    pub allocated: Mib,
    /// Its machine's disk I/O and network traffic.
    pub traffic: Amounts,
}

/// What a node says of a machine whose title it holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MachineReport {
    pub name: AppName,
    pub block: Block,
    pub moving_to: Option<MemberId>,
    /// When the latest order that the node has seen was given.
    pub order: Option<Timestamp>,
    /// Why the last attempt to move it came to nothing.
    pub setback: Option<String>,
    /// Whether the node has stopped trying to obey that order.
    pub gave_up: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum MachineMessage {
    /// From a node that is hot, or that some of its machines must leave.
    Offer { machines: Vec<AppName> },
    /// Names those that the bidder could run.
    Bid { machines: Vec<AppName>, occupancy: Box<Occupancy> },
    /// From a node with a whole copy that never got the title. `token` is void once it admits the machine again.
    Stray { disk: DiskId, token: u64 },
    /// The holder's answer, if it has its own disk and no move is under way.
    Discard { disk: DiskId, token: u64 },
    #[serde(other)]
    Unknown,
}

/// What the holder of a machine asks another node to take.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Passage {
    /// The copy to be made.
    pub disk: DiskId,
    pub revision: Revision,
    /// The running guest, which keeps its id. With none, only the disk moves.
    pub guest: Option<InstanceId>,
    pub block: Block,
}

/// Each is answered by a `Result<_, String>`.
#[derive(Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub enum MachineRequest {
    Take(Box<Passage>),
    /// One of the connections of a live move that has been admitted.
    Tunnel {
        guest: InstanceId,
        lane: Lane,
    },
    /// Answered by a number, for the permit that comes next on the same call.
    Challenge,
    /// A qcow2 file follows the answer.
    Snapshot {
        permit: Signed<SnapshotPermit>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lane {
    Libvirt,
    Memory,
    Disk,
}

/// An administrator's word that a disk may be read.
#[derive(Clone, Serialize, Deserialize)]
pub struct SnapshotPermit {
    pub disk: DiskId,
    /// The node chose it for one call, so a member that relayed the permit cannot use it again.
    #[serde(default)]
    pub challenge: Option<u64>,
}

impl Statement for SnapshotPermit {
    const PURPOSE: &str = "bourse snapshot";
}
