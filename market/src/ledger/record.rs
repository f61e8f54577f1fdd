//! What an administrator signs.

use std::collections::BTreeMap;

use bourse_protocol::{AppSpec, Change, Digest, Program, PublicKey, Revision, Statement, Subject, cbor};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::revision::{is_read_in_part, revision};

/// How far a serial may be ahead of its author's clock. A member that lied could otherwise use up all the numbers.
pub(super) const MILLENNIUM_MS: u64 = 1000 * 365 * 86_400 * 1000;

/// Changes that are made together or not at all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// Higher than that of every record that its author saw. Within that rule it follows the author's clock, in
    /// milliseconds, so that of two concurrent changes the later usually wins.
    pub serial: u64,
    pub at: Timestamp,
    pub edits: Vec<Edit>,
}

impl Record {
    pub(super) fn is_verdict(&self) -> bool {
        matches!(&self.edits[..], [edit] if edit.subject.is_verdict())
    }

    pub(super) fn is_own_sleep(&self, signer: PublicKey) -> bool {
        matches!(&self.edits[..], [edit] if edit.subject == Subject::sleep(signer.member_id()))
    }
}

impl Statement for Record {
    const PURPOSE: &str = "bourse record";
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edit {
    pub subject: Subject,
    /// The latest record on the subject that the author saw.
    pub supersedes: Option<Digest>,
    /// Encoded apart, so that one unreadable change does not hide the others.
    #[serde(with = "serde_bytes")]
    pub change: Vec<u8>,
    /// Of the manifest in it. The author says, since members of other versions might each work out another.
    pub revision: Option<Revision>,
}

impl Edit {
    pub(super) fn read(&self) -> Option<Change> {
        let mut change: Change = cbor::decode(&self.change).ok()?;
        // If instances are to be started with a setting that is lost on this member, it must leave them to others.
        if manifest_in(&change).map(revision) != self.revision
            && is_read_in_part(&self.change, &change)
            && let Change::Apply { spec, .. } | Change::SetFallback { spec, .. } = &mut change
        {
            spec.program = Program::Unknown;
        }
        (change.subject().as_ref() == Some(&self.subject)).then_some(change)
    }

    pub(super) fn is_read_in_full(&self) -> bool {
        self.read().is_some_and(|change| !is_read_in_part(&self.change, &change))
    }
}

fn manifest_in(change: &Change) -> Option<&AppSpec> {
    match change {
        Change::Apply { spec, .. } | Change::SetFallback { spec, .. } => Some(spec),
        _ => None,
    }
}

/// What an author has to know of a ledger in order to supersede it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Basis {
    pub serial: u64,
    pub latest: BTreeMap<Subject, Digest>,
}

/// Changes that are yet to be signed. Of several to one subject, the last counts.
pub struct Draft(BTreeMap<Subject, Change>);

impl Draft {
    pub fn new(changes: impl IntoIterator<Item = Change>) -> Self {
        let with_consequences = changes.into_iter().flat_map(|change| match &change {
            Change::Remove { app } => vec![
                Change::SetPriority { app: app.clone(), priority: None },
                Change::SetReservations { app: app.clone(), reservations: Vec::new() },
                Change::SetFrozen { app: Some(app.clone()), frozen: false },
                change,
            ],
            _ => vec![change],
        });
        Self(with_consequences.filter_map(|change| Some((change.subject()?, change))).collect())
    }

    pub fn subjects(&self) -> Vec<Subject> {
        self.0.keys().cloned().collect()
    }

    pub fn record(self, basis: &Basis, at: Timestamp) -> Record {
        let clock = u64::try_from(at.as_millisecond()).unwrap_or(0);
        let edit = |(subject, change)| Edit {
            supersedes: basis.latest.get(&subject).copied(),
            subject,
            change: cbor::encode(&change),
            revision: manifest_in(&change).map(revision),
        };
        let serial = basis.serial.saturating_add(1).clamp(clock, clock + MILLENNIUM_MS);
        Record { serial, at, edits: self.0.into_iter().map(edit).collect() }
    }
}
