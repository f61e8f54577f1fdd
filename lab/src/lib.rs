//! Clusters on one machine, with load and a sample application, for the demo, tests and benchmarks.

mod arrivals;
mod cluster;
mod daemon;
mod guest;
mod http;
mod image;
mod libvirtd;
mod load;
mod network;
pub mod sample;
mod schedule;
mod status;
mod tally;
mod usage;
mod wait;

pub use arrivals::arrivals;
pub use cluster::{Cluster, lasting_address};
pub use daemon::Daemon;
pub use guest::{Inside, SmallGuest};
pub use http::{Browser, Reply};
pub use image::{Image, docker, engine_socket};
pub use libvirtd::Libvirtd;
pub use load::Load;
pub use network::{Host, Network};
pub use schedule::{Visit, play};
pub use status::{AppStatus, InstanceStatus, NodeStatus, Status, TradeStatus};
pub use tally::{Latencies, Outcome, Tally};
pub use wait::wait_for;
