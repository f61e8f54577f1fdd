//! Which of a manifest and its fallback is in force.
//!
//! Any member may judge a trial, so a verdict has as little power as will do. It is about one update that an
//! administrator put on trial, and is forgotten with it. A pass beats a failure, so an outcome changes at most once,
//! and only to what the administrator asked for. A confirmation, which only an administrator can sign, beats both.

use std::sync::Arc;

use bourse_protocol::{App, AppName, Change, Digest, Subject, Trial, Verdict};
use jiff::Timestamp;

use super::topic::{InForce, Stamp};
use super::{Basis, Draft, Ledger, Record, Refusal};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    Open,
    Failed,
    /// It passed, or an administrator ended it.
    Accepted,
}

impl Ledger {
    /// The record for a node to sign, unless the trial is over.
    pub fn verdict_record(&self, verdict: Verdict, at: Timestamp) -> Option<Record> {
        self.catalogue.apps.get(&verdict.app)?.trial.as_ref().filter(|trial| trial.update == verdict.update)?;
        let serial = self.serial_for(&verdict)?;
        Some(Record { serial, ..Draft::new([Change::Judge(verdict)]).record(&Basis::default(), at) })
    }

    /// Checks a record that no administrator signed.
    pub(super) fn admit_verdict(&self, record: Record) -> Result<Record, Refusal> {
        let [edit] = &record.edits[..] else { return Err(Refusal::UnknownKey) };
        let Some(Change::Judge(verdict)) = edit.read() else { return Err(Refusal::UnknownKey) };
        match self.serial_for(&verdict) {
            Some(serial) if serial == record.serial => Ok(record),
            Some(_) => Err(Refusal::Forged),
            None => Err(Refusal::NoSuchTrial),
        }
    }

    /// Drops the verdicts on an update that has left the history of `subject`.
    pub(super) fn forget_trial(&mut self, subject: &Subject, update: Digest) {
        let verdicts = subject.fallback_of().and_then(|app| self.topics.remove(&Subject::verdict(&app, update)));
        verdicts.into_iter().flat_map(|topic| topic.history).for_each(|stamp| self.release(stamp.record));
    }

    /// Takes an application as its latest manifest has it, and puts it on trial or rolls it back if that is due.
    pub(super) fn judged(&self, app: App) -> App {
        let applied = self.current(&Subject::manifest(&app.name)).map(|manifest| manifest.stamp);
        let named = self.current(&Subject::fallback(&app.name)).filter(|fallback| Some(fallback.stamp) == applied);
        let Some(InForce { stamp, change: Change::SetFallback { spec, .. }, revision, .. }) = named else { return app };
        let fallback =
            App { revision: self.revision_of(spec, *revision, Some(&app.name)), spec: (**spec).clone(), ..app.clone() };
        let Some((verdict, confirmed)) = self.outcome(&app.name, stamp.record) else {
            return App { trial: Some(Trial { update: stamp.record, fallback: Arc::new(fallback) }), ..app };
        };
        let verdict = Arc::new(verdict.clone());
        let unconfirmed = (!confirmed).then(|| verdict.clone());
        match verdict.fault {
            Some(_) => App { rejection: Some(verdict), unconfirmed, ..fallback },
            None => App { unconfirmed, ..app },
        }
    }

    /// How the trial that began with `update` stands. One that replaces it before its verdict carries it on.
    pub(super) fn standing_since(&self, app: &AppName, update: Stamp) -> Standing {
        let history = |subject| self.topics.get(&subject).map_or(&[][..], |topic| &topic.history);
        let (applied, tried) = (history(Subject::manifest(app)), history(Subject::fallback(app)));
        let Some(place) = applied.iter().position(|stamp| *stamp == update) else { return Standing::Accepted };
        for stamp in applied[..=place].iter().rev() {
            match self.outcome(app, stamp.record) {
                _ if !tried.contains(stamp) => return Standing::Accepted,
                Some((Verdict { fault: Some(_), .. }, _)) => return Standing::Failed,
                Some(_) => return Standing::Accepted,
                None => {}
            }
        }
        Standing::Open
    }

    /// The verdict that stands, and whether it is confirmed.
    fn outcome(&self, app: &AppName, update: Digest) -> Option<(&Verdict, bool)> {
        match (self.in_force(&Subject::confirmation(app)), self.in_force(&Subject::verdict(app, update))) {
            (Some(Change::Confirm(verdict)), _) if verdict.update == update => Some((verdict, true)),
            (_, Some(Change::Judge(verdict))) => Some((verdict, false)),
            _ => None,
        }
    }

    /// The only serial that a verdict may have, which is what ranks a pass above a failure.
    fn serial_for(&self, verdict: &Verdict) -> Option<u64> {
        let tried = &self.topics.get(&Subject::fallback(&verdict.app))?.history;
        let update = tried.iter().find(|stamp| stamp.record == verdict.update)?;
        Some(update.serial.saturating_add(1 + u64::from(verdict.fault.is_none())))
    }
}
