//! Changes to the catalogue, who may make them, and their history.

use std::collections::BTreeSet;

use derive_more::Display;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    AppName, AppSpec, Charter, CharterId, Digest, Drain, Goal, MemberId, MoveOrder, Priority, PublicKey, Reservation,
    SecretName, SecretValue, Sleeper, Verdict,
};

/// One change to the catalogue. An administrator signs it, unless it is a verdict or a node's word on its own sleep.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "change", rename_all = "snake_case")]
pub enum Change {
    Apply {
        app: AppName,
        spec: Box<AppSpec>,
    },
    /// Puts the manifest in the same record on trial, with this to go back to.
    SetFallback {
        app: AppName,
        spec: Box<AppSpec>,
    },
    Judge(Verdict),
    /// Makes a verdict final.
    Confirm(Verdict),
    /// Takes the application's priority, reservations and freeze with it.
    Remove {
        app: AppName,
    },
    /// `None` goes back to the manifest's.
    SetPriority {
        app: AppName,
        priority: Option<Priority>,
    },
    SetReservations {
        app: AppName,
        reservations: Vec<Reservation>,
    },
    /// For one application, or else for the cluster.
    SetFrozen {
        app: Option<AppName>,
        frozen: bool,
    },
    SetGoal {
        goal: Goal,
    },
    /// `None` lets the node trade again.
    SetDrain {
        node: MemberId,
        /// What the node was called, for history.
        name: String,
        drain: Option<Drain>,
    },
    /// `None` once the node is awake.
    SetSleep {
        node: MemberId,
        sleeper: Option<Box<Sleeper>>,
    },
    /// Creates a singleton's title anew.
    SetCharter {
        app: AppName,
        charter: Charter,
    },
    /// Says which node should have it.
    SetHome {
        app: AppName,
        node: MemberId,
    },
    MoveMachine(MoveOrder),
    /// Deletes a machine's disks of this charter and of all before it.
    DeleteDisks {
        app: AppName,
        charter: CharterId,
    },
    /// Says that a snapshot of a machine's disk was taken off the cluster.
    NoteBackup {
        app: AppName,
        charter: CharterId,
        at: Timestamp,
    },
    /// `None` removes it. History shows every value as `None`.
    SetSecret {
        name: SecretName,
        value: Option<SecretValue>,
        /// Drawn at random, so that the revisions of its users change and tell nothing of the value.
        version: u64,
    },
    /// Adds or revokes a named key. Only the cluster's first key may.
    SetKey(NamedKey),
    Evict(Eviction),
    #[serde(other)]
    Unknown,
}

impl Change {
    pub fn subject(&self) -> Option<Subject> {
        Some(match self {
            Self::Apply { app, .. } | Self::Remove { app } => Subject::manifest(app),
            Self::SetPriority { app, .. } => Subject::priority(app),
            Self::SetReservations { app, .. } => Subject::reservations(app),
            Self::SetFallback { app, .. } => Subject::fallback(app),
            Self::Judge(verdict) => Subject::verdict(&verdict.app, verdict.update),
            Self::Confirm(verdict) => Subject::confirmation(&verdict.app),
            Self::SetFrozen { app, .. } => Subject::freeze(app.as_ref()),
            Self::SetGoal { .. } => Subject("goal/*".to_owned()),
            Self::SetDrain { node, .. } => Subject(format!("drain/{node}")),
            Self::SetSleep { node, .. } => Subject::sleep(*node),
            Self::SetCharter { app, .. } => Subject::charter(app),
            Self::SetHome { app, .. } => Subject::home(app),
            Self::MoveMachine(order) => Subject::home(&order.disk.machine),
            Self::DeleteDisks { app, .. } => Subject::disks(app),
            Self::NoteBackup { app, .. } => Subject::backup(app),
            Self::SetSecret { name, .. } => Subject::secret(name),
            Self::SetKey(named) => Subject::key(named.key),
            Self::Evict(eviction) => Subject(format!("eviction/{}", eviction.member)),
            Self::Unknown => return None,
        })
    }
}

/// What a change is about, as `kind/name`. Of the changes to one subject, one is in force.
///
/// It is text so that a member can order and relay changes of a kind that it does not know.
#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subject(pub String);

