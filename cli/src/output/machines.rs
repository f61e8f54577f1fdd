//! Machines, for a terminal.

use bourse_control::{AppStatus, MachineState, MachineStatus, Status, words};
use bourse_protocol::AppName;
use comfy_table::{Cell, Color};

use super::{cell, plain, section, table};

pub fn all(status: &Status) -> Option<String> {
    let headings = ["MACHINE", "STATE", "NODE", ">CPUS", ">MEMORY", ">DISK USED", "LAST BACKUP"];
    (!status.machines.is_empty()).then(|| table(&headings, status.machines.iter().map(|it| row(status, it))))
}

pub fn one(status: &Status, app: &AppStatus, machine: &MachineStatus) -> String {
    let users: Vec<_> = machine.needed_by.iter().map(AppName::as_str).collect();
    let facts = [
        Some(format!("node      {}", machine.place())),
        Some(format!("size      {} and {}", words::count(machine.cpus as usize, "CPU"), machine.memory_mib)),
        Some(format!("disk      {}", machine.disk_use())),
        Some(format!("backup    {}", machine.backup_age(status.at))),
        machine.publish.map(|port| format!("port      {port}, on every node")),
        (!users.is_empty()).then(|| format!("needed by {}", words::list(&users))),
        app.frozen.then(|| "moves     frozen".to_owned()),
        machine.setback.as_ref().map(|why| format!("last move {why}")),
    ];
    section(&plain(app.verdict()), facts.into_iter().flatten()).unwrap_or_default()
}

fn row(status: &Status, machine: &MachineStatus) -> [Cell; 7] {
    let colour = match machine.state {
        MachineState::Running => Color::Green,
        MachineState::Moving | MachineState::Starting => Color::Yellow,
        MachineState::Down => Color::Red,
        MachineState::Removed => Color::DarkGrey,
    };
    [
        cell(&machine.name),
        cell(machine.state).fg(colour),
        cell(machine.place()),
        cell(machine.cpus),
        cell(machine.memory_mib),
        cell(machine.disk_use()),
        cell(machine.backup_age(status.at)),
    ]
}
