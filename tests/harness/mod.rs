//! What the cluster tests share, beyond `bourse_lab`.

pub mod bench;
mod site;

use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::path::Path;

pub use anyhow::{Result, ensure};
pub use bourse_lab::{Browser, Load, Status, engine_socket, wait_for};

pub use self::site::page;

pub const BOURSE: &str = env!("CARGO_BIN_EXE_bourse");

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) -> Result<()> {
    wait_for(what, async || {
        ensure!(holds().await, "it has not happened");
        Ok(())
    })
    .await
}

/// Prints the end of each daemon's log as it goes, which the test runner shows if the test failed.
pub struct Cluster(bourse_lab::Cluster);

impl Cluster {
    pub async fn empty() -> Result<Self> {
        Ok(Self(bourse_lab::Cluster::new(Path::new(BOURSE)).await?))
    }

    pub async fn of(nodes: usize, cpu: f64, memory: &str) -> Result<(Self, SocketAddr)> {
        let (cluster, dispatcher) = bourse_lab::Cluster::of_equals(Path::new(BOURSE), nodes, cpu, memory).await?;
        Ok((Self(cluster), dispatcher))
    }

    /// One node of 1 core and 1 GiB that runs containers, and a dispatcher.
    pub async fn with_engine() -> Result<(Self, SocketAddr)> {
        let mut cluster = Self::empty().await?;
        cluster.use_engine(&engine_socket().await?);
        cluster.node("n1", 1.0, "1GiB").await?;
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
