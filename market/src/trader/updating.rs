//! Moving to a new revision when the steward says so.

use std::sync::Arc;

use bourse_protocol::{App, AppName, Mib, Reason, Transition};

use super::Trader;
use super::book::Claimant;
use super::instance::Instance;
use super::position::Position;
use super::saturation::Saturation;
use super::trial::Evidence;

#[derive(Default)]
pub struct Updating {
    /// The latest version, while the position keeps to an earlier one.
    next: Option<Arc<App>>,
    cramped: bool,
    /// It has moved, and no instance of the new revision has been healthy yet.
    unproven: bool,
    pub evidence: Evidence,
}

impl Trader {
    pub(super) fn follow_updates(&mut self) {
        let waiting: Vec<_> = self.held().filter_map(|position| position.updating.next.clone()).collect();
        for next in waiting {
            let footprint = self.footprint_of_update(&next);
            let cramped =
                footprint.is_none_or(|footprint| self.booked_memory() + footprint > self.config.capacity.memory);
            let fits = footprint.is_some_and(|footprint| self.could_replace(&next.name, footprint));
            let Some(position) = self.positions.get_mut(&next.name) else { continue };
            position.updating.cramped = cramped;
            match position.brief.leave == Some(next.revision) {
                true if fits => position.move_to(next),
                true => position.unfit = true,
                false => {}
            }
        }
        for position in self.positions.values_mut().filter(|position| position.updating.unproven) {
            let healthy = position.current().any(Instance::is_healthy);
            position.updating.unproven = !healthy;
        }
    }

    /// Whether an instance of `footprint` would fit in place of the present ones, with all that must yield to it gone.
    fn could_replace(&self, app: &AppName, footprint: Mib) -> bool {
        self.position(app).is_some_and(|position| {
            let others = self.booked_memory().saturating_sub(position.memory(&self.config));
            let needed = (others + footprint).saturating_sub(self.config.capacity.memory);
            let (curve, claimant) = (self.curve(), Claimant::of(position.brief.standing, position.quote.priority));
            self.clearance(&curve, needed, (claimant, Some(app)), curve.scale, f64::INFINITY).is_some()
        })
    }

    /// Makes a new position start with the fallback, while its application's latest version is on trial elsewhere.
    pub(super) fn spare_the_trial(&self, position: &mut Position) {
        let fallback = position.app.trial.as_ref().map(|trial| trial.fallback.clone());
        let fits = |fallback: &Arc<App>| {
            self.config.footprint(fallback).is_some_and(|old| self.booked_memory() + old <= self.config.capacity.memory)
        };
        if let Some(fallback) = fallback.filter(fits) {
            position.updating.next = Some(std::mem::replace(&mut position.app, fallback));
        }
    }
}

impl Position {
    /// Takes up a change to the catalogue. A new revision waits for the steward, unless that would protect nothing.
    pub fn revise(&mut self, app: &Arc<App>) {
        if Arc::ptr_eq(app, self.updating.next.as_ref().unwrap_or(&self.app)) {
            return;
        }
        let running =
            || self.instances.iter().filter(|it| it.is_healthy() || it.is_active() && it.reason == Reason::Adopted);
        let rejected = app.rejection.as_ref().and_then(|verdict| verdict.fault.as_ref()).map(|fault| fault.revision);
        let moves = app.revision == self.app.revision
            || app.spec.singleton
            || running().any(|instance| instance.revision == app.revision)
            || running().next().is_none() && app.proven().revision != self.app.revision
            || rejected == Some(self.app.revision)
            || self.updating.unproven
            || self.app.trial.is_some() && !self.needs_weight;
        if moves {
            return self.move_to(app.clone());
        }
        let (revision, spec) = (self.app.revision, self.app.spec.clone());
        self.app = Arc::new(App { revision, spec, trial: None, ..App::clone(app) });
        self.updating.next = Some(app.clone());
    }

    fn move_to(&mut self, app: Arc<App>) {
        let update = |app: &App| app.trial.as_ref().map(|trial| trial.update);
        if app.revision != self.app.revision || update(&app) != update(&self.app) {
            self.updating.evidence.restart(app.revision != self.app.revision);
        }
        if app.revision != self.app.revision {
            let replaces = self.updating.unproven || self.is_serving();
            (self.reason, self.updating.unproven) = (Reason::Update, replaces);
            self.saturation = Saturation::default();
            self.recall_standby(app.revision);
        }
        (self.app, self.updating.next) = (app, None);
    }

    /// Whether it stays although its instance has failed. If it left, the steward would let the next holder fail too.
    pub fn sees_update_through(&self) -> bool {
        self.updating.unproven || self.app.trial.is_some()
    }

    pub fn transition(&self) -> Transition {
        let Updating { next, cramped, .. } = &self.updating;
        Transition {
            revision: next.as_ref().unwrap_or(&self.app).revision,
            awaits_leave: next.is_some(),
            cramped: *cramped && next.is_some() && self.is_serving(),
            laden: self.leaving.laden,
            yields: self.yielding.map(|yielding| yielding.most_loss),
        }
    }
}
