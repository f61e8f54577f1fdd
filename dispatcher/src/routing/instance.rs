//! An instance as the workers see it, and the watch kept on its health.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::time::{Duration, Instant};

use bourse_protocol::{InstanceId, Interface};

use super::Application;

/// How long an instance may owe replies and give none before it is probed.
const SILENCE: Duration = Duration::from_millis(400);
/// The least time between two probes.
const PROBE_GAP: Duration = Duration::from_millis(400);
/// The time between probes of a health path while nothing seems wrong.
const ROUTINE_GAP: Duration = Duration::from_secs(3);
const MIN_PATIENCE: Duration = Duration::from_secs(1);
const MAX_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Healthy,
    /// Its health path answers with an error, or it hangs up on a probe.
    Failing,
    /// It takes connections and answers nothing.
    Silent,
    Unreachable,
}

pub struct Instance {
    pub id: InstanceId,
    pub address: SocketAddr,
    pub interface: Arc<Interface>,
    health: AtomicU8,
    pub(super) gone: AtomicBool,
}

impl Instance {
    pub(super) fn new(id: InstanceId, address: SocketAddr, interface: Arc<Interface>) -> Self {
        Self { id, address, interface, health: AtomicU8::new(Health::Healthy as u8), gone: AtomicBool::new(false) }
    }

    pub fn health(&self) -> Health {
        use Health::{Failing, Healthy, Silent, Unreachable};
        [Healthy, Failing, Silent, Unreachable][usize::from(self.health.load(Ordering::Relaxed))]
    }

    /// Whether it has left the route.
    pub fn is_gone(&self) -> bool {
        self.gone.load(Ordering::Relaxed)
    }

    pub fn is_healthy(&self) -> bool {
        self.health.load(Ordering::Relaxed) == Health::Healthy as u8
    }

    pub(super) fn set_health(&self, health: Health) {
        match (self.is_healthy(), health) {
            (true, Health::Healthy) => {}
            (false, Health::Healthy) => tracing::info!("the instance at {} is back", self.address),
            (true, _) => tracing::warn!("ejected the instance at {}: {health:?}", self.address),
            (false, _) => {}
        }
        self.health.store(health as u8, Ordering::Relaxed);
    }
}

/// A health check that is due. Its result goes to `Application::probed`.
pub struct Probe {
    pub application: Arc<Application>,
    pub instance: Arc<Instance>,
    pub began: Instant,
    /// How long the reply may take.
    pub patience: Duration,
}

/// Decides when an instance is probed. Replies are proof of life, so a busy, healthy instance hardly ever is.
pub(super) struct Watch {
    /// When it last replied, or began to owe a reply.
    quiet_since: Instant,
    replied: Option<Instant>,
    /// A fading maximum of its reply times. A server with one thread cannot answer a probe any sooner.
    slowest: Duration,
    suspect: bool,
    probing: bool,
    probed: Instant,
}

impl Watch {
    pub fn new(now: Instant) -> Self {
        Self { quiet_since: now, replied: None, slowest: Duration::ZERO, suspect: false, probing: false, probed: now }
    }

    pub fn owes_reply(&mut self, now: Instant) {
        self.quiet_since = now;
    }

    pub fn replied(&mut self, latency: Duration, now: Instant) {
        self.quiet_since = now;
        self.replied = Some(now);
        self.slowest = self.slowest.max(latency);
    }

    pub fn suspect(&mut self) {
        self.suspect = true;
    }

    pub fn fade(&mut self) {
        self.slowest -= self.slowest / 128;
    }

    /// Returns the probe's patience if one is due.
    pub fn begin_probe(&mut self, ejected: bool, owing: bool, has_path: bool, now: Instant) -> Option<Duration> {
        let since = now - self.probed;
        let silent = owing && now - self.quiet_since >= SILENCE;
        let routine = has_path && since >= ROUTINE_GAP && self.replied > Some(self.probed);
        let due = !self.probing && since >= PROBE_GAP && (ejected || self.suspect || silent || routine);
        due.then(|| {
            self.probing = true;
            self.suspect = false;
            (2 * self.slowest).clamp(MIN_PATIENCE, MAX_PATIENCE)
        })
    }

    /// Whether a probe's finding stands. One that timed out while other requests were answered only found it busy.
    pub fn end_probe(&mut self, began: Instant, found: Health, now: Instant) -> bool {
        self.probing = false;
        self.probed = now;
        matches!(found, Health::Healthy | Health::Failing) || self.replied < Some(began)
    }
}
