//! The ways to run an instance, behind one trait.

pub mod process;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use bourse_protocol::{App, Grant, InstanceId, RuntimeTerms, Usage};
use serde::{Deserialize, Serialize};

/// All that a runtime needs to start an instance, or to find it again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub id: InstanceId,
    pub app: Arc<App>,
    pub grant: Grant,
    /// Where dispatchers must be able to reach it.
    pub address: SocketAddr,
    /// Its own folder, which the node makes before the start and removes after the stop.
    pub dir: PathBuf,
}

impl Launch {
    /// Where its output goes.
    pub fn log(&self) -> PathBuf {
        self.dir.join("output.log")
    }
}

#[async_trait]
pub trait Runtime: Send + Sync {
    fn terms(&self) -> RuntimeTerms;

    /// Returns once the instance is running, healthy or not. It outlives the daemon. A failure leaves nothing behind.
    async fn start(&self, launch: &Launch) -> Result<Box<dyn Instance>>;

    /// Finds what an earlier daemon started for `launch`, if any of it is left.
    async fn adopt(&self, launch: &Launch) -> Result<Option<Box<dyn Instance>>>;
}

#[async_trait]
pub trait Instance: Send {
    /// Moves towards `grant` without harming the application; `observe` tells how far it has got.
    async fn resize(&mut self, grant: Grant) -> Result<()>;

    async fn observe(&mut self) -> Result<Observation>;

    /// Ends it, politely at first, and releases what it held. Also called after it ended by itself.
    async fn stop(self: Box<Self>) -> Result<()>;
}

#[derive(Debug)]
pub enum Observation {
    Running(Usage),
    /// How it ended, in words for an administrator.
    Ended(String),
}
