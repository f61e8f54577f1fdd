//! Options that several verbs share.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use bourse_control::Connection;
use bourse_mesh::{AdminKey, Client, JoinToken, MeshConfig};
use bourse_protocol::Role;

const DEFAULT_NODE: &str = "127.0.0.1:7400";

/// The folder of the join token and the admin key.
pub fn home() -> Result<PathBuf> {
    std::env::var_os("BOURSE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(dirs::config_dir()?.join("bourse")))
        .context("this user has no config folder; set BOURSE_HOME")
}

/// How a daemon joins the mesh.
#[derive(clap::Args)]
pub struct Membership {
    /// What `status` calls it [default: the host's name]
    #[arg(long)]
    name: Option<String>,
    /// Its mesh address, which other members must be able to reach [default: loopback, port 7400 for a node]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Any member of the cluster to join; may be repeated
    #[arg(long, value_name = "ADDR")]
    peer: Vec<String>,
    /// Where it keeps its identity and its copy of the catalogue [default: in the user's data folder]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl Membership {
    pub async fn config(self, role: Role) -> Result<MeshConfig> {
        let (folder, default_listen) = match role {
            Role::Node => ("node", DEFAULT_NODE),
            Role::Dispatcher => ("dispatcher", "127.0.0.1:0"),
            Role::Console | Role::Unknown => ("console", "127.0.0.1:0"),
        };
        let name = match self.name {
            Some(name) => name,
            None => nix::unistd::gethostname()?.to_string_lossy().into_owned(),
        };
        let data_dir = self
            .data_dir
            .or_else(|| Some(dirs::data_dir()?.join("bourse").join(folder)))
            .context("this user has no data folder; pass --data-dir")?;
        let mut peers = self.peer;
        if peers.is_empty() && role != Role::Node {
            peers.push(DEFAULT_NODE.to_owned());
        }
        Ok(MeshConfig {
            name,
            role,
            listen: resolve(self.listen.as_deref().unwrap_or(default_listen)).await?,
            peers,
            data_dir: std::path::absolute(data_dir)?,
            token: JoinToken::load(&home()?)?,
        })
    }
}

/// How an administrative verb reaches the cluster.
#[derive(clap::Args)]
pub struct Contact {
    /// Any node of the cluster
    #[arg(long, value_name = "ADDR", env = "BOURSE_PEER", default_value = DEFAULT_NODE)]
    peer: String,
}

impl Contact {
    pub async fn connect(&self) -> Result<Client> {
        Ok(Client::connect(&self.peer, &JoinToken::load(&home()?)?).await.map_err(bourse_control::Error::from)?)
    }

    /// For a verb that changes nothing, and so needs no admin key.
    pub async fn observe(&self) -> Result<Connection> {
        Ok(Connection { client: self.connect().await?, key: None })
    }

    pub async fn administer(&self) -> Result<Connection> {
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
    let duration = text.parse::<jiff::SignedDuration>().ok().and_then(|signed| signed.try_into().ok());
    duration.context("write a duration such as 30s, 10m or 1h30m")
}

pub async fn resolve(address: &str) -> Result<SocketAddr> {
    let hint = || format!("`{address}` is not an address; write it as host:port");
    tokio::net::lookup_host(address).await.with_context(hint)?.next().with_context(hint)
}

pub async fn resolve_if_given(address: Option<String>) -> Result<Option<SocketAddr>> {
    let Some(address) = address else { return Ok(None) };
    resolve(&address).await.map(Some)
}
