//! What is in force, in a form that another cluster can take.

use bourse_protocol::{App, Change, Goal, Subject};

use super::Ledger;

impl Ledger {
    /// The changes that would give an empty ledger what this one has, but for its keys, trials and history, and all
    /// that names a member.
    pub fn changes(&self) -> Vec<Change> {
        let sets_something = |change: &&Change| match change {
            Change::Apply { .. } | Change::Remove { .. } | Change::SetFallback { .. } | Change::Judge(_) => false,
            Change::SetKey(_) | Change::Evict(_) | Change::SetDrain { .. } | Change::Confirm(_) => false,
            Change::MoveMachine(_) | Change::DeleteDisks { .. } | Change::NoteBackup { .. } => false,
            Change::SetCharter { .. } | Change::SetHome { .. } | Change::SetSleep { .. } | Change::Unknown => false,
            Change::SetFrozen { frozen, .. } => *frozen,
            Change::SetGoal { goal } => *goal != Goal::default(),
            Change::SetPriority { priority, .. } => priority.is_some(),
            Change::SetReservations { reservations, .. } => !reservations.is_empty(),
            Change::SetSecret { .. } => false,
        };
        let apply = |app: &App| Change::Apply { app: app.name.clone(), spec: Box::new(app.spec.clone()) };
        let others = self.topics.keys().filter_map(|subject| self.in_force(subject)).filter(sets_something).cloned();
        self.catalogue.all().map(|app| apply(app.proven())).chain(others).chain(self.proven_secrets()).collect()
    }

    /// A subject whose latest version this Bourse cannot read in full, so that [`Self::changes`] would lose something.
    pub fn unreadable(&self) -> Option<Subject> {
        let records = self.listed.iter().filter_map(|(digest, listed)| Some((*digest, listed.record.open()?)));
        let mut latest = records.flat_map(|(digest, record)| {
            let edits = record.edits.into_iter();
            edits.filter(move |edit| self.latest(&edit.subject).is_some_and(|stamp| stamp.record == digest))
        });
        // Any member can write these, and no copy has them.
        let is_members = |subject: &Subject| subject.is_sleep() || subject.is_verdict();
        latest.find(|edit| !is_members(&edit.subject) && !edit.is_read_in_full()).map(|edit| edit.subject)
    }
}
