//! What administrators have asked for.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    AppName, AppSpec, Cores, Custody, DiskRecord, Drain, Goal, MemberId, Priority, Revision, Roster, Sleeper, Trial,
    Verdict, Worth,
};

/// The catalogue as it stands, with every change merged.
///
/// An application that did not change keeps its `Arc` from one catalogue to the next, so comparing two is cheap.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalogue {
    pub apps: BTreeMap<AppName, Arc<App>>,
    #[serde(default)]
    pub services: BTreeMap<AppName, Arc<App>>,
    /// Those that run on a schedule.
    #[serde(default)]
    pub jobs: BTreeMap<AppName, Arc<App>>,
    /// Of every machine that there is or has been.
    #[serde(default)]
    pub disks: BTreeMap<AppName, DiskRecord>,
    /// The nodes that are to be empty.
    #[serde(default)]
    pub drains: BTreeMap<MemberId, Drain>,
    /// Whether voluntary moves are stopped for every application.
    #[serde(default)]
    pub frozen: bool,
    #[serde(default)]
    pub goal: Goal,
    /// The nodes that have switched off, or are about to.
    #[serde(default)]
    pub sleepers: BTreeMap<MemberId, Sleeper>,
}

impl Catalogue {
    pub fn is_frozen(&self, app: &App) -> bool {
        self.frozen || app.frozen
    }

    /// The sleepers that are not up.
    pub fn asleep<'a>(&'a self, roster: &'a Roster) -> impl Iterator<Item = (MemberId, &'a Sleeper)> {
        self.sleepers.iter().map(|(node, sleeper)| (*node, sleeper)).filter(|(node, _)| !roster.is_up(*node))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct App {
    pub name: AppName,
    pub revision: Revision,
    pub spec: AppSpec,
    /// Set by `bourse priority`; it overrides the manifest.
    pub priority: Option<Priority>,
    pub reservations: Vec<Reservation>,
    /// Whether its own voluntary moves are stopped.
    #[serde(default)]
    pub frozen: bool,
    #[serde(default)]
    pub trial: Option<Trial>,
    /// Why its latest manifest is not in force. `spec` is then that manifest's fallback.
    #[serde(default)]
    pub rejection: Option<Arc<Verdict>>,
    /// The verdict on its latest manifest, until an administrator has confirmed it.
    #[serde(default)]
    pub unconfirmed: Option<Arc<Verdict>>,
    /// Set if it is or was a singleton.
    #[serde(default)]
    pub custody: Option<Custody>,
}

impl App {
    pub fn new(name: AppName, revision: Revision, spec: AppSpec) -> Self {
        Self {
            name,
            revision,
            spec,
            priority: None,
            reservations: Vec::new(),
            frozen: false,
            trial: None,
            rejection: None,
            unconfirmed: None,
            custody: None,
        }
    }

    /// The latest version that is not on trial.
    pub fn proven(&self) -> &Self {
        self.trial.as_ref().map_or(self, |trial| &trial.fallback)
    }

    pub fn worth(&self) -> Worth {
        self.priority.map_or(self.spec.worth, Worth::Priority)
    }
}

/// Warm capacity booked for a period. While it lasts it raises the application's minimums.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reservation {
    #[schemars(with = "String")]
    pub from: Timestamp,
    #[schemars(with = "String")]
    pub until: Timestamp,
    pub cpu: Cores,
    pub instances: u32,
}
