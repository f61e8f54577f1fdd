//! A daemon's handle on the mesh.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use bourse_market::ledger::Ledger;
use bourse_protocol::{Catalogue, Member, MemberId, Message, Report, Role, Roster, SecretKey, Sleeper, Verdict};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::DropGuard;

use crate::call::Dialled;
use crate::daemon::Daemon;
use crate::{Call, Channel, Client, Error, JoinToken};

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
    Message {
        from: MemberId,
        message: Message,
    },
    ReportWanted(oneshot::Sender<Report>),
    /// The cluster will not have this member: a peer that came up late refused its token, or it has been evicted. The
    /// daemon should end with this error.
    Expelled(Error),
}

/// A member's handle on the mesh. Dropping the last one, and its clients, ends the member as a crash would.
#[derive(Clone)]
pub struct Mesh {
    daemon: Arc<Daemon>,
    _stops: Arc<DropGuard>,
}

impl Mesh {
    /// Binds and joins. The first two events are the roster and the catalogue.
    ///
    /// If no peer answers at once, it starts as a cluster of one and keeps trying.
    pub async fn start(config: MeshConfig) -> Result<(Self, mpsc::Receiver<Event>), Error> {
        let (daemon, stops, events) = Daemon::start(config).await?;
        Ok((Self { daemon, _stops: Arc::new(stops) }, events))
    }

    /// This member, with the address that peers reach it at.
    pub fn member(&self) -> &Member {
        &self.daemon.member
    }

    /// With which this member signs.
    pub fn key(&self) -> &SecretKey {
        &self.daemon.key
    }

    /// Best effort, and never blocks. A message to this member itself is delivered too.
    pub fn send(&self, to: MemberId, message: Message) {
        self.daemon.send(to, message);
    }

    /// The calls that arrive for `service`, from now on.
    pub fn serve(&self, service: &'static str) -> mpsc::Receiver<Call> {
        self.daemon.calls.serve(service)
    }

    /// Opens a channel to a member's service, on a connection of its own.
    pub async fn call(&self, to: MemberId, service: &str) -> Result<Channel, Error> {
        self.daemon.call(&Dialled { to, service: service.to_owned(), for_client: false }).await
    }

    pub fn roster(&self) -> Arc<Roster> {
        self.daemon.roster()
    }

    /// Reads this member's copy of the ledger, which is locked meanwhile.
    pub fn consult<T>(&self, read: impl FnOnce(&Ledger) -> T) -> T {
        self.daemon.consult(read)
    }

    /// Signs a verdict and adds it to the catalogue, in the background. It does nothing once the trial is over.
    pub fn pronounce(&self, verdict: Verdict) {
        self.daemon.pronounce(verdict);
    }

    /// Lists this node in the catalogue as a sleeper, or with `None` as awake.
    pub async fn list_as(&self, sleeper: Option<Sleeper>) -> Result<(), Error> {
        self.daemon.list_as(sleeper).await
    }

    /// Returns once two of `heirs` have all of this member's ledger on disk.
    pub async fn bequeath(&self, heirs: &[MemberId]) -> Result<(), Error> {
        self.daemon.bequeath(heirs).await
    }

    /// A client that goes through this member.
    pub fn client(&self) -> Client {
        Client::local(self.clone())
    }

    /// Tells the others that this member is going, and gives up its port and its data folder.
    pub async fn leave(self) {
        self.daemon.leave().await;
    }

    pub(crate) fn daemon(&self) -> &Arc<Daemon> {
        &self.daemon
    }
}
