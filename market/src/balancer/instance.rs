//! An instance as a request sees it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};

use bourse_protocol::{InstanceId, Interface};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Healthy,
    /// Its health path answers with an error, or it hangs up on a probe.
    Failing,
    /// It has taken a probe and not answered. It may only be busy, so it keeps the requests that it has.
    Silent,
    Unreachable,
}

/// Requests in flight read it without the balancer.
pub struct Instance {
    pub id: InstanceId,
    pub address: SocketAddr,
    pub interface: Arc<Interface>,
    health: AtomicU8,
    gone: AtomicBool,
}

impl Instance {
    pub(super) fn new(id: InstanceId, address: SocketAddr, interface: Arc<Interface>) -> Self {
        Self { id, address, interface, health: AtomicU8::new(Health::Healthy as u8), gone: AtomicBool::new(false) }
    }

    pub fn health(&self) -> Health {
        use Health::{Failing, Healthy, Silent, Unreachable};
        [Healthy, Failing, Silent, Unreachable][usize::from(self.health.load(Ordering::Relaxed))]
    }

    pub fn is_healthy(&self) -> bool {
        self.health.load(Ordering::Relaxed) == Health::Healthy as u8
    }

    /// Whether it has left the route.
    pub fn is_gone(&self) -> bool {
        self.gone.load(Ordering::Relaxed)
    }

    pub(super) fn set_health(&self, health: Health) {
        self.health.store(health as u8, Ordering::Relaxed);
    }

    pub(super) fn set_gone(&self, gone: bool) {
        self.gone.store(gone, Ordering::Relaxed);
    }
}
