//! What jobs really use, over the SLA's window, and so what the next ones will need.

use std::collections::BTreeMap;
use std::time::Duration;

use bourse_protocol::{Amounts, Occupancy, SizeClass};

use crate::pacing::fade;
use crate::tuning::{JOB_PEAK_MEMORY, JOBS_REMEMBERED, SLA_WINDOW};

/// The most that a node's mean use may be. CPU may be all used, since running short of it only slows jobs down.
pub fn sla(node: &Occupancy) -> Amounts {
    Amounts { cpu: node.capacity.cpu, ..node.capacity * node.refuse }
}

/// One job's.
pub struct Usage {
    pub mean: Amounts,
    /// The highest that the mean has been, fading. It starts from what its class has needed.
    peak: Amounts,
    measured_for: Duration,
}

impl Usage {
    pub fn expecting(mean: Amounts) -> Self {
        Self { mean, peak: mean, measured_for: Duration::ZERO }
    }

    pub fn add(&mut self, elapsed: Duration, used: Amounts) {
        self.measured_for += elapsed;
        let part = elapsed.div_duration_f64(self.measured_for.min(SLA_WINDOW).max(elapsed));
        if part > 0.0 {
            self.mean += (used - self.mean) * part;
        }
        if self.measured_for >= SLA_WINDOW {
            let kept = fade(elapsed, JOB_PEAK_MEMORY);
            self.peak = Amounts::from_fn(|it| self.mean[it].max(self.peak[it] * kept));
        }
    }

    /// What room is left for. A quiet spell is no sign that a long job has done with a resource.
    pub fn need(&self) -> Amounts {
        if self.measured_for >= SLA_WINDOW { self.peak } else { self.mean }
    }
}

/// What the latest jobs of each class needed.
#[derive(Default)]
pub struct Needs(BTreeMap<SizeClass, Amounts>);

impl Needs {
    /// Until a class is known, a job is expected to use its CPU and half of its memory, which is a limit.
    pub fn of(&self, size: &Amounts) -> Amounts {
        let known = self.0.get(&SizeClass::of(size));
        known.map_or(Amounts { memory: size.memory / 2.0, ..*size }, |need| Amounts {
            memory: need.memory.min(size.memory),
            ..*need
        })
    }

    pub fn learn(&mut self, size: &Amounts, usage: &Usage) {
        let before = self.of(size);
        self.0.insert(SizeClass::of(size), before + (usage.need() - before) * (1.0 / JOBS_REMEMBERED));
    }
}
