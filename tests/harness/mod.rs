//! What the cluster tests share, beyond `bourse_lab`.

pub mod bench;

use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::path::Path;

pub use anyhow::{Result, ensure};
pub use bourse_lab::{Browser, Load, Status, wait_for};

pub const BOURSE: &str = env!("CARGO_BIN_EXE_bourse");

/// Prints the end of each daemon's log as it goes, which the test runner shows if the test failed.
pub struct Cluster(bourse_lab::Cluster);

impl Cluster {
    pub async fn empty() -> Result<Self> {
        Ok(Self(bourse_lab::Cluster::new(Path::new(BOURSE)).await?))
    }

    /// Equal nodes `n1`, `n2`... and a dispatcher `d1`, whose address for clients is returned too.
    pub async fn of(nodes: usize, cpu: f64, memory: &str) -> Result<(Self, SocketAddr)> {
        let mut cluster = Self::empty().await?;
        for number in 1..=nodes {
            cluster.node(&format!("n{number}"), cpu, memory).await?;
        }
        let dispatcher = cluster.dispatcher("d1", "127.0.0.1:0").await?;
        Ok((cluster, dispatcher))
    }
}

impl Deref for Cluster {
    type Target = bourse_lab::Cluster;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for (name, daemon) in self.daemons() {
            let log = daemon.log();
            let lines: Vec<&str> = log.lines().collect();
            println!("--- {name}\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
        }
    }
}
