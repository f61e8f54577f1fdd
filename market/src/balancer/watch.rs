//! Decides when an instance is probed. Replies are proof of life, so a busy, healthy instance hardly ever is.

use std::time::Duration;

use bourse_protocol::Moment;

use super::Health;

/// How long an instance may owe replies and give none before it is probed.
const SILENCE: Duration = Duration::from_millis(400);
/// The least time between two probes.
const PROBE_GAP: Duration = Duration::from_millis(400);
/// The time between probes of a health path while nothing seems wrong.
const ROUTINE_GAP: Duration = Duration::from_secs(3);
const LEAST_PATIENCE: Duration = Duration::from_secs(1);

pub struct Watch {
    /// When it last replied, or began to owe a reply.
    quiet_since: Moment,
    replied: Option<Moment>,
    /// A fading maximum of its reply times. A server with one thread cannot answer a probe any sooner.
    slowest: Duration,
    suspect: bool,
    /// When the probe that is under way began. No other begins meanwhile, as it would only lengthen the queue.
    probing: Option<Moment>,
    probed: Moment,
}

impl Watch {
    pub fn new(now: Moment) -> Self {
        Self { quiet_since: now, replied: None, slowest: Duration::ZERO, suspect: false, probing: None, probed: now }
    }

    pub fn owes_reply(&mut self, now: Moment) {
        self.quiet_since = now;
    }

    pub fn replied(&mut self, now: Moment, latency: Duration) {
        (self.quiet_since, self.replied) = (now, Some(now));
        self.slowest = self.slowest.max(latency);
    }

    pub fn suspect(&mut self) {
        self.suspect = true;
    }

    pub fn fade(&mut self) {
        self.slowest -= self.slowest / 128;
    }

    pub fn is_probing(&self) -> bool {
        self.probing.is_some()
    }

    /// How long the probe that is under way has waited.
    pub fn probing_for(&self, now: Moment) -> Duration {
        self.probing.map_or(Duration::ZERO, |began| now - began)
    }

    /// Whether a probe has been with it since it went quiet.
    pub fn has_asked(&self) -> bool {
        self.is_probing() || self.probed > self.quiet_since
    }

    pub fn quiet_for(&self, now: Moment) -> Duration {
        now - self.quiet_since
    }

    /// Whether a probe has waited too long, with no other reply meanwhile.
    pub fn is_silent(&self, now: Moment) -> bool {
        let patience = (2 * self.slowest).max(LEAST_PATIENCE);
        self.probing.is_some_and(|began| now - self.replied.map_or(began, |at| at.max(began)) >= patience)
    }

    /// Says whether a probe is due, and if so takes it as begun.
    pub fn begin_probe(&mut self, now: Moment, ejected: bool, owing: bool, has_path: bool) -> bool {
        let since = now - self.probed;
        let quiet = owing && self.quiet_for(now) >= SILENCE;
        let routine = has_path && since >= ROUTINE_GAP && self.replied > Some(self.probed);
        let due = self.probing.is_none() && since >= PROBE_GAP && (ejected || self.suspect || quiet || routine);
        if due {
            (self.probing, self.suspect) = (Some(now), false);
        }
        due
    }

    /// Whether a probe's finding stands. One that got nowhere while requests were answered only found it busy.
    pub fn end_probe(&mut self, now: Moment, found: Health) -> bool {
        let began = self.probing.take();
        self.probed = now;
        matches!(found, Health::Healthy | Health::Failing) || self.replied <= began
    }
}
