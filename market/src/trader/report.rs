//! What a trader says of itself.

use bourse_protocol::{App, AppName, Cause, Cores, InstanceReport, Mib, Moment, NodeReport, Obstacle, Prices};

use super::Trader;
use super::position::Position;
use crate::tuning::{REFUSAL_MEMORY, REFUSALS_KEPT};
use crate::valuation::fraction;

/// Work that the node would have bid for if it had had more memory.
pub struct Refusal {
    at: Moment,
    /// What it would have earned for each GiB.
    price: f64,
    /// Its priority times its load, or without limit for a minimum.
    worth: f64,
}

impl Trader {
    pub(super) fn note_refusal(&mut self, app: &App, gain: f64, worth: f64) {
        let now = self.context.now;
        self.refusals.retain(|_, refusal| now - refusal.at < REFUSAL_MEMORY);
        let (known, price) = (self.refusals.get(&app.name), gain / fraction(app.spec.memory, Mib(1024)));
        // A seller and the steward may ask in turn, and the higher offer stands for as long as it is repeated.
        let replaces = |known: &Refusal| price >= known.price || now - known.at > REFUSAL_MEMORY / 2;
        if known.map_or(self.refusals.len() < REFUSALS_KEPT, replaces) {
            self.refusals.insert(app.name.clone(), Refusal { at: now, price, worth });
        }
    }

    /// The memory that each application needs which was lately turned away, and is worth more than `worth`.
    pub(super) fn memory_refused(&self, worth: f64) -> impl Iterator<Item = Mib> {
        let refusals = self.recent_refusals(self.context.now).filter(move |(_, refusal)| refusal.worth > worth);
        refusals.filter_map(|(app, _)| self.footprint_with_services(self.context.catalogue.get(app)?))
    }

    fn recent_refusals(&self, now: Moment) -> impl Iterator<Item = (&AppName, &Refusal)> {
        let recent = self.refusals.iter().filter(move |(_, refusal)| now - refusal.at < REFUSAL_MEMORY);
        recent.filter(|(app, _)| self.position(app).is_none())
    }

    pub fn report(&self, now: Moment) -> NodeReport {
        let refusals = || self.recent_refusals(now);
        let crowded_out = refusals().map(|(app, _)| Obstacle { app: app.clone(), cause: Cause::NoMemory });
        let gib = refusals().map(|(_, refusal)| refusal.price).fold(0.0, f64::max);
        let failing = self.failures.iter().map(|(app, failures)| Obstacle {
            app: app.clone(),
            cause: Cause::Failing {
                revision: failures.revision,
                failures: failures.pause.taken(),
                detail: failures.detail.clone(),
            },
        });
        let short = (self.held().filter(|position| position.is_short()))
            .map(|position| Obstacle { app: position.app.name.clone(), cause: self.why_short(position) });
        NodeReport {
            capacity: self.config.capacity,
            occupancy: self.occupancy(),
            power: self.power.report(),
            labels: self.config.labels.clone(),
            runtimes: self
                .config
                .runtimes
                .iter()
                .filter(|it| !self.stuck_runtimes.contains(&it.kind))
                .cloned()
                .collect(),
            instances: self.positions.values().flat_map(|position| position.reports(now)).collect(),
            prices: Prices { core: self.curve().price() * self.speed, gib },
            offerings: self.selling.offerings.report(),
            trades: self.selling.trades.iter().cloned().collect(),
            services: self.services.report(),
            jobs: self.jobs_report(),
            deeds: self.titles.deeds().map(|(app, deed)| (app.clone(), deed)).collect(),
            machines: self.machine_reports(),
            disks: self.machines.disks.clone(),
            memory_kills: self.memory_kills(),
            obstacles: failing.chain(short).chain(crowded_out).collect(),
        }
    }

    fn why_short(&self, position: &Position) -> Cause {
        let ahead = |other: &&Position| {
            other.app.name != position.app.name
                && other.allotment.given > 0.0
                && (other.quote.priority > position.quote.priority || other.allotment.guaranteed > 0.0)
        };
        let largest = self.held().filter(ahead).max_by(|a, b| a.allotment.given.total_cmp(&b.allotment.given));
        largest.map_or(Cause::NoCpu, |other| Cause::Outbid { by: other.app.name.clone() })
    }
}

impl Position {
    fn reports(&self, now: Moment) -> impl Iterator<Item = InstanceReport> {
        let weight = self.weight / self.healthy().count().max(1) as f64;
        self.instances.iter().map(move |instance| InstanceReport {
            id: instance.id,
            app: self.app.name.clone(),
            revision: instance.revision,
            state: instance.state(weight > 0.0),
            address: instance.address,
            weight: if instance.is_healthy() { weight } else { 0.0 },
            grant: instance.grant,
            cpu_used: Cores(instance.cpu_used),
            working_set: instance.usage.working_set,
            cpu_ms_per_request: self.meter.cost().map(|cost| cost * 1000.0),
            age: now - instance.since,
            reason: instance.reason.clone(),
        })
    }
}
