//! Clusters on one machine, with load and a sample application, for the demo, tests and benchmarks.

mod cluster;
mod daemon;
mod http;
mod image;
mod load;
pub mod sample;
mod status;
mod wait;

pub use cluster::Cluster;
pub use daemon::Daemon;
pub use http::{Browser, Reply};
pub use image::{Image, docker};
pub use load::{Load, Tally};
pub use status::{AppStatus, InstanceStatus, NodeStatus, Status};
pub use wait::wait_for;
