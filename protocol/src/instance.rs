//! What a trader asks of an instance, and what the runtime sees of it.

use std::time::Duration;

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Cores, Mib, RuntimeKind};

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum InstanceState {
    #[display("starting")]
    Starting,
    /// Healthy, and holding a share.
    #[display("ready")]
    Ready,
    /// Healthy and warm, with no share.
    #[display("spare")]
    Spare,
    /// Finishing its requests before it stops.
    #[display("draining")]
    Draining,
    #[display("stopping")]
    Stopping,
    #[serde(other)]
    #[display("unknown")]
    Unknown,
}

/// The size of an instance.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    /// What the trader has set aside. The instance may use more while the node has idle cycles.
    pub cpu: Cores,
    /// Its claim on contended CPU beside the node's other instances, from 1 to 10,000.
    pub cpu_weight: u32,
    /// What the application may use, without the runtime's overhead.
    pub memory: Mib,
}

/// One reading of a running instance.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// CPU time since it started.
    pub cpu_time: Duration,
    /// The time since the reading before, if they may be delivered later than they were taken.
    pub span: Option<Duration>,
    /// Memory that the application needs, leaving out caches that it can drop.
    pub working_set: Mib,
    /// The size that it really has, which lags the grant while a guest gives memory back.
    pub memory_held: Mib,
    /// Whether it uses all the CPU that the node's other instances leave it, which may be less than its weight suggests.
    pub throttled: bool,
}

/// What one of a node's runtimes can do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuntimeTerms {
    pub kind: RuntimeKind,
    /// Memory that each instance takes on the host beyond its grant.
    pub overhead: Mib,
    /// Why grants are not enforced, if they are not.
    pub unenforced: Option<String>,
    /// How instances are less well kept from the node and one another than they could be.
    pub weak_isolation: Option<String>,
}
