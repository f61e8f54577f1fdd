//! Judging a new version on the one node that runs it.

use bourse_protocol::{Fault, InstanceId, Moment, Revision, Verdict};

use super::Trader;
use super::instance::{Instance, Phase};
use super::position::Position;
use crate::context::Context;
use crate::tuning::{BASELINE_REQUESTS, ERROR_EVIDENCE, ERROR_MARGIN, QUICK_FAILURE, TRIAL_EXTENSION, TRIAL_TIME};

/// In bytes, so that a verdict is never too large for the catalogue.
const LONGEST_DETAIL: usize = 8 << 10;

#[derive(Clone, Copy, Default)]
struct Replies {
    completed: f64,
    errors: f64,
}

#[derive(Default)]
pub struct Evidence {
    /// The latest replies of the version that is not on trial, and all those of the one that is.
    baseline: Replies,
    trial: Replies,
    had_second_chance: bool,
    fault: Option<(InstanceId, String)>,
    /// When the verdict is next given, should it not have taken effect.
    repeat: Moment,
}

impl Evidence {
    pub fn restart(&mut self, new_revision: bool) {
        let trial = if new_revision { Replies::default() } else { self.trial };
        *self = Self { baseline: self.baseline, trial, ..Self::default() };
    }

    /// How many more errors there were than the old version would excuse, and how many chance could account for.
    fn excess(&self) -> (f64, f64) {
        let usual = self.baseline.errors / self.baseline.completed.max(1.0);
        let excused = (2.0 * usual + ERROR_MARGIN).min((1.0 + usual) / 2.0) * self.trial.completed;
        (self.trial.errors - excused, ERROR_EVIDENCE.max(2.0 * excused.sqrt()))
    }

    fn describe(&self) -> String {
        let Replies { completed, errors } = self.trial;
        let before = 100.0 * self.baseline.errors / self.baseline.completed.max(1.0);
        format!("{errors:.0} of its first {completed:.0} requests failed, against {before:.0}% before")
    }
}

impl Trader {
    pub(super) fn judge_trials(&mut self) {
        for position in self.positions.values_mut().filter(|position| !position.is_leaving()) {
            if let Some(verdict) = position.verdict(&mut self.context) {
                self.context.pronounce(verdict, &mut position.updating.evidence.repeat);
            }
        }
    }
}

impl Position {
    pub fn count_replies(&mut self, completed: f64, errors: f64) {
        let on_trial = self.app.trial.is_some() && self.current().any(Instance::is_healthy);
        let Evidence { baseline, trial, .. } = &mut self.updating.evidence;
        let kept = if on_trial { 1.0 } else { BASELINE_REQUESTS / (BASELINE_REQUESTS + completed) };
        let replies = if on_trial { trial } else { baseline };
        *replies = Replies { completed: replies.completed * kept + completed, errors: replies.errors * kept + errors };
    }

    pub fn note_failure(&mut self, now: Moment, ended: &Instance, detail: &str) {
        let evidence = &mut self.updating.evidence;
        let may_be_chance = ended.phase == Phase::Starting && now - ended.since < QUICK_FAILURE;
        if self.app.trial.is_some() && (std::mem::replace(&mut evidence.had_second_chance, true) || !may_be_chance) {
            evidence
                .fault
                .get_or_insert_with(|| (ended.id, detail[..detail.floor_char_boundary(LONGEST_DETAIL)].to_owned()));
        }
    }

    fn verdict(&mut self, context: &mut Context) -> Option<Verdict> {
        let update = self.app.trial.as_ref()?.update;
        let healthy = self.current().find(|instance| instance.is_healthy()).map(|it| (it.id, it.since));
        let evidence = &mut self.updating.evidence;
        if evidence.fault.is_none() {
            let (instance, since) = healthy?;
            let (excess, chance) = evidence.excess();
            let end = since + self.app.spec.trial.unwrap_or(TRIAL_TIME);
            if excess >= chance {
                evidence.fault = Some((instance, evidence.describe()));
            } else if !context.reached(if excess > 0.0 { end + TRIAL_EXTENSION } else { end }) {
                return None;
            }
        }
        let fault = evidence.fault.clone().map(|(instance, detail)| Fault {
            revision: self.app.revision,
            tried: Some((context.id, instance)),
            detail,
        });
        Some(Verdict { app: self.app.name.clone(), update, fault })
    }

    /// The revision whose drained instances are kept until the verdict, so that going back takes no start.
    pub fn standby(&self) -> Option<Revision> {
        self.app
            .trial
            .as_ref()
            .filter(|_| !self.is_leaving() && !self.app.spec.singleton)
            .map(|trial| trial.fallback.revision)
    }

    pub fn recall_standby(&mut self, revision: Revision) {
        if self.standby() == Some(revision) {
            let drained =
                |it: &&mut Instance| it.phase == Phase::Draining && it.revision == revision && it.address.is_some();
            self.instances.iter_mut().filter(drained).for_each(|instance| instance.phase = Phase::Healthy);
        }
    }
}
