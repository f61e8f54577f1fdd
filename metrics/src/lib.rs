//! What every daemon needs to be scraped by Prometheus.

mod gauges;
mod server;

pub use prometheus_client::registry::Registry;

pub use crate::gauges::{Gauges, registry};
pub use crate::server::{reply, serve};
