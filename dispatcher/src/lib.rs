//! The proxy that routes requests by shares.
//!
//! [`Routes`] decides where each request goes and counts it, [`Proxy`] moves the bytes, and [`run`] joins both to the
//! market. The first two know nothing of the mesh.

mod access_log;
mod acme;
mod daemon;
mod health;
mod limits;
mod metrics;
mod proxy;
mod routing;
mod saved;
mod sharing;
mod tls;

pub use acme::AcmeConfig;
pub use bourse_market::balancer::Limits as BalancerLimits;
pub use daemon::{Config, run};
pub use limits::Limits;
pub use proxy::{Proxy, ProxyConfig};
pub use routing::Routes;
pub use tls::{CertificateFolders, Certificates};
