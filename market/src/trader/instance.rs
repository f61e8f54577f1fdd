//! One instance, as the trader knows it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bourse_protocol::{
    App, Condition, Grant, InstanceId, InstanceState, Interface, Mib, Moment, Reason, Revision, Usage,
};

use crate::pacing::fade;
use crate::tuning::{METER_WINDOW, USE_MEMORY};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Starting,
    Healthy,
    Draining,
    Stopping,
}

pub struct Instance {
    pub id: InstanceId,
    pub revision: Revision,
    pub interface: Arc<Interface>,
    pub phase: Phase,
    /// When it entered that phase.
    pub since: Moment,
    pub address: Option<SocketAddr>,
    pub grant: Grant,
    pub reason: Reason,
    pub usage: Usage,
    /// The cores that it used between its last two readings.
    pub cpu_used: f64,
    /// The same over the last few, now and at the last decision.
    pub cpu_lately: f64,
    pub cpu_at_review: f64,
    /// What the dispatchers see of it, and since when.
    pub condition: Option<(Condition, Moment)>,
    /// It is draining, and has no deadline.
    pub lingers: bool,
    /// Since when its memory grant has been larger than it needs.
    pub roomy_since: Option<Moment>,
    /// When its first reading came. A fetch or a container's start may come before that.
    pub measured_from: Option<Moment>,
    overhead: Mib,
    measured_at: Option<Moment>,
}

impl Instance {
    pub fn new(id: InstanceId, app: &App, grant: Grant, overhead: Mib, reason: Reason, now: Moment) -> Self {
        Self {
            id,
            revision: app.revision,
            interface: Interface::of(&app.spec),
            phase: Phase::Starting,
            since: now,
            address: None,
            grant,
            reason,
            usage: Usage { memory_held: grant.memory, ..Usage::default() },
            cpu_used: 0.0,
            cpu_lately: 0.0,
            cpu_at_review: 0.0,
            condition: None,
            lingers: false,
            roomy_since: None,
            measured_from: None,
            overhead,
            measured_at: None,
        }
    }

    pub fn enter(&mut self, phase: Phase, now: Moment) {
        (self.phase, self.since, self.lingers) = (phase, now, false);
    }

    pub fn is_healthy(&self) -> bool {
        self.phase == Phase::Healthy
    }

    /// Whether it is meant to go on running.
    pub fn is_active(&self) -> bool {
        matches!(self.phase, Phase::Starting | Phase::Healthy)
    }

    /// Whether a client has a long request or a stream open to it.
    pub fn has_long_connections(&self) -> bool {
        matches!(self.condition, Some((Condition::Working | Condition::Streaming, _)))
    }

    /// The memory that it keeps from being sold.
    pub fn footprint(&self) -> Mib {
        self.grant.memory.max(self.usage.memory_held) + self.overhead
    }

    pub fn state(&self, has_share: bool) -> InstanceState {
        match self.phase {
            Phase::Starting => InstanceState::Starting,
            Phase::Healthy if has_share => InstanceState::Ready,
            Phase::Healthy => InstanceState::Spare,
            Phase::Draining => InstanceState::Draining,
            Phase::Stopping => InstanceState::Stopping,
        }
    }

    /// Takes a reading. Returns the CPU time used since the last, if it was serving all that while.
    pub fn record(&mut self, now: Moment, usage: Usage) -> Option<Duration> {
        let used = usage.cpu_time.saturating_sub(self.usage.cpu_time);
        self.usage = usage;
        self.measured_from.get_or_insert(now);
        let then = self.measured_at.replace(now)?;
        let span = usage.span.unwrap_or(now - then);
        if !span.is_zero() {
            self.cpu_used = used.div_duration_f64(span);
            self.cpu_lately += (1.0 - fade(span, USE_MEMORY)) * (self.cpu_used - self.cpu_lately);
        }
        match self.phase {
            Phase::Healthy => (then >= self.since).then_some(used),
            Phase::Draining => Some(used),
            Phase::Starting | Phase::Stopping => None,
        }
    }

    /// The CPU time that it has probably used since its last reading; `None` until it has one while serving.
    pub fn unread_cpu(&self, now: Moment) -> Option<f64> {
        let then = self.measured_at.filter(|then| !self.is_healthy() || *then >= self.since)?;
        // A longer gap means that the node slept, or that its clock leapt.
        Some(self.cpu_used * (now - then).min(2 * METER_WINDOW).as_secs_f64())
    }
}

#[cfg(test)]
mod tests {
    use bourse_protocol::{AppSpec, Cores, Program};

    use super::*;

    #[test]
    fn readings_that_arrive_bunched_are_no_spike() {
        let spec = AppSpec::new(Mib(64), Program::Process(Default::default()));
        let app = App::new("shop".parse().unwrap(), Revision(1), spec);
        let grant = Grant { cpu: Cores(1.0), cpu_weight: 100, memory: Mib(64) };
        let mut instance = Instance::new(InstanceId(1), &app, grant, Mib(0), Reason::Adopted, Moment::default());
        let span = Duration::from_millis(250);
        for (number, delivered_ms) in (0..).zip([0, 750, 751, 752]) {
            let usage = Usage { cpu_time: span * number / 2, span: Some(span), ..Usage::default() };
            instance.record(Moment(Duration::from_millis(delivered_ms)), usage);
        }
        assert_eq!(instance.cpu_used, 0.5);
    }
}
