//! The daemon that trades for a server and runs its instances.
//!
//! It decides nothing itself: it feeds the [`bourse_market::Trader`] and does what that says.

mod capacity;
mod daemon;
mod deeds;
mod health;
mod host;
mod jobs;
mod keeper;
pub mod launches;
mod logs;
mod machines;
mod mask;
mod measurements;
mod metrics;
mod ports;
mod power;
pub mod runtime;
mod supplies;

pub use daemon::{Node, NodeConfig};
pub use host::HostOptions;
pub use power::PowerOptions;
