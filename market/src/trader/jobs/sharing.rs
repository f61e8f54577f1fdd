//! Jobs in the books: they have the CPU and memory that more valuable work leaves.

use std::collections::BTreeMap;
use std::sync::Arc;

use bourse_protocol::{Amounts, Cores, Grant, Job, Mib, RuntimeKind, Standing};

use super::{Held, Jobs};
use crate::pacing::differs;
use crate::queues::{Room, sla};
use crate::trader::book::Claimant;
use crate::trader::instance::Instance;
use crate::trader::position::Position;
use crate::trader::sizing::{CPU_TOLERANCE, cpu_weight};
use crate::tuning::{JOB_REVIEW, JOB_SLACK, LEAST_CPU_GRANT, REQUEST_HEADROOM, SURGE_MEMORY};
use crate::{Action, Trader};

/// An application that has yet to come is expected to have the default.
const USUAL_PRIORITY: f64 = 1.0;

impl Jobs {
    /// The memory of those that run or have been chosen to.
    pub fn booked_memory(&self) -> Mib {
        Mib(self.queues.booked().memory as u64)
    }

    /// The memory that their instances hold now.
    pub fn footprint(&self) -> Mib {
        self.runs().map(|(_, instance)| instance.footprint()).sum()
    }

    pub fn cpu_used(&self) -> f64 {
        self.queues.used().cpu
    }

    pub fn top_priority(&self) -> f64 {
        self.runs().map(|(held, _)| held.record.job.priority()).fold(0.0, f64::max)
    }

    pub(super) fn runs(&self) -> impl Iterator<Item = (&Held, &Instance)> {
        self.live.values().filter_map(|held| Some((held, &held.run.as_ref()?.instance)))
    }
}

impl Trader {
    pub(super) fn measure_jobs(&mut self) {
        let Jobs { live, queues, measured_at, .. } = &mut self.jobs;
        let elapsed = self.context.now - *measured_at;
        if elapsed >= JOB_REVIEW {
            *measured_at = self.context.now;
            queues.measure(elapsed.min(2 * JOB_REVIEW), &self.host.used, |job| {
                let instance = &live.get(&job)?.run.as_ref().filter(|run| run.measured)?.instance;
                Some(Amounts {
                    cpu: instance.cpu_used,
                    memory: instance.usage.working_set.0 as f64,
                    ..Amounts::default()
                })
            });
        }
    }

    /// The memory that is given up to no job, whatever it is worth.
    pub(super) fn memory_of_minimums(&self) -> Mib {
        self.memory_with_services(|position| !is_dispensable(position))
    }

    /// Chooses jobs to start, each within the room that its own worth earns it, and says whether there were any.
    pub(super) fn choose_jobs(&mut self, waiting: &[Arc<Job>]) -> bool {
        let (mut rooms, mut priority, mut worth) = (BTreeMap::new(), 0.0, 0.0);
        let kind = |priority: f64, size: &Amounts| (priority.to_bits(), size.cpu.to_bits());
        for job in waiting {
            rooms.entry(kind(job.priority(), &job.size(Mib(0)))).or_insert_with(|| self.room_for(job));
            (priority, worth) = (job.priority().max(priority), self.worth_of(job).max(worth));
        }
        let most = self.room_at(priority, worth);
        let room_for = |priority, size: &Amounts| rooms.get(&kind(priority, size)).copied().unwrap_or(most);
        !self.jobs.queues.start_within(&most, room_for).is_empty()
    }

    pub(super) fn room_for(&self, job: &Job) -> Room {
        self.room_at(job.priority(), self.worth_of(job))
    }

    fn worth_of(&self, job: &Job) -> f64 {
        job.priority() * job.size(Mib(0)).cpu * self.speed
    }

