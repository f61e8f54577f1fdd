//! What this server knows of its place in a cluster: the folder of its keys, and the addresses that its daemons default to.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bourse_mesh::{Error, JoinToken};
use bourse_protocol::Role;
use serde::{Deserialize, Serialize};

use crate::input::parse_file;
use crate::service;

pub const NODE_PORT: u16 = 7400;
const FILE: &str = "host.toml";
const FORMAT: u32 = 1;
const MAX_BYTES: usize = 1 << 20;

/// The folder of the join token and the admin key. Root shares the package's, unless it has keys of its own.
pub fn home() -> Result<PathBuf> {
    if let Some(home) = std::env::var_os("BOURSE_HOME") {
        return Ok(home.into());
    }
    let own = dirs::config_dir().map(|config| config.join("bourse"));
    match service::home() {
        Some(shared) if !own.as_ref().is_some_and(|own| own.exists()) => Ok(shared.to_owned()),
        _ => own.context("this user has no config folder; set BOURSE_HOME"),
    }
}

pub fn token() -> Result<JoinToken> {
    let token = JoinToken::load(&home()?);
    match (token, service::hint()) {
        (Err(error @ Error::NoCredential { .. }), Some(hint)) => Err(error).context(hint),
        (token, _) => Ok(token?),
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Host {
    format: u32,
    /// Where the other members reach it.
    pub address: IpAddr,
    /// The member that it joined through.
    pub peer: Option<String>,
}

impl Host {
    pub fn new(address: IpAddr, peer: Option<String>) -> Self {
        Self { format: FORMAT, address, peer }
    }

    pub fn load(home: &Path) -> Result<Option<Self>> {
        let parse = |text: &str| {
            let host: Self = toml::from_str(text)?;
            ensure!(host.format == FORMAT, "it has format {}, and this version reads {FORMAT}", host.format);
            Ok(host)
        };
        let path = home.join(FILE);
        path.exists().then(|| parse_file(&path, MAX_BYTES, parse)).transpose()
    }

    pub fn save(&self, home: &Path) -> Result<()> {
        Ok(bourse_mesh::disk::replace(&home.join(FILE), toml::to_string(self)?.as_bytes())?)
    }
}

/// Where a daemon listens by default. On a known host each role has a fixed port, so that a firewall can name it.
pub fn mesh_address(host: Option<&Host>, role: Role) -> SocketAddr {
    let port = match (role, host) {
        (Role::Node, _) => NODE_PORT,
        (_, None) => 0,
        (Role::Dispatcher, _) => NODE_PORT + 1,
        (Role::Console | Role::Unknown, _) => NODE_PORT + 2,
    };
    SocketAddr::new(host.map_or(Ipv4Addr::LOCALHOST.into(), |host| host.address), port)
}
