//! What a dispatcher is told to do, and what it counts.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{App, AppName, InstanceId, Interface, MemberId, Rps};

/// Where one application's requests go.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub app: Arc<App>,
    /// Empty while no instance is healthy.
    pub targets: Vec<Target>,
    /// Whether more capacity is on its way, so that a request that fits nowhere is worth holding.
    pub expecting: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub instance: InstanceId,
    pub node: MemberId,
    pub address: SocketAddr,
    /// `None` if it is as its manifest now says.
    #[serde(default)]
    pub interface: Option<Arc<Interface>>,
    /// The shares of a route add up to 1. A spare has none, but takes what the others cannot.
    pub share: f64,
    /// The most that this dispatcher may send it. `None` while nothing is known to limit it.
    pub rate: Option<Rps>,
    /// It takes only requests of sessions that are already pinned to it.
    pub draining: bool,
}

/// What a dispatcher counted for one application since it last counted.
#[derive(Clone, Debug, PartialEq)]
pub struct AppTraffic {
    pub app: AppName,
    /// Every request that arrived, served or not. Fractional in a simulation.
    pub arrived: f64,
    pub refused: f64,
    /// Requests that are waiting for an instance now.
    pub waiting: f64,
    pub instances: Vec<InstanceTraffic>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct InstanceTraffic {
    pub instance: InstanceId,
    pub completed: f64,
    /// How many of the completed requests got a 5xx reply from it, or lost their connection before any reply.
    pub errors: f64,
    /// The sum of the completed requests' times to the head of the reply.
    pub latency: Duration,
    /// Whether stopping it now could harm a client: it has a request, stream or live session, or can still be picked.
    pub in_use: bool,
}
