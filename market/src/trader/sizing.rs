//! Fitting each instance's grant to its share and its working set.

use bourse_protocol::{AppSpec, Cores, Grant, Mib, Moment};

use super::book::Claimant;
use super::instance::Instance;
use super::position::Position;
use super::{Action, Trader};
use crate::pacing::differs;
use crate::tuning::{LEAST_CPU_GRANT, MEMORY_HEADROOM, SHRINK_AFTER};

const TOP_CPU_WEIGHT: f64 = 10_000.0;
/// A CPU grant is left alone until it is wrong by this part.
pub const CPU_TOLERANCE: f64 = 0.1;

impl Trader {
    pub(super) fn resize(&mut self) {
        let now = self.context.now;
        let top = self.held().map(|position| position.quote.priority.0).fold(f64::MIN_POSITIVE, f64::max);
        let top = top.max(self.jobs.top_priority());
        let asked: f64 = self.positions.values().map(|position| position.cpu_asked(self.speed)).sum();
        let squeeze = (self.config.capacity.cpu.0 / asked).min(1.0);
        // Grants that are each nearly right must still not add up to more than the node has.
        let mut slack = (self.config.capacity.cpu.0 - asked).max(0.0);
        let mut free = self.free_memory().min(self.config.capacity.memory.saturating_sub(self.booked_memory()));
        let mut denied = Mib(0);

        for position in self.positions.values_mut() {
            let active = position.instances.iter().filter(|instance| instance.is_active()).count();
            let cpu = position.cpu_asked(self.speed) * squeeze / active as f64;
            let cpu_weight = position.cpu_weight(top);
            for instance in position.instances.iter_mut().filter(|instance| instance.is_active()) {
                let mut grant = instance.grant;
                let excess = (grant.cpu.0 - cpu).max(0.0);
                if differs(grant.cpu.0, cpu, CPU_TOLERANCE) || excess > slack + 1e-6 {
                    grant.cpu = Cores(cpu);
                } else {
                    slack = (slack - excess).max(0.0);
                }
                if differs(f64::from(grant.cpu_weight), f64::from(cpu_weight), CPU_TOLERANCE) {
                    grant.cpu_weight = cpu_weight;
                }
                if instance.revision == position.app.revision {
                    let wanted = instance.memory_wanted(&position.app.spec, now);
                    let in_hand = grant.memory.max(instance.usage.memory_held);
                    grant.memory = wanted.min(in_hand + free);
                    free = free.saturating_sub(grant.memory.saturating_sub(in_hand));
                    denied = denied.max(wanted.saturating_sub(grant.memory));
                    if let Some(since) = instance.roomy_since {
                        self.context.wake_at(since + SHRINK_AFTER);
                    }
                }
                if grant != instance.grant {
                    instance.grant = grant;
                    self.context.actions.push_back(Action::Resize { instance: instance.id, grant });
                }
            }
        }
        if denied > Mib(0) {
            self.unload_spares(denied);
        }
    }

    fn unload_spares(&mut self, wanted: Mib) {
        let needed = (self.booked_memory() + wanted).saturating_sub(self.config.capacity.memory);
        let curve = self.curve();
        if let Some(clearance) = self.clearance(&curve, needed, (Claimant::Modest, None), curve.scale, f64::INFINITY)
            && !clearance.unload.is_empty()
        {
            self.unload(&clearance);
            self.note_change(self.context.now);
        }
    }
}

/// It falls steeply with priority, so that the kernel sides with the more valuable work before any trade can.
pub fn cpu_weight(part_of_top_priority: f64) -> u32 {
    (TOP_CPU_WEIGHT * part_of_top_priority * part_of_top_priority).round().clamp(1.0, TOP_CPU_WEIGHT) as u32
}

impl Position {
    /// The cores of this node that its instances should have between them.
    fn cpu_asked(&self, speed: f64) -> f64 {
        let active = self.instances.iter().filter(|instance| instance.is_active()).count() as f64;
        let needed = match self.is_serving() {
            true => self.allotment.given.max(self.allotment.guaranteed),
            false => self.line().usable(),
        };
        if active == 0.0 { 0.0 } else { (needed / speed).max(active * LEAST_CPU_GRANT.0) }
    }

    fn cpu_weight(&self, top_priority: f64) -> u32 {
        let within_guarantee = self.allotment.guaranteed > 0.0 && self.allotment.given <= self.allotment.guaranteed;
        cpu_weight(if within_guarantee { 1.0 } else { self.quote.priority.0 / top_priority })
    }

    /// The grant to start with, which is corrected as soon as the instance is in the books.
    pub fn first_grant(&self, speed: f64, most: Cores) -> Grant {
        let cpu = (self.line().usable() / speed / f64::from(self.wanted)).max(LEAST_CPU_GRANT.0).min(most.0);
        Grant { cpu: Cores(cpu), cpu_weight: TOP_CPU_WEIGHT as u32, memory: self.app.spec.memory }
    }
}

impl Instance {
    fn ideal_memory(&self, spec: &AppSpec) -> Mib {
        Mib((self.usage.working_set.0 as f64 * MEMORY_HEADROOM) as u64).min(spec.max_memory).max(spec.memory)
    }

    /// Whether the working set has eaten a third of its headroom, and the grant may grow.
    fn is_cramped(&self, spec: &AppSpec) -> bool {
        let ideal = self.ideal_memory(spec);
        let at_a_bound = ideal == spec.max_memory || ideal == spec.memory;
        ideal > self.grant.memory && (at_a_bound || differs(ideal.0 as f64, self.grant.memory.0 as f64, 0.07))
    }

    fn is_roomy(&self, spec: &AppSpec) -> bool {
        let ideal = self.ideal_memory(spec);
        let at_a_bound = ideal == spec.max_memory || ideal == spec.memory;
        let loose = at_a_bound || differs(ideal.0 as f64, self.grant.memory.0 as f64, 0.15);
        self.is_healthy() && self.usage.working_set > Mib(0) && ideal < self.grant.memory && loose
    }

    pub fn wants_resizing(&self, spec: &AppSpec) -> bool {
        self.is_active() && (self.is_cramped(spec) || self.is_roomy(spec) != self.roomy_since.is_some())
    }

    /// Memory grows at once, and shrinks once it has been spare for a while.
    fn memory_wanted(&mut self, spec: &AppSpec, now: Moment) -> Mib {
        self.roomy_since = self.is_roomy(spec).then(|| self.roomy_since.unwrap_or(now));
        let shrinks = self.roomy_since.take_if(|since| now - *since >= SHRINK_AFTER).is_some();
        if shrinks || self.is_cramped(spec) { self.ideal_memory(spec) } else { self.grant.memory }
    }
}
