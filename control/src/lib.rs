//! The view of the cluster and the administrator's operations, for both the console and the CLI.
//!
//! A [`View`] is built from one survey. Operations read a view and return changes, so all but the waits are pure.

mod apply;
mod cluster;
mod error;
mod event;
mod exclusion;
mod explain;
mod priority;
mod rollout;
mod status;
pub mod words;

pub use apply::*;
pub use cluster::*;
pub use error::*;
pub use event::*;
pub use explain::*;
pub use priority::*;
pub use rollout::*;
pub use status::*;
