//! The real daemon, in a cluster whose nodes are played here, so that its instances are the shared backends.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use bourse_lab::{Browser, Cluster, wait_for};
use bourse_mesh::{AdminKey, Event, JoinToken, Mesh, MeshConfig};
use bourse_protocol::{
    AppName, AppSpec, Change, Endpoint, Holding, Holdings, InstanceId, InstanceState, Message, Mib, ProcessSpec,
    Program, Role, Rps, Sequence,
};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use crate::peers::{Site, WEIGHTS};
use crate::server::{PINNED, Server};

/// High enough to refuse nothing, while every request still pays for the check.
const RATE: Rps = Rps(1e6);

pub struct Dispatcher {
    pub server: Server,
    /// While it is true, every share changes every second.
    pub trading: watch::Sender<bool>,
    _nodes: JoinSet<()>,
    _cluster: Cluster,
}

pub fn host(app: usize) -> String {
    format!("app{app:05}.test")
}

fn name(app: usize) -> AppName {
    format!("app{app:05}").parse().expect("a plain name")
}

impl Dispatcher {
    /// Each of the `apps` applications has an instance on `holders` of the three backends.
    pub async fn start(build: &Path, site: &Site, apps: usize, holders: usize) -> Result<Self> {
        let mut cluster = Cluster::new(build).await?;
        let trading = watch::Sender::new(false);
        let mut nodes = JoinSet::new();
        for (node, backend) in site.backends.into_iter().enumerate() {
            let config = MeshConfig {
                name: format!("n{node}"),
                role: Role::Node,
                listen: ([127, 0, 0, 1], 0).into(),
                peers: cluster.entry().iter().map(SocketAddr::to_string).collect(),
                data_dir: cluster.dir().join(format!("n{node}")),
                token: JoinToken::load(&cluster.home())?,
            };
            let (mesh, events) = Mesh::start(config).await?;
            if node == 0 {
                cluster.enter_by(mesh.member().address);
                mesh.client().publish(&AdminKey::load(&cluster.home())?, (0..apps).map(manifest).collect()).await?;
            }
            let held = (0..apps).filter(|app| (app + node) % WEIGHTS.len() < holders).map(|app| Holding {
                app: name(app),
                weight: WEIGHTS[node].into(),
                rate: Some(RATE),
                cpu: Default::default(),
                expecting: false,
                endpoints: vec![Endpoint {
                    instance: InstanceId((app * WEIGHTS.len() + node) as u64),
                    address: backend,
                    state: InstanceState::Ready,
                    interface: None,
                }],
            });
            nodes.spawn(play_node(mesh, events, held.collect(), trading.subscribe()));
        }

        let certificates = site.folder.path().to_string_lossy();
        let args =
            ["--threads", "1", "--http", "127.0.0.1:0", "--https", "127.0.0.1:0", "--certificates", &certificates];
        let daemon = cluster.start(&PINNED, "dispatcher", "d1", &args).await?;
        let server = Server {
            name: build.display().to_string(),
            pid: daemon.pid(),
            http: daemon.address_after("serving HTTP on ").await?,
            https: daemon.address_after("serving HTTPS on ").await?,
        };
        wait_for("the last application to be served", async || {
            ensure!(Browser::new(server.http).get(&host(apps - 1), "/100").await?.status.is_success());
            Ok(())
        })
        .await?;
        Ok(Self { server, trading, _nodes: nodes, _cluster: cluster })
    }
}

fn manifest(app: usize) -> Change {
    let program = Program::Process(ProcessSpec { command: vec!["true".into()], ..ProcessSpec::default() });
    let spec = AppSpec { hosts: vec![host(app)], ..AppSpec::new(Mib(64), program) };
    Change::Apply { app: name(app), spec: Box::new(spec) }
}

async fn play_node(mesh: Mesh, mut events: mpsc::Receiver<Event>, held: Vec<Holding>, trading: watch::Receiver<bool>) {
    let mut sequence = Sequence { boot: mesh.member().boot, count: 0 };
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    let (mut dispatchers, mut heard) = (Vec::new(), false);
    loop {
        tokio::select! {
            Some(event) = events.recv() => match event {
                Event::Roster(roster) => dispatchers = roster.dispatchers().to_vec(),
                Event::Message { message: Message::Demand(demand), .. } => heard |= demand.heard.count > 0,
                _ => {}
            },
            _ = seconds.tick() => {
                let trading = *trading.borrow();
                for &dispatcher in dispatchers.iter().filter(|_| trading || !heard) {
                    sequence.count += 1;
                    let mut holdings = held.clone();
                    for holding in holdings.iter_mut().filter(|_| trading) {
                        holding.weight *= rand::random_range(0.5..1.5);
                    }
                    mesh.send(dispatcher, Message::Holdings(Holdings { sequence, holdings }));
                }
            }
        }
    }
}
