//! Running a singleton where its title is. It is never bid for, sold or unloaded.

use std::sync::Arc;

use bourse_protocol::{App, AppName, Deed, MemberId, Moment, Reason, Standing, TitleMessage};

use super::Trader;
use super::book::Claimant;
use super::instance::Phase;
use super::position::Position;
use crate::tuning::ASSUMED_COST;

impl Trader {
    /// Answers [`super::Action::Store`]. Before any other input, call it for each deed that earlier daemons stored.
    pub fn handle_stored(&mut self, now: Moment, app: AppName, deed: Deed) {
        self.titles.handle_stored(app, deed);
        self.note_change(now);
    }

    pub(super) fn handle_title(&mut self, from: MemberId, message: TitleMessage) {
        self.titles.handle_message(&mut self.context, from, message);
        self.note_change(self.context.now);
    }

    pub(super) fn tend_singletons(&mut self) {
        for app in self.singletons.clone() {
            let Some(custody) = &app.custody else {
                self.give_up(&app.name);
                continue;
            };
            if app.spec.machine.is_some() {
                self.tend_machine(&app, custody);
                continue;
            }
            let vacant = self.is_vacant(&app.name);
            self.titles.review(&mut self.context, &app.name, custody, vacant);
            let may_run = self.titles.may_run(&self.context, &app.name, custody);
            // Its home makes room before the title comes, and has the dispatchers hold requests meanwhile.
            if may_run || custody.home == self.config.id {
                self.seat(&app);
                self.keep_alone(&app.name, may_run);
            } else {
                self.give_up(&app.name);
            }
        }
    }

    /// The last check before any instance starts.
    pub(super) fn may_start(&self, app: &App) -> bool {
        let Some(listed) = self.context.catalogue.apps.get(&app.name) else { return false };
        if !listed.spec.singleton {
            return !self.titles.is_ahead(&app.name, listed.custody.as_ref());
        }
        listed.custody.as_ref().is_some_and(|custody| self.titles.may_start(&self.context, &app.name, custody))
            && self.is_vacant(&app.name)
            && !self.machines.is_in_transit(&app.name)
    }

    pub(super) fn is_vacant(&self, app: &AppName) -> bool {
        self.positions.get(app).is_none_or(|position| position.instances.is_empty())
    }

    pub(super) fn give_up(&mut self, app: &AppName) {
        self.positions.get_mut(app).into_iter().for_each(Position::leave);
    }

    /// Opens a position, unloading what a minimum of its priority may.
    pub(super) fn seat(&mut self, app: &Arc<App>) {
        let pause = self.failures.get(&app.name).map(|failures| failures.pause.due());
        if self.is_vacating() && app.spec.machine.is_none()
            || self.position(&app.name).is_some()
            || pause.is_some_and(|due| !self.context.reached(due))
        {
            return;
        }
        let Some(footprint) = self.footprint_with_services(app) else { return };
        let mut position = Position { reason: Reason::Minimum, needs_weight: false, ..Position::adopted(app.clone()) };
        let priority = app.worth().priority(ASSUMED_COST.0).0;
        let needed = (self.booked_memory() + footprint).saturating_sub(self.config.capacity.memory);
        let (curve, claimant) = (self.curve(), (Claimant::Minimum { priority }, Some(&app.name)));
        let Some(clearance) = self.clearance(&curve, needed, claimant, curve.scale, f64::INFINITY) else {
            return self.note_refusal(app, 0.0, f64::INFINITY);
        };
        self.unload(&clearance);
        position.instances = self.positions.remove(&app.name).map_or_else(Vec::new, |old| old.instances);
        self.positions.insert(app.name.clone(), position);
        self.note_change(self.context.now);
    }

    /// Overrules the steward, and ends an instance that has no title or is outdated before another is started.
    pub(super) fn keep_alone(&mut self, app: &AppName, may_run: bool) {
        let Some(position) = self.positions.get_mut(app).filter(|position| !position.is_leaving()) else { return };
        (position.wanted, position.weight, position.needs_weight) = (1, 1.0, false);
        position.brief.standing = Standing::Minimum;
        for instance in position.instances.iter_mut().filter(|instance| instance.is_active()) {
            if !may_run || instance.revision != position.app.revision && !position.unfit {
                instance.enter(Phase::Draining, self.context.now);
            }
        }
    }
}
