//! What a runtime must do, beyond starting and stopping guests, to run machines.

use std::path::{Path, PathBuf};

use anyhow::Result;
use async_trait::async_trait;
use bourse_mesh::Channel;
use bourse_protocol::{InstanceId, Lane};
use futures::future::BoxFuture;
use tokio::sync::mpsc;

use super::Launch;

/// The leaving end of a live move.
pub struct Outbound {
    pub control: Channel,
    /// Opens one more connection to the other end.
    pub dial: Box<dyn Fn(Lane) -> BoxFuture<'static, Result<Channel>> + Send + Sync>,
}

/// The arriving end.
pub struct Inbound {
    pub control: Channel,
    pub lanes: mpsc::Receiver<(Lane, Channel)>,
}

#[async_trait]
pub trait Hypervisor: Send + Sync {
    /// A folder on the file system that disks must be kept on.
    fn folder(&self) -> &Path;

    /// Whether anything of `guest` is within this node's reach, as it is when two nodes share a hypervisor.
    async fn has(&self, guest: InstanceId) -> Result<bool>;

    /// Copies a running guest and its disk. If that succeeds it has ended here; if not, it may be paused or gone.
    async fn send(&self, launch: &Launch, wire: &mut Outbound) -> Result<()>;

    /// Takes in a guest, which is left paused, and returns its disk. `Runtime::adopt` finds what is left of a failure.
    async fn receive(&self, launch: &Launch, wire: &mut Inbound) -> Result<PathBuf>;

    /// Ends any move or snapshot of `guest`, if that can be done safely.
    async fn abort(&self, guest: InstanceId) -> Result<()>;

    /// Ends any move or snapshot of `guest`, and lets it run, if it is there.
    async fn wake(&self, guest: InstanceId) -> Result<()>;

    /// Writes `disk` as it is at one instant to `copy`. If `guest` is using it, it goes on meanwhile.
    async fn snapshot(&self, disk: &Path, guest: Option<InstanceId>, copy: &Path) -> Result<()>;

    /// The bytes that `guest` has read and written.
    async fn disk_traffic(&self, guest: InstanceId) -> Result<u64>;
}
