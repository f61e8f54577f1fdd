//! What administrators have asked for.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{AppName, AppSpec, Cores, Priority, Revision, Worth};

/// The catalogue as it stands, with every change merged.
///
/// An application that did not change keeps its `Arc` from one catalogue to the next, so comparing two is cheap.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalogue {
    pub apps: BTreeMap<AppName, Arc<App>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct App {
    pub name: AppName,
    pub revision: Revision,
    pub spec: AppSpec,
    /// Set by `bourse priority`; it overrides the manifest.
    pub priority: Option<Priority>,
    pub reservations: Vec<Reservation>,
}

impl App {
    pub fn new(name: AppName, revision: Revision, spec: AppSpec) -> Self {
        Self { name, revision, spec, priority: None, reservations: Vec::new() }
    }

    pub fn worth(&self) -> Worth {
        self.priority.map_or(self.spec.worth, Worth::Priority)
    }
}

/// Warm capacity booked for a period. While it lasts it raises the application's minimums.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reservation {
    pub from: Timestamp,
    pub until: Timestamp,
    pub cpu: Cores,
    pub instances: u32,
}

/// One change to the catalogue. An administrator signs it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "change", rename_all = "snake_case")]
pub enum Change {
    Apply {
        app: AppName,
        spec: Box<AppSpec>,
    },
    /// Takes the application's priority and reservations with it.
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
    #[serde(other)]
    Unknown,
}
