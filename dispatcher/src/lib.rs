//! The proxy that routes requests by shares.
//!
//! [`Routes`] decides where each request goes and counts it, [`Proxy`] moves the bytes, and [`run`] joins both to the
//! market. The first two know nothing of the mesh.

mod daemon;
mod health;
mod limits;
mod proxy;
mod routing;
mod saved;

pub use daemon::{Config, run};
pub use limits::Limits;
pub use proxy::{Proxy, ProxyConfig};
pub use routing::Routes;
