//! How each machine is doing.

use std::collections::BTreeSet;

use bourse_protocol::{AppName, DiskId, DiskRecord, InstanceState, MemberId, Mib};
use derive_more::Display;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Problem, Severity, View, words};

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct MachineStatus {
    pub name: AppName,
    pub state: MachineState,
    /// Where its disk is.
    pub node: Option<String>,
    pub node_id: Option<MemberId>,
    pub pinned: bool,
    pub moving_to: Option<String>,
    /// Why the last attempt to move it came to nothing.
    pub setback: Option<String>,
    pub cpus: u32,
    pub memory_mib: Mib,
    pub disk_mib: Mib,
    /// What the disk takes on its node. Null while that does not answer.
    pub disk_used_mib: Option<Mib>,
    /// The port that leads to it on every node.
    pub publish: Option<u16>,
    pub needed_by: Vec<AppName>,
    /// When the latest snapshot of this disk was taken off the cluster.
    #[schemars(with = "Option<String>")]
    pub backed_up_at: Option<Timestamp>,
    /// The nodes that keep a disk which a restore or a release replaced.
    pub old_disks: Vec<String>,
    /// The nodes that keep a copy which a failed move left. They delete it by themselves.
    pub stray_disks: Vec<String>,
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum MachineState {
    Running,
    Moving,
    Starting,
    /// Its entry among the applications says why.
    Down,
    /// Only its disk is left.
    Removed,
}

impl MachineStatus {
    pub fn backup_age(&self, now: Timestamp) -> String {
        self.backed_up_at.map_or_else(|| "never".to_owned(), |at| words::age(now.duration_since(at).as_secs()))
    }

    /// Its node, and what keeps it there or takes it away.
    pub fn place(&self) -> String {
        let node = self.node.as_deref().unwrap_or("-");
        match &self.moving_to {
            Some(to) => format!("{node} → {to}"),
            None if self.pinned => format!("{node} (pinned)"),
            None => node.to_owned(),
        }
    }

    pub fn disk_use(&self) -> String {
        self.disk_used_mib.map_or_else(|| self.disk_mib.to_string(), |used| format!("{used} of {}", self.disk_mib))
    }

    pub(crate) fn notices(&self) -> impl Iterator<Item = Problem> {
        let (name, listed) = (&self.name, self.state != MachineState::Removed);
        let unsaved = (listed && self.backed_up_at.is_none())
            .then(|| format!("Machine {name} has one copy of its disk and no backup; `bourse backup` takes one"));
        let setback = self.setback.as_ref().map(|why| format!("Machine {name} has not moved: {why}"));
        let old = (!self.old_disks.is_empty()).then(|| {
            let nodes = words::list(&self.old_disks);
            format!("An old disk of {name} is kept on {nodes}; `bourse remove {name} --old-disks` deletes it")
        });
        let stray = (!self.stray_disks.is_empty()).then(|| {
            let nodes = words::list(&self.stray_disks);
            format!("A failed move left a copy of the disk of {name} on {nodes}; it is deleted on the word of the machine's node")
        });
        let notice =
            move |text| Problem { severity: Severity::Notice, app: listed.then(|| name.clone()), node: None, text };
        [unsaved, setback, old, stray].into_iter().flatten().map(notice)
    }
}

impl View {
    pub(crate) fn machines(&self) -> Vec<MachineStatus> {
        let catalogue = &self.survey.catalogue;
        let listed = catalogue.apps.keys().filter(|name| catalogue.machine(name).is_some());
        let kept = catalogue.disks.keys().filter(|name| self.kept_disk(name).is_some());
        listed.chain(kept).collect::<BTreeSet<_>>().into_iter().map(|name| self.machine_status(name)).collect()
    }

    fn machine_status(&self, name: &AppName) -> MachineStatus {
        let catalogue = &self.survey.catalogue;
        let (app, record) = (catalogue.machine(name), self.kept_disk(name));
        let holder = self.whereabouts(name).map(|(_, node)| node);
        let (machine, report) =
            (app.and_then(|app| app.spec.machine.as_ref()), holder.and_then(|it| self.machine_report(it, name)));
        let (disk, moving_to) = (self.current_disk(name), report.and_then(|report| report.moving_to));
        let nodes_with = |is_listed: &dyn Fn(&DiskRecord, MemberId, &DiskId) -> bool| {
            let disks = self.disks_of(name);
            let disks = disks.filter(|(node, disk)| record.is_some_and(|record| is_listed(record, *node, &disk.id)));
            self.names(disks.map(|(node, _)| node).collect::<BTreeSet<_>>())
        };
        let mut instances = self.app(name.as_str()).into_iter().flat_map(|(_, status)| &status.instances);
        let users = catalogue.all().filter(|user| [user, user.proven()].iter().any(|it| it.spec.needs.contains(name)));
        MachineStatus {
            name: name.clone(),
            state: match app {
                None => MachineState::Removed,
                Some(_) if moving_to.is_some() => MachineState::Moving,
                Some(app) if self.runs(app) => MachineState::Running,
                Some(_) if instances.any(|it| it.state == InstanceState::Starting) => MachineState::Starting,
                Some(_) => MachineState::Down,
            },
            node: holder.map(|node| self.name_of(node)),
            node_id: holder,
            pinned: machine.is_some_and(|machine| machine.node.is_some()),
            moving_to: moving_to.map(|node| self.name_of(node)),
            setback: report.and_then(|report| report.setback.clone()),
            cpus: machine.map_or(0, |machine| machine.cpus),
            memory_mib: app.map_or(Mib(0), |app| app.spec.memory),
            disk_mib: app.map(|app| app.spec.disk()).max(disk.map(|disk| disk.size)).unwrap_or_default(),
            disk_used_mib: disk.map(|disk| disk.allocated),
            publish: machine.and_then(|machine| machine.publish),
            needed_by: users.map(|user| user.name.clone()).collect(),
            backed_up_at: record.and_then(|record| record.backed_up),
            old_disks: nodes_with(&|record, node, disk| {
                disk.charter < record.custody.id && !self.is_chosen(record, node, disk)
            }),
            stray_disks: nodes_with(&|record, node, disk| {
                self.is_stray(record, node, disk) && ![holder, moving_to].contains(&Some(node))
            }),
        }
    }
}

impl crate::Status {
    /// Finds a machine, or the disk of one that was removed, by a name as someone typed it.
    pub fn machine(&self, name: &str) -> Option<&MachineStatus> {
        self.machines.iter().find(|machine| machine.name.as_str().eq_ignore_ascii_case(name.trim()))
    }

    /// Those that take requests, which is all but the machines.
    pub fn web_apps(&self) -> impl Iterator<Item = &crate::AppStatus> {
        self.apps.iter().filter(|app| !app.hosts.is_empty())
    }
}
