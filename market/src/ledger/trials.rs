//! Which of a manifest and its fallback is in force.

use std::sync::Arc;

use bourse_protocol::{App, Change, Subject, Trial, Verdict};
use jiff::Timestamp;

use super::topic::InForce;
use super::{Basis, Draft, Ledger, Record};

impl Ledger {
    /// The record for a node to sign, unless the trial is over.
    ///
    /// It has the serial of the update, so that a late verdict never displaces that of a later update.
    pub fn verdict_record(&self, verdict: Verdict, at: Timestamp) -> Option<Record> {
        self.catalogue.apps.get(&verdict.app)?.trial.as_ref().filter(|trial| trial.update == verdict.update)?;
        let serial = self.current(&Subject::manifest(&verdict.app))?.stamp.serial;
        Some(Record { serial, ..Draft::new([Change::Judge(verdict)]).record(&Basis::default(), at) })
    }

    /// Takes an application as its latest manifest has it, and puts it on trial or rolls it back if that is due.
    pub(super) fn judged(&self, app: App) -> App {
        let applied = self.current(&Subject::manifest(&app.name)).map(|manifest| manifest.stamp);
        let named = self.current(&Subject::fallback(&app.name)).filter(|fallback| Some(fallback.stamp) == applied);
        let Some(InForce { stamp, change: Change::SetFallback { spec, .. }, .. }) = named else { return app };
        let fallback = App { revision: self.revision_of(spec), spec: (**spec).clone(), ..app.clone() };
        match self.in_force(&Subject::verdict(&app.name)) {
            Some(Change::Judge(verdict)) if verdict.update == stamp.record => match verdict.fault {
                Some(_) => App { rejection: Some(Arc::new(verdict.clone())), ..fallback },
                None => app,
            },
            _ => App { trial: Some(Trial { update: stamp.record, fallback: Arc::new(fallback) }), ..app },
        }
    }

    fn current(&self, subject: &Subject) -> Option<&InForce> {
        self.topics.get(subject)?.in_force.as_ref()
    }
}
