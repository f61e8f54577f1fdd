//! The ways to run an instance, behind one trait.

pub mod budget;
mod cgroup;
pub mod container;
mod environment;
mod hypervisor;
mod launch;
pub(crate) mod listeners;
pub(crate) mod log;
mod orphans;
mod passwd;
pub mod process;
mod tree;
#[cfg(feature = "vm")]
pub mod vm;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use bourse_protocol::{AppSpec, Grant, Mib, Resources, RuntimeTerms, Usage};
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

pub(crate) use self::environment::quote;
pub use self::hypervisor::{Hypervisor, Inbound, Outbound};
pub use self::launch::{Launch, SecretEnv};

/// From asking an instance's first process to stop, to giving up on it. Those that it leaves get as long again.
const GRACE: Duration = Duration::from_secs(10);
/// Processes and threads, so that one application cannot take all that the kernel has.
const MOST_TASKS: u32 = 16_384;

#[async_trait]
pub trait Runtime: Send + Sync {
    fn terms(&self) -> RuntimeTerms;

    /// False while the engine behind it is stuck or gone. The node then bids for none of its applications.
    fn is_answering(&self) -> bool {
        true
    }

    /// Itself, if it can run machines.
    fn hypervisor(self: Arc<Self>) -> Option<Arc<dyn Hypervisor>> {
        None
    }

    /// Returns once the instance is running, healthy or not. It outlives the daemon. A failure leaves nothing behind.
    async fn start(&self, launch: &Launch) -> Result<Box<dyn Instance>>;

    /// Finds what an earlier daemon started for `launch`, if any of it is left.
    async fn adopt(&self, launch: &Launch) -> Result<Option<Box<dyn Instance>>>;
}

#[async_trait]
pub trait Instance: Send {
    /// Moves towards `grant` without harming the application; `observe` tells how far it has got.
    async fn resize(&mut self, grant: Grant) -> Result<()>;

    /// Keeps it within `ceiling`, which is at least its grant. An instance that cannot outgrow its grant need do nothing.
    async fn cap(&mut self, _ceiling: Resources) -> Result<()> {
        Ok(())
    }

    async fn observe(&mut self) -> Result<Observation>;

    /// Its processes on this node, as far as they are known.
    fn processes(&self) -> Vec<Pid> {
        Vec::new()
    }

    /// Ends it, politely at first, and releases what it held. Also called after it ended by itself.
    async fn stop(self: Box<Self>) -> Result<()>;
}

/// The tighter of a node's ceiling and the manifest's.
fn within(spec: &AppSpec, ceiling: Resources) -> Resources {
    let cpu = spec.max_cpu.filter(|&cap| cap < ceiling.cpu).unwrap_or(ceiling.cpu);
    Resources { cpu, memory: spec.max_memory.min(ceiling.memory) }
}

#[derive(Debug)]
pub enum Observation {
    Running(Usage),
    Ended(Ending),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Exited(i32),
    /// By the signal of this number.
    Killed(i32),
    OutOfMemory {
        limit: Mib,
    },
    /// In words for an administrator.
    Other(String),
}

impl Ending {
    /// A shell, like a container engine, reports a signal as 128 more.
    pub(crate) fn of_shell_code(code: i32) -> Self {
        if (129..=192).contains(&code) { Self::Killed(code - 128) } else { Self::Exited(code) }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "it exited with status {code}"),
            Self::Killed(number) => match Signal::try_from(*number) {
                Ok(signal) => write!(f, "it was killed by {signal}"),
                Err(_) => write!(f, "it was killed by signal {number}"),
            },
            Self::OutOfMemory { limit } => write!(f, "it ran out of memory (its limit is {limit})"),
            Self::Other(how) => f.write_str(how),
        }
    }
}
