//! Carrying out a trader's power actions: leaving its data with others, switching the host off, and waking peers.

mod interfaces;
mod options;
mod shell;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bourse_market::{PowerAction, PowerEvent};
use bourse_mesh::Mesh;
use bourse_protocol::{Mac, MemberId, Sleeper, WakeMeans};
use bourse_store::Depot;
use tokio::net::UdpSocket;
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinSet};
use tracing::{info, warn};

pub use self::options::PowerOptions;

/// Further wakes wait their turn.
const WAKES_AT_ONCE: usize = 8;

pub struct Power {
    options: Arc<PowerOptions>,
    mesh: Mesh,
    depot: Arc<Depot>,
    tasks: JoinSet<Option<PowerEvent>>,
    bequest: Option<AbortHandle>,
    wakes: BTreeMap<MemberId, AbortHandle>,
    turns: Arc<Semaphore>,
}

impl Power {
    pub fn new(options: PowerOptions, mesh: Mesh, depot: Arc<Depot>) -> Self {
        Self {
            options: Arc::new(options),
            mesh,
            depot,
            tasks: JoinSet::new(),
            bequest: None,
            wakes: BTreeMap::new(),
            turns: Arc::new(Semaphore::new(WAKES_AT_ONCE)),
        }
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
                    let turns = self.turns.clone();
                    self.tasks.spawn(async move {
                        let _turn = turns.acquire().await;
                        let Err(error) = wake(&options, mesh.member().address.ip(), &sleeper).await else {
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
async fn wake(options: &PowerOptions, own: IpAddr, sleeper: &Sleeper) -> Result<()> {
    let host = sleeper.address.ip();
    ensure!(could_be_a_peer(host, own), "{host} cannot be the address of another node");
    info!("waking {}", sleeper.name);
    let mut outcomes = Vec::new();
    let by_lan = WakeMeans { command: false, ..options.means() }.reach(sleeper.card);
    if let Some((broadcast, card)) = options.wake_on_lan.zip(sleeper.card).filter(|_| by_lan) {
        let sent = send_magic_packet(broadcast, card.mac).await;
        outcomes.push(sent.with_context(|| format!("cannot send Wake-on-LAN to {broadcast}")));
    }
    if let Some(command) = &options.wake_command {
        let variables = [
            ("BOURSE_NODE", sleeper.name.to_string()),
            ("BOURSE_NODE_HOST", host.to_string()),
            ("BOURSE_NODE_MAC", sleeper.card.map(|card| card.mac.to_string()).unwrap_or_default()),
        ];
        outcomes.push(shell::run("wake", command, &variables).await);
    }
    outcomes.into_iter().reduce(Result::or).context("this node has no means to wake it")?
}

/// A sleeper gives its own address, which must not turn a command on this host, a group, or a cloud's link-local services.
fn could_be_a_peer(host: IpAddr, own: IpAddr) -> bool {
    let scope = |address: IpAddr| match address.to_canonical() {
        address if address.is_unspecified() || address.is_multicast() || address == Ipv4Addr::BROADCAST => None,
        IpAddr::V4(address) => Some((address.is_loopback(), address.is_link_local())),
        IpAddr::V6(address) => Some((address.is_loopback(), address.is_unicast_link_local())),
    };
    scope(host).is_some_and(|scope_of_host| scope_of_host == (false, false) || Some(scope_of_host) == scope(own))
}

async fn send_magic_packet(broadcast: SocketAddrV4, Mac(mac): Mac) -> std::io::Result<()> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?;
    socket.set_broadcast(true)?;
    socket.send_to(&[vec![0xff; 6], mac.repeat(16)].concat(), broadcast).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sleeper_may_have_a_local_address_only_if_its_waker_has() {
        let allows = |host: &str, own: &str| could_be_a_peer(host.parse().unwrap(), own.parse().unwrap());
        assert!(allows("10.2.0.7", "10.1.0.1") && allows("fd00::7", "10.1.0.1") && allows("127.0.8.3", "127.0.8.1"));
        for host in ["127.0.0.1", "::ffff:127.0.0.1", "169.254.3.4", "fe80::1", "0.0.0.0", "224.0.0.1"] {
            assert!(!allows(host, "10.1.0.1"), "{host}");
        }
    }
}
