//! What a dispatcher is told to do, and what it counts.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{App, AppName, Condition, CpuRoom, InstanceId, Interface, MemberId, Rps, Sequence};

/// Where one application's requests go.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub app: Arc<App>,
    /// Empty while no instance is healthy.
    pub targets: Vec<Target>,
    /// Whether more capacity is on its way, so that a queue is worth waiting in.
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
    /// The most that this dispatcher may send it, while its node rations its CPU.
    pub rate: Option<Rps>,
    #[serde(default)]
    pub cpu: CpuRoom,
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
    /// Requests whose clients left before the head of a reply.
    pub abandoned: f64,
    /// Requests that are in the queue now.
    pub waiting: f64,
    /// The time that all requests together spent in the queue.
    pub waited: Duration,
    pub instances: Vec<InstanceTraffic>,
}

impl AppTraffic {
    /// Traffic that never queued, as that of a fluid.
    pub fn unqueued(app: AppName, arrived: f64, refused: f64, instances: Vec<InstanceTraffic>) -> Self {
        Self { app, arrived, refused, abandoned: 0.0, waiting: 0.0, waited: Duration::ZERO, instances }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct InstanceTraffic {
    pub instance: InstanceId,
    pub completed: f64,
    /// How many of the completed requests got a 5xx reply from it, or lost their connection before any reply.
    pub errors: f64,
    /// The sum of the completed requests' times from being sent to the head of the reply.
    pub latency: Duration,
    /// Whether stopping it now could harm a client: it has a request, stream or live session, or can still be picked.
    pub in_use: bool,
    /// How many requests it serves at once, if it was found to have a limit.
    pub workers: Option<f64>,
    pub condition: Option<Condition>,
}

/// The requests that one dispatcher has in flight, so that the others do not pick the same instances.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InFlight {
    pub sequence: Sequence,
    /// Each application is whole: an instance that is left out has none.
    pub apps: Vec<(AppName, Vec<(InstanceId, u32)>)>,
}
