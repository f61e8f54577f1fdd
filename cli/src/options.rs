//! Options that several verbs share.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bourse_control::Connection;
use bourse_mesh::{AdminKey, Client, MeshConfig};
use bourse_protocol::Role;
use jiff::{Span, SpanRelativeTo};
use nix::ifaddrs::getifaddrs;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::host::{Host, NODE_PORT, home, mesh_address, token};

const PEER_VARIABLE: &str = "BOURSE_PEER";
/// Only a firewall keeps one of this machine's own addresses from answering at once.
const LOCAL_PATIENCE: Duration = Duration::from_secs(1);
const MAX_HOURS: i64 = 24 * 365;

/// The node on this machine, which listens on just one of its addresses. With none, it is the one that the machine joined
/// through, or where a node here would be by default.
async fn nearest_node() -> Result<String> {
    let loopback = SocketAddr::from((Ipv4Addr::LOCALHOST, NODE_PORT));
    let interfaces = getifaddrs().into_iter().flatten().filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|it| SocketAddr::from((it.ip(), NODE_PORT)));
        v4.or_else(|| address.as_sockaddr_in6().map(|it| SocketAddr::from((it.ip(), NODE_PORT))))
    });
    for address in Vec::from_iter([loopback].into_iter().chain(interfaces)) {
        if let Ok(Ok(_)) = timeout(LOCAL_PATIENCE, TcpStream::connect(address)).await {
            return Ok(address.to_string());
        }
    }
    Ok(match Host::load(&home()?)? {
        Some(Host { peer: Some(peer), .. }) => peer,
        host => mesh_address(host.as_ref(), Role::Node).to_string(),
    })
}

/// How a daemon joins the mesh.
#[derive(clap::Args)]
pub struct Membership {
    /// What `status` calls it [default: the host's name]
    #[arg(long)]
    name: Option<String>,
    /// Its mesh address, which other members must be able to reach [default: as `init` or `join` set, or loopback]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Any member of the cluster to join; may be repeated [default: as `join` set; but for a node, $BOURSE_PEER or this machine]
    #[arg(long, value_name = "ADDR", value_parser = peer)]
    peer: Vec<String>,
    /// Where it keeps its identity and its copy of the catalogue [default: in the user's data folder]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl Membership {
    pub async fn config(self, role: Role) -> Result<MeshConfig> {
        let folder = match role {
            Role::Node => "node",
            Role::Dispatcher => "dispatcher",
            Role::Console | Role::Unknown => "console",
        };
        let name = match self.name {
            Some(name) => name,
            None => nix::unistd::gethostname()?.to_string_lossy().into_owned(),
        };
        let data_dir = self
            .data_dir
            .or_else(|| Some(dirs::data_dir()?.join("bourse").join(folder)))
            .context("this user has no data folder; pass --data-dir")?;
        let host = Host::load(&home()?)?;
        let listen = mesh_address(host.as_ref(), role);
        let mut peers = self.peer;
        if peers.is_empty() && role == Role::Node {
            peers.extend(host.and_then(|host| host.peer));
        }
        if peers.is_empty() && role != Role::Node {
            peers.push(match std::env::var(PEER_VARIABLE) {
                Ok(text) => peer(&text).context(PEER_VARIABLE)?,
                Err(_) => nearest_node().await?,
            });
        }
        Ok(MeshConfig {
            name,
            role,
            listen: resolve_if_given(self.listen).await?.unwrap_or(listen),
            peers,
            data_dir: std::path::absolute(data_dir)?,
            token: token()?,
        })
    }
}

/// How an administrative verb reaches the cluster.
#[derive(clap::Args)]
pub struct Contact {
    /// Any node of the cluster [default: port 7400 of this machine]
    #[arg(long, value_name = "ADDR", env = PEER_VARIABLE, global = true, value_parser = peer)]
    peer: Option<String>,
}

impl Contact {
    pub async fn connect(&self) -> Result<Client> {
        let token = token()?;
        let peer = match &self.peer {
            Some(peer) => peer.clone(),
            None => nearest_node().await?,
        };
        Ok(Client::connect(&peer, &token).await.map_err(bourse_control::Error::from)?)
    }

    /// For a verb that changes nothing, and so needs no admin key.
    pub async fn observe(&self) -> Result<Connection> {
        Ok(Connection { client: self.connect().await?, key: None })
    }

    pub async fn administer(&self) -> Result<Connection> {
        // Without either, it is the token's message that tells a newcomer what to do.
        token()?;
        Ok(Connection { key: Some(AdminKey::load(&home()?)?), client: self.connect().await? })
    }
}

#[derive(clap::Args)]
pub struct Deadline {
    /// Give up waiting after this long
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = duration)]
    pub deadline: Duration,
}

pub fn duration(text: &str) -> Result<Duration> {
    let span = text.trim().to_lowercase().parse::<Span>().ok();
    let time = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    let time = time.context("write a duration such as 30s, 10m, 1h30m or 2d")?;
    ensure!(!time.is_negative() && time.as_hours() <= MAX_HOURS, "it must be from zero to a year");
    Ok(time.unsigned_abs())
}

/// `host:port`, where a host alone has a node's usual port.
pub fn peer(text: &str) -> Result<String> {
    let text = text.trim();
    ensure!(!text.is_empty() && !text.contains('/'), "write a host, or host:port, such as 10.0.0.1:{NODE_PORT}");
    ensure!(text.parse::<u16>().is_err(), "that is only a port; write host:port, such as 127.0.0.1:{text}");
    Ok(match text.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(ip) => SocketAddr::new(ip, NODE_PORT).to_string(),
        Err(_) if text.contains(':') => text.to_owned(),
        Err(_) => format!("{text}:{NODE_PORT}"),
    })
}

pub async fn resolve(address: &str) -> Result<SocketAddr> {
    let found = tokio::net::lookup_host(address.trim()).await.ok().and_then(|mut found| found.next());
    Ok(found.ok_or_else(|| bourse_mesh::Error::BadAddress(address.to_owned()))?)
}

pub async fn resolve_if_given(address: Option<String>) -> Result<Option<SocketAddr>> {
    let Some(address) = address else { return Ok(None) };
    resolve(&address).await.map(Some)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_may_leave_out_its_port() {
        let read = ["10.0.0.1", " web ", "::1", "[::1]", "[::1]:9", "web:9"].map(|text| peer(text).unwrap());
        assert_eq!(read, ["10.0.0.1:7400", "web:7400", "[::1]:7400", "[::1]:7400", "[::1]:9", "web:9"]);
        assert!(["", "7400", "http://web:7400"].iter().all(|text| peer(text).is_err()));
    }

    #[test]
    fn a_duration_has_a_unit_from_seconds_to_weeks() {
        let read = ["90s", "1.5m", "1H30M", "2d", "1 week"].map(|text| duration(text).unwrap().as_secs());
        assert_eq!(read, [90, 90, 5400, 172_800, 604_800]);
        assert!(["5", "-1s", "1 month", "400d"].iter().all(|text| duration(text).is_err()));
    }
}
