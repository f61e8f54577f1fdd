//! What was changed, and what happened.

use bourse_protocol::{AppName, Change, Edition, MemberId, Rights, Subject, Verdict};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Severity, words};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    /// When it last happened.
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub text: String,
    pub detail: Option<String>,
    /// The key that signed it, if it is an administrator's change.
    pub author: Option<String>,
    pub severity: Option<Severity>,
    pub app: Option<AppName>,
    pub node: Option<MemberId>,
    /// How many repeats it stands for.
    pub times: u32,
}

impl Event {
    pub fn new(at: Timestamp, text: String) -> Self {
        Self { at, text, detail: None, author: None, severity: None, app: None, node: None, times: 1 }
    }
}

impl From<Edition> for Event {
    fn from(Edition { author, at, changes, more }: Edition) -> Self {
        let removed = |name: &AppName| changes.iter().any(|it| matches!(it, Change::Remove { app } if app == name));
        // A removal takes the priority, reservations and freeze with it, which goes without saying.
        let told = changes.iter().filter(|change| match change {
            Change::SetPriority { app, .. } | Change::SetReservations { app, .. } => !removed(app),
            Change::SetFrozen { app: Some(app), .. } => !removed(app),
            Change::SetFallback { .. } => false,
            // A secret's users get new versions with it.
            Change::Apply { .. } => !changes.iter().any(|it| matches!(it, Change::SetSecret { .. })),
            Change::SetHome { app, .. } => !changes.iter().any(|it| it.subject() == Some(Subject::charter(app))),
            _ => true,
        });
        let (apps, mut deeds): (Vec<_>, Vec<_>) = told.map(deed).unzip();
        if changes.iter().all(|change| matches!(change, Change::Apply { .. })) {
            let names: Vec<_> = apps.iter().flatten().map(|app| app.as_str()).collect();
            deeds = vec![format!("applied {}", words::list(&names))];
        }
        deeds.extend((more > 0).then(|| format!("made {}", words::count(more, "more change"))));
        let app = apps.first().copied().flatten().filter(|first| apps.iter().all(|app| *app == Some(first))).cloned();
        Self { app, author: Some(author.clone()), ..Self::new(at, format!("{author} {}", deeds.join(", "))) }
    }
}

fn deed(change: &Change) -> (Option<&AppName>, String) {
    match change {
        Change::Apply { app, .. } => (Some(app), format!("applied {app}")),
        Change::Remove { app } => (Some(app), format!("removed {app}")),
        Change::SetPriority { app, priority: Some(to) } => (Some(app), format!("set the priority of {app} to {to}")),
        Change::SetPriority { app, priority: None } => (Some(app), format!("reset the priority of {app}")),
        Change::SetReservations { app, .. } => (Some(app), format!("changed the reservations of {app}")),
        Change::Judge(Verdict { app, fault: None, .. }) => (Some(app), format!("passed the update of {app}")),
        Change::Judge(Verdict { app, .. }) => (Some(app), format!("rolled the update of {app} back")),
        Change::SetGoal { goal } => (None, format!("set the goal to {goal}")),
        Change::Confirm(Verdict { app, .. }) => (Some(app), format!("confirmed the verdict on {app}")),
        Change::SetFrozen { app, frozen } => {
            let scope = app.as_ref().map_or("the cluster", AppName::as_str);
            (app.as_ref(), format!("{} {scope}", if *frozen { "froze" } else { "unfroze" }))
        }
        Change::SetDrain { name, drain, .. } => {
            (None, format!("{} {name}", if drain.is_some() { "drained" } else { "undrained" }))
        }
        Change::SetCharter { app, charter } if charter.disk.is_some() => (Some(app), format!("gave {app} a disk")),
        Change::MoveMachine(order) => (Some(&order.disk.machine), format!("chose a node for {}", order.disk.machine)),
        Change::DeleteDisks { app, .. } => (Some(app), format!("deleted disks of {app}")),
        Change::NoteBackup { app, .. } => (Some(app), format!("backed {app} up")),
        Change::SetCharter { app, .. } => (Some(app), format!("gave the singleton {app} a home")),
        Change::SetHome { app, .. } => (Some(app), format!("moved the singleton {app}")),
        Change::SetKey(key) if key.power == Rights::Revoked => (None, format!("revoked the key {}", key.name)),
        Change::SetKey(key) => (None, format!("added the key {} ({})", key.name, key.power)),
        Change::Evict(eviction) => (None, format!("evicted the member {:.8}", eviction.member.to_string())),
        other => (None, other.subject().map_or("made a change".to_owned(), |subject| format!("changed {subject}"))),
    }
}
