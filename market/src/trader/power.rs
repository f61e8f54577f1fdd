//! What the trader tells its node's power decisions, and what it does about them.

use std::collections::BTreeSet;
use std::sync::Arc;

use bourse_protocol::{
    App, Cores, Cover, Custody, JobTerms, MemberId, Mib, Moment, Profile, RuntimeTerms, Standing, Stay,
};

use super::Trader;
use super::position::Position;
use crate::Minimum;
use crate::power::{Equipment, PowerEvent, Situation, Want};
use crate::tuning::LADEN;

impl Trader {
    /// Tells how the node is switched off and wakes others. Without it, it does neither.
    pub fn equip(&mut self, equipment: Equipment) {
        self.power.equipment = equipment;
    }

    /// Answers [`super::Action::Power`].
    pub fn handle_power(&mut self, now: Moment, event: PowerEvent) {
        self.note_change(now);
        self.power.handle_event(&mut self.context, event);
    }

    pub(super) fn review_power(&mut self) {
        let now = self.context.now;
        if self.power.due().is_none_or(|due| now < due) {
            return;
        }
        let situation = self.situation();
        if self.power.review(&mut self.context, &situation) {
            self.selling.hurry(now);
            self.steward.hurry(now);
            self.machines.hurry(now);
            self.jobs.hurry(now);
            self.note_change(now);
        }
    }

    fn situation(&self) -> Situation {
        let (wall, lead) = (self.context.wall(), self.power.lead(&self.context));
        let (mut demand, mut spreads, mut wants) = (Cores(0.0), Vec::new(), self.unserved());
        let largest = self.power.largest_node().max(self.capacity());
        for charge in self.steward.charges() {
            let minimum = Minimum::soon(charge.app, wall, lead);
            demand += Cores(charge.load(self.dispatchers.demand(&charge.app.name), largest).max(minimum.cpu.0));
            spreads.extend((minimum.instances > 1).then(|| (charge.app.clone(), minimum.instances)));
            // An application that fails wherever it starts is not short of nodes.
            if charge.lacks_a_node(Minimum::of(charge.app, wall)) && !charge.is_crashing() {
                wants.push(Want::App(charge.app.clone()));
            }
        }

        let is_essential = |position: &&Position| {
            matches!(position.brief.standing, Standing::Minimum | Standing::Cover(Cover { rank: 1, .. }))
        };
        let committed: Mib = self.held().filter(is_essential).map(|position| position.memory(&self.config)).sum();
        let instances = self.held().filter(|position| position.app.spec.machine.is_none());
        let baseline =
            instances.map(|it| it.meter.idle()).sum::<f64>() + self.services.cpu_used() + self.machine_load();
        wants.extend(self.waiting_jobs().chain(self.stranded_machines()).chain(self.want_of_relief()));
        let jobs = self.job_load();
        // No supply at all would say that it is drained.
        let supply = (self.capacity() - jobs.set_aside * self.speed).max(JobTerms::LEAST_CPU.0);
        Situation {
            profile: Arc::new(self.profile()),
            supply: Cores(if self.is_drained() { 0.0 } else { supply }),
            demand: demand + Cores((baseline + jobs.demand) * self.speed),
            committed: committed + self.booked_for_services(),
            occupancy: self.occupancy(),
            essential: self.held().filter(is_essential).map(|position| position.app.clone()).collect(),
            anchor: self.anchor(),
            is_empty: self.is_empty(),
            has_machines: self.has_machines(),
            spreads,
            wants,
            awaited: self.awaited(),
        }
    }

    fn is_empty(&self) -> bool {
        let has_title = self.custodies().any(|(app, custody)| self.titles.binds(self.config.id, &app.name, custody));
        self.positions.is_empty() && self.services.footprint() == Mib(0) && !self.has_machines() && !has_title
    }

    fn profile(&self) -> Profile {
        let plain = |terms: &RuntimeTerms| RuntimeTerms { unenforced: None, weak_isolation: None, ..*terms };
        let answering = self.config.runtimes.iter().filter(|terms| !self.stuck_runtimes.contains(&terms.kind));
        Profile {
            capacity: self.config.capacity,
            labels: self.config.labels.clone(),
            runtimes: answering.map(plain).collect(),
        }
    }

    /// The applications that another node would start in order to serve what this one cannot.
    fn unserved(&self) -> Vec<Want> {
        let curve = self.curve();
        let negligible = LADEN * curve.capacity;
        let is_short = |position: &&Position| {
            let (line, lot) = (position.line(), position.lot(self.is_full));
            let capped = line.priority * (line.load - line.usable()) > curve.scale.unit * negligible;
            lot.may_add && lot.for_sale > 0.0 && (capped || curve.load - curve.capacity > negligible && line.load > 0.0)
        };
        let movable = self.held().filter(|position| !position.app.spec.singleton && !self.power.is_resting());
        movable.filter(is_short).map(|position| Want::App(position.app.clone())).collect()
    }

    /// What the node holds that cannot leave it now.
    fn anchor(&self) -> Option<Stay> {
        let own = self.config.id;
        let bound = self.custodies().find(|(app, custody)| {
            app.spec.machine.is_none() && (custody.home == own || self.titles.binds(own, &app.name, custody))
        });
        let bound = bound.map(|(app, _)| &app.name).or_else(|| self.immovable_machine());
        let on_trial = || self.held().find(|position| position.app.trial.is_some() && !self.power.is_resting());
        (bound.map(|app| Stay::Bound { app: app.clone() }))
            .or_else(|| self.is_kept_by_jobs().then_some(Stay::Jobs))
            .or_else(|| self.held().any(|position| position.app.frozen).then_some(Stay::Frozen))
            .or_else(|| on_trial().map(|position| Stay::Updating { app: position.app.name.clone() }))
    }

    fn awaited(&self) -> Vec<MemberId> {
        let of_title = |(app, custody): (&App, &Custody)| {
            // A machine's home is only where it began.
            let home = app.spec.machine.is_none().then_some(custody.home);
            self.titles.awaited(self.config.id, &app.name, custody).into_iter().chain(home)
        };
        let awaited: BTreeSet<_> =
            self.custodies().flat_map(of_title).chain(self.job_buyers()).chain(self.machine_destinations()).collect();
        awaited.into_iter().collect()
    }

    /// Singletons, machines and scheduled jobs.
    fn custodies(&self) -> impl Iterator<Item = (&App, &Custody)> {
        let titled = self.singletons.iter().chain(self.context.catalogue.jobs.values());
        titled.filter_map(|app| Some((&**app, app.custody.as_ref()?)))
    }
}
