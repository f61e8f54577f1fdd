use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bourse_mesh::{AdminKey, Client, Error, Event, JoinToken, Mesh, MeshConfig};
use bourse_protocol::*;
use tempfile::TempDir;
use tokio::sync::{mpsc, watch};

const DEADLINE: Duration = Duration::from_secs(60);

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, future).await.expect("it did not happen in time")
}

/// An address on which nothing listens yet. Its host is its own, so no other test can take the port.
pub fn vacant_address() -> SocketAddr {
    SocketAddr::from(([127, rand::random_range(1..255), rand::random(), rand::random_range(1..255)], 7400))
}

pub fn apply(app: &str, command: &str) -> Change {
    let program = Program::Process(ProcessSpec { command: vec![command.to_owned()], ..ProcessSpec::default() });
    Change::Apply { app: app.parse().unwrap(), spec: Box::new(AppSpec::new(Mib(64), program)) }
}

/// A cluster's credentials, and room for its members' folders.
pub struct Cluster {
    folder: TempDir,
    pub key: AdminKey,
}

impl Cluster {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        bourse_mesh::init(folder.path()).unwrap();
        Self { key: AdminKey::load(folder.path()).unwrap(), folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn token(&self) -> JoinToken {
        JoinToken::load(self.folder.path()).unwrap()
    }

    /// Each member has a home of its own, with the token as it was when the member first started.
    pub fn config(&self, name: &str, peers: &[SocketAddr]) -> MeshConfig {
        let data_dir = self.path(name);
        if std::fs::create_dir(&data_dir).is_ok() {
            std::fs::copy(self.path("join.token"), data_dir.join("join.token")).unwrap();
        }
        MeshConfig {
            name: name.to_owned(),
            role: Role::Node,
            listen: vacant_address(),
            peers: peers.iter().map(ToString::to_string).collect(),
            token: JoinToken::load(&data_dir).unwrap(),
            data_dir,
        }
    }

    pub async fn join(&self, name: &str, peers: &[SocketAddr]) -> Peer {
        Peer::start(self.config(name, peers)).await.unwrap()
    }

    /// Members that all know each other.
    pub async fn members<const N: usize>(&self) -> [Peer; N] {
        let mut members = vec![self.join("n0", &[]).await];
        for number in 1..N {
            members.push(self.join(&format!("n{number}"), &[members[0].address()]).await);
        }
        for member in &members {
            member.sees_up(N).await;
        }
        members.try_into().ok().unwrap()
    }

    pub async fn client(&self, through: &Peer) -> Client {
        Client::connect(&through.address().to_string(), &self.token()).await.unwrap()
    }
}

#[derive(Default)]
pub struct Seen {
    pub roster: Arc<Roster>,
    pub catalogue: Arc<Catalogue>,
    pub messages: Vec<(MemberId, Message)>,
    pub expelled: Option<Error>,
}

/// A member that notes its events, and reports its name as a label.
pub struct Peer {
    pub mesh: Mesh,
    pub seen: watch::Receiver<Seen>,
}

impl Peer {
    pub async fn start(config: MeshConfig) -> Result<Self, Error> {
        let (mesh, events) = Mesh::start(config).await?;
        let (noted, seen) = watch::channel(Seen::default());
        tokio::spawn(note(mesh.member().name.clone(), events, noted));
        Ok(Self { mesh, seen })
    }

    pub fn id(&self) -> MemberId {
        self.mesh.member().id
    }

    pub fn address(&self) -> SocketAddr {
        self.mesh.member().address
    }

    pub async fn sees(&self, condition: impl FnMut(&Seen) -> bool) {
        soon(self.seen.clone().wait_for(condition)).await.unwrap();
    }

    pub async fn sees_up(&self, nodes: usize) {
        self.sees(|seen| seen.roster.nodes().len() == nodes).await;
    }

    pub async fn sees_apps(&self, apps: &[&str]) {
        self.sees(|seen| seen.catalogue.apps.keys().map(AppName::as_str).eq(apps.iter().copied())).await;
    }
}

async fn note(name: String, mut events: mpsc::Receiver<Event>, noted: watch::Sender<Seen>) {
    while let Some(event) = events.recv().await {
        noted.send_modify(|seen| match event {
            Event::Roster(roster) => seen.roster = roster,
            Event::Catalogue(catalogue) => seen.catalogue = catalogue,
            Event::Message { from, message } => seen.messages.push((from, message)),
            Event::Expelled(error) => seen.expelled = Some(error),
            Event::ReportWanted(asker) => {
                let labels = [("name".to_owned(), name.clone())].into();
                _ = asker.send(Report::Node(NodeReport { labels, ..NodeReport::default() }));
            }
        });
    }
}
