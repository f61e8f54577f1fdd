//! Admission, membership, delivery and storage of the catalogue.
#![allow(unused_variables)]

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bourse_protocol::*;
use tokio::sync::{mpsc, oneshot};

#[derive(Debug, thiserror::Error)]
pub enum Error {}

/// Lets a daemon in, and names the admin key that it must trust.
#[derive(Clone)]
pub struct JoinToken {}

impl JoinToken {
    /// Reads `join.token` in `home`.
    pub fn load(home: &Path) -> Result<Self, Error> {
        todo!()
    }
}

/// Signs changes to the catalogue.
#[derive(Clone)]
pub struct AdminKey {}

impl AdminKey {
    /// Reads `admin.key` in `home`.
    pub fn load(home: &Path) -> Result<Self, Error> {
        todo!()
    }
}

/// Writes a new cluster's `join.token` and `admin.key` into `home`. It never overwrites either.
pub fn init(home: &Path) -> Result<(), Error> {
    todo!()
}

pub struct MeshConfig {
    pub name: String,
    pub role: Role,
    /// Port 0 picks a free one.
    pub listen: SocketAddr,
    /// `host:port` of any members.
    pub peers: Vec<String>,
    /// Created if need be, and locked against a second daemon.
    pub data_dir: PathBuf,
    pub token: JoinToken,
}

pub enum Event {
    Roster(Arc<Roster>),
    Catalogue(Arc<Catalogue>),
    Message { from: MemberId, message: Message },
    ReportWanted(oneshot::Sender<Report>),
}

/// A member's handle on the mesh.
#[derive(Clone)]
pub struct Mesh {}

impl Mesh {
    /// Binds and joins. The first two events are the roster and the catalogue.
    pub async fn start(config: MeshConfig) -> Result<(Self, mpsc::Receiver<Event>), Error> {
        todo!()
    }
    /// This member, with the address that peers reach it at.
    pub fn member(&self) -> &Member {
        todo!()
    }
    /// Best effort, and never blocks. A message to this member itself is delivered too.
    pub fn send(&self, to: MemberId, message: Message) {
        todo!()
    }
    /// A client that goes through this member.
    pub fn client(&self) -> Client {
        todo!()
    }
    /// Tells the others that this member is going.
    pub async fn leave(self) {
        todo!()
    }
}

/// The cluster as one member sees it, with what each member that answered in time says of itself.
pub struct Survey {
    pub roster: Arc<Roster>,
    pub catalogue: Arc<Catalogue>,
    pub reports: BTreeMap<MemberId, Report>,
}

/// Reaches the cluster through one member, without joining it.
#[derive(Clone)]
pub struct Client {}

impl Client {
    pub async fn connect(peer: &str, token: &JoinToken) -> Result<Self, Error> {
        todo!()
    }
    pub async fn survey(&self) -> Result<Survey, Error> {
        todo!()
    }
    /// Makes all the changes or none, and returns how many members have stored them durably.
    pub async fn publish(&self, key: &AdminKey, changes: Vec<Change>) -> Result<usize, Error> {
        todo!()
    }
}
