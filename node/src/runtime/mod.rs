//! The ways to run an instance, behind one trait.

mod launch;
pub mod process;

use std::fmt;

use anyhow::Result;
use async_trait::async_trait;
use bourse_protocol::{Grant, Mib, RuntimeTerms, Usage};
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

pub use self::launch::{Launch, SecretEnv};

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