    /// What there is for jobs of `priority` that earn `worth` each second.
    pub(super) fn room_at(&self, priority: f64, worth: f64) -> Room {
        let yields = |position: &&Position| {
            let (line, spare) = (position.line(), position.booked() == 0.0);
            is_dispensable(position) && (spare || !position.frozen && line.priority * line.load < worth)
        };
        let yielding: Mib = self.held().filter(yields).map(|position| position.memory(&self.config)).sum();
        let kept = self.booked_memory().saturating_sub(self.jobs.booked_memory() + yielding);

        let capacity = self.config.capacity;
        let cpu = (self.cpu_left_at(priority) + JOB_SLACK * capacity.cpu.0).min(capacity.cpu.0);
        let unheld = capacity.memory.saturating_sub(kept);
        // Otherwise the next job would take whatever the last one freed.
        let awaited = self.memory_refused(worth).filter(|needed| *needed <= unheld).max().unwrap_or_default().0 as f64;
        let memory = unheld.0 as f64 - awaited;
        let defers = priority < USUAL_PRIORITY && !self.context.catalogue.apps.is_empty();
        // Some is always left outside the reserve, or every job would be cut to nothing and fit.
        let surge = SURGE_MEMORY * capacity.memory.0 as f64 - awaited;
        let reserve = if defers { surge.min(memory - 1.0).max(0.0) } else { 0.0 };
        let whole = Amounts { cpu, memory: memory - reserve, ..Amounts::default() };
        let mut node = self.host;
        (node.capacity.cpu, node.capacity.memory) = (cpu, memory);
        Room { whole, reserve, sla: sla(&node) }
    }

    /// Unloads what is worth least, until the books add up again.
    pub(super) fn make_way_for_jobs(&mut self) {
        let (needed, curve) = (self.booked_memory().saturating_sub(self.config.capacity.memory), self.curve());
        if let Some(clearance) = self.clearance(
            &curve,
            needed,
            (Claimant::Ordinary { priority: f64::INFINITY }, None),
            curve.scale,
            f64::INFINITY,
        ) && !clearance.unload.is_empty()
        {
            self.unload(&clearance);
            self.note_change(self.context.now);
        }
    }

    /// The cores of this node that requests of at least `priority`, and guaranteed ones, leave.
    fn cpu_left_at(&self, priority: f64) -> f64 {
        let taken = |position: &Position| {
            let measured: f64 = position.instances.iter().map(|instance| instance.cpu_used).sum();
            let wanted = measured.max(position.allotment.wanted.max(position.line().usable()) / self.speed);
            let ahead = position.quote.priority.0 >= priority;
            if ahead { wanted } else { wanted.min(position.allotment.guaranteed / self.speed) }
        };
        let taken = self.positions.values().map(taken).sum::<f64>() + self.services.cpu_used();
        (self.config.capacity.cpu.0 - REQUEST_HEADROOM * taken).max(0.0)
    }

    /// A job's grant is also its limit: where a quota is what runs out, weights alone would not make it yield.
    pub(super) fn share_cpu_among_jobs(&mut self) {
        let priorities = || self.held().map(|position| position.quote.priority.0);
        let least = priorities().min_by(f64::total_cmp).unwrap_or(USUAL_PRIORITY);
        let top = priorities().fold(least.max(self.jobs.top_priority()), f64::max);
        let booked = self.jobs.queues.booked().cpu;
        let grant = |(held, instance): (&Held, &Instance)| {
            let (job, asked) = (&held.record.job, held.record.job.size(Mib(0)).cpu);
            // A guest's CPUs are plugged in by its grant, so it has no more than it asked for.
            let most = if job.spec.program.runtime() == RuntimeKind::Vm { asked } else { f64::INFINITY };
            let cpu = (self.cpu_left_at(job.priority()) * asked / booked).min(most).max(LEAST_CPU_GRANT.0);
            (job.id, Grant { cpu: Cores(cpu), cpu_weight: cpu_weight(job.priority() / top), ..instance.grant })
        };
        for (job, grant) in self.jobs.runs().map(grant).collect::<Vec<_>>() {
            let Some(Held { run: Some(run), record, .. }) = self.jobs.live.get_mut(&job) else { continue };
            let instance = &mut run.instance;
            if record.job.priority() > least {
                let wanted =
                    if run.measured { REQUEST_HEADROOM * instance.cpu_used } else { record.job.size(Mib(0)).cpu };
                self.jobs.precedence += wanted.min(grant.cpu.0) * self.speed;
            }
            if differs(instance.grant.cpu.0, grant.cpu.0, CPU_TOLERANCE)
                || instance.grant.cpu_weight != grant.cpu_weight
            {
                instance.grant = grant;
                if instance.is_healthy() {
                    self.context.actions.push_back(Action::Resize { instance: instance.id, grant });
                }
            }
        }
    }
}

fn is_dispensable(position: &Position) -> bool {
    position.brief.standing != Standing::Minimum && !position.app.spec.singleton
}
