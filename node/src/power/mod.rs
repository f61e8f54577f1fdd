//! Carrying out a trader's power actions: leaving its data with others, switching the host off, and waking peers.

mod options;
mod shell;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result};
use bourse_market::{PowerAction, PowerEvent};
use bourse_mesh::Mesh;
use bourse_protocol::{Mac, MemberId, Sleeper};
use bourse_store::Depot;
use tokio::net::UdpSocket;
use tokio::task::{AbortHandle, JoinSet};
use tracing::{info, warn};

pub use self::options::PowerOptions;

pub struct Power {
    options: Arc<PowerOptions>,
    mesh: Mesh,
    depot: Arc<Depot>,
    tasks: JoinSet<Option<PowerEvent>>,
    bequest: Option<AbortHandle>,
    wakes: BTreeMap<MemberId, AbortHandle>,
}

impl Power {
    pub fn new(options: PowerOptions, mesh: Mesh, depot: Arc<Depot>) -> Self {
        Self { options: Arc::new(options), mesh, depot, tasks: JoinSet::new(), bequest: None, wakes: BTreeMap::new() }
    }

    /// What came of an action, for the trader. It may be cancelled at any point.
    pub async fn outcome(&mut self) -> PowerEvent {
        loop {
            match self.tasks.join_next().await {
                Some(Ok(Some(event))) => return event,
                Some(_) => {}
                None => std::future::pending().await,
            }
        }
    }

    pub fn act(&mut self, action: PowerAction) {
        let (options, mesh, depot) = (self.options.clone(), self.mesh.clone(), self.depot.clone());
        let failed = |error: anyhow::Error| {
            warn!("cannot switch off: {error:#}");
            PowerEvent::Failed { detail: format!("{error:#}") }
        };
        match action {
            PowerAction::Bequeath { sleeper, heirs } => {
                let bequest = async move {
                    mesh.list_as(Some(*sleeper)).await?;
                    depot.bequeath(&heirs).await?;
                    // Last, so that it takes in whatever was published during a long copy.
                    mesh.bequeath(&heirs).await?;
                    Ok(PowerEvent::Bequeathed)
                };
                self.bequest = Some(self.tasks.spawn(async move { Some(bequest.await.unwrap_or_else(failed)) }));
            }
            PowerAction::SwitchOff => drop(self.tasks.spawn(async move {
                let command = options.power_off.as_ref()?;
                info!("switching off, as the cluster has no need of this node");
                shell::run("power-off", command, &[]).await.err().map(failed)
            })),
            PowerAction::Withdraw => {
                self.bequest.take().inspect(AbortHandle::abort);
                self.tasks.spawn(async move {
                    mesh.list_as(None).await.unwrap_or_else(|error| warn!("cannot leave the sleepers: {error}"));
                    None
                });
            }
            PowerAction::Wake { node, sleeper } => {
                self.wakes.retain(|_, wake| !wake.is_finished());
                self.wakes.entry(node).or_insert_with(|| {
                    self.tasks.spawn(async move {
                        let Err(error) = wake(&options, &sleeper).await else {
                            return Some(PowerEvent::WakeSent { node });
                        };
                        warn!("cannot wake {}: {error:#}", sleeper.name);
                        Some(PowerEvent::WakeFailed { node, detail: format!("{error:#}") })
                    })
                });
            }
        }
    }
}

/// By every means that this node has. One that works is enough.
async fn wake(options: &PowerOptions, sleeper: &Sleeper) -> Result<()> {
    info!("waking {}", sleeper.name);
    let mut outcomes = Vec::new();
    if let Some((broadcast, mac)) = options.wake_on_lan.zip(sleeper.mac) {
        let sent = send_magic_packet(broadcast, mac).await;
        outcomes.push(sent.with_context(|| format!("cannot send Wake-on-LAN to {broadcast}")));
    }
    if let Some(command) = &options.wake_command {
        let variables = [
            ("BOURSE_NODE", sleeper.name.to_string()),
            ("BOURSE_NODE_HOST", sleeper.address.ip().to_string()),
            ("BOURSE_NODE_MAC", sleeper.mac.map(|mac| mac.to_string()).unwrap_or_default()),
        ];
        outcomes.push(shell::run("wake", command, &variables).await);
    }
    outcomes.into_iter().reduce(Result::or).context("this node has no means to wake it")?
}

async fn send_magic_packet(broadcast: SocketAddr, Mac(mac): Mac) -> std::io::Result<()> {
    let any = if broadcast.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind(SocketAddr::new(any, 0)).await?;
    socket.set_broadcast(true)?;
    socket.send_to(&[vec![0xff; 6], mac.repeat(16)].concat(), broadcast).await.map(drop)
}
