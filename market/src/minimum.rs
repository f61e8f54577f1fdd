//! What applications are guaranteed.

use std::time::Duration;

use bourse_protocol::{App, Cores};
use jiff::Timestamp;

use crate::tuning::RESERVATION_LEAD;

/// An application's guarantees at one time: its manifest's, raised by the reservations in force.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Minimum {
    pub instances: u32,
    pub cpu: Cores,
}

impl Minimum {
    pub fn of(app: &App, at: Timestamp) -> Self {
        Self::soon(app, at, Duration::ZERO)
    }

    /// The highest from `at` until `ahead` later.
    pub fn soon(app: &App, at: Timestamp, ahead: Duration) -> Self {
        let (mut instances, mut cpu) = (app.spec.min_instances, app.spec.min_cpu.0);
        for reservation in &app.reservations {
            let warm_from = reservation.from.checked_sub(RESERVATION_LEAD + ahead).unwrap_or(Timestamp::MIN);
            if (warm_from..reservation.until).contains(&at) {
                instances = instances.max(reservation.instances);
                cpu = cpu.max(reservation.cpu.0);
            }
        }
        // A new version is tried at once, and not on whoever sends the next request.
        let instances =
            instances.max(u32::from(cpu > 0.0 || app.trial.is_some())).min(app.spec.max_instances.unwrap_or(u32::MAX));
        Self { instances, cpu: Cores(cpu) }
    }
}