impl Subject {
    pub fn manifest(app: &AppName) -> Self {
        Self(format!("manifest/{app}"))
    }

    pub fn priority(app: &AppName) -> Self {
        Self(format!("priority/{app}"))
    }

    pub fn reservations(app: &AppName) -> Self {
        Self(format!("reservations/{app}"))
    }

    pub fn fallback(app: &AppName) -> Self {
        Self(format!("fallback/{app}"))
    }

    pub fn verdict(app: &AppName, update: Digest) -> Self {
        Self(format!("verdict/{app}/{update}"))
    }

    pub fn confirmation(app: &AppName) -> Self {
        Self(format!("confirmation/{app}"))
    }

    pub fn freeze(app: Option<&AppName>) -> Self {
        Self(format!("freeze/{}", app.map_or("*", AppName::as_str)))
    }

    pub fn sleep(node: MemberId) -> Self {
        Self(format!("sleep/{node}"))
    }

    pub fn is_sleep(&self) -> bool {
        self.0.starts_with("sleep/")
    }

    pub fn charter(app: &AppName) -> Self {
        Self(format!("charter/{app}"))
    }

    pub fn home(app: &AppName) -> Self {
        Self(format!("home/{app}"))
    }

    pub fn disks(app: &AppName) -> Self {
        Self(format!("disks/{app}"))
    }

    pub fn backup(app: &AppName) -> Self {
        Self(format!("backup/{app}"))
    }

    pub fn secret(name: &SecretName) -> Self {
        Self(format!("secret/{name}"))
    }

    pub fn is_secret(&self) -> bool {
        self.0.starts_with("secret/")
    }

    pub fn key(key: PublicKey) -> Self {
        Self(format!("key/{}", key.fingerprint()))
    }

    pub fn is_key(&self) -> bool {
        self.0.starts_with("key/")
    }

    pub fn is_priority(&self) -> bool {
        self.0.starts_with("priority/")
    }

    /// Whether it is about where applications run, and not what they run.
    pub fn is_operation(&self) -> bool {
        self.is_priority()
            || ["drain/", "home/", "freeze/", "goal/", "sleep/"].iter().any(|kind| self.0.starts_with(kind))
    }

    /// The application, if it is about a fallback.
    pub fn fallback_of(&self) -> Option<AppName> {
        self.0.strip_prefix("fallback/")?.parse().ok()
    }

    pub fn is_verdict(&self) -> bool {
        self.0.starts_with("verdict/")
    }
}

/// A key to which the cluster's first key has delegated some of its power.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NamedKey {
    pub name: String,
    pub key: PublicKey,
    pub power: Rights,
    /// Once it is revoked, the only records of its that still count. A date would not do: its holder could backdate.
    pub honoured: BTreeSet<Digest>,
}

/// What a named key may change.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rights {
    /// Everything but keys.
    #[display("admin")]
    Admin,
    /// Priorities, drains, freezes, the goal and wakes.
    #[display("operations")]
    Operations,
    #[display("priorities")]
    Priorities,
    #[display("revoked")]
    Revoked,
    #[serde(other)]
    #[display("unknown")]
    Unknown,
}

/// Shuts a member out for good, and replaces the join token that it knows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Eviction {
    pub member: MemberId,
    /// The tokens' fingerprints. The new token itself goes from member to member, never into the catalogue.
    pub old_token: Digest,
    pub new_token: Digest,
    /// Those who may collect the new token, however long they have been away.
    pub remaining: BTreeSet<MemberId>,
}

/// Changes that an administrator made together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edition {
    /// The name of the key that signed them.
    pub author: String,
    /// By the author's clock.
    pub at: Timestamp,
    /// The first few.
    pub changes: Vec<Change>,
    /// How many more there were.
    pub more: usize,
}

/// One entry in a subject's history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    /// The signed record that it came in.
    pub record: Digest,
    /// The name of the key that signed it.
    pub author: String,
    /// By the author's clock.
    pub at: Timestamp,
    pub change: Change,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    InForce,
    /// Replaced by someone who had seen it.
    Superseded,
    /// Beaten by a change whose author had not seen it.
    Lost,
    /// Written by a newer version of Bourse, so an earlier change stays in force on this member.
    #[serde(other)]
    Unreadable,
}
