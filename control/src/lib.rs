//! The view of the cluster and the administrator's operations, for both the console and the CLI.
//!
//! A [`View`] is built from one survey. Operations read a view and return changes, so all but the waits are pure.

mod apply;
mod backup;
mod certificates;
mod cluster;
mod drain;
mod error;
mod event;
mod exclusion;
mod explain;
mod homes;
mod jobs;
mod logs;
mod machines;
mod power;
mod preview;
mod priority;
mod reserve;
mod rollout;
mod secrets;
mod services;
mod shipping;
mod singletons;
mod status;
mod versions;
pub mod words;

pub use apply::*;
pub use backup::*;
pub use cluster::*;
pub use drain::*;
pub use error::*;
pub use event::*;
pub use explain::*;
pub use jobs::*;
pub use logs::*;
pub use machines::*;
pub use power::PowerState;
pub use preview::Shift;
pub use priority::*;
pub use reserve::*;
pub use rollout::*;
pub use secrets::*;
pub use services::*;
pub use shipping::*;
pub use singletons::*;
pub use status::*;
pub use versions::*;
