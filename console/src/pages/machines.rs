//! Machines: the list of them, and what one's page has that an application's has not.

use axum::Form;
use axum::extract::Path;
use axum::response::Response;
use bourse_control::{MachineState, MachineStatus, Severity, words};
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::Page;
use super::listing::{Column, is_wanted, table};
use super::parts::{app_link, card, figure, sentence, tone};

#[derive(Deserialize)]
pub struct Submitted {
    /// If it is empty, the node that bids best.
    #[serde(default)]
    node: String,
}

pub async fn order_move(page: Page, Path(name): Path<String>, Form(Submitted { node }): Form<Submitted>) -> Response {
    let order = async {
        page.console.watcher.move_machine(&name, Some(node.trim()).filter(|node| !node.is_empty())).await?;
        Ok(format!("/apps/{}", page.view.app(&name)?.0.name))
    };
    page.then_go(order.await)
}

/// A machine, and its last backup's age in words.
type Row<'a> = (&'a MachineStatus, String);

pub fn list(page: &Page) -> Markup {
    let columns: [Column<Row>; _] = [
        Column::new("Name", "", |a, b| a.0.name.cmp(&b.0.name), |(machine, _)| name(machine)),
        Column::new(
            "State",
            "",
            |a, b| a.0.state.to_string().cmp(&b.0.state.to_string()),
            |(machine, _)| state(machine),
        ),
        Column::new("Node", "", |a, b| a.0.place().cmp(&b.0.place()), |row| html! { (row.0.place()) }),
        Column::new(
            "Memory",
            "number wide",
            |a, b| b.0.memory_mib.cmp(&a.0.memory_mib),
            |row| html! { (row.0.memory_mib) },
        ),
        Column::new(
            "Disk used",
            "number wide",
            |a, b| b.0.disk_used_mib.cmp(&a.0.disk_used_mib),
            |row| html! { (row.0.disk_use()) },
        ),
        Column::new("Last backup", "", |a, b| a.0.backed_up_at.cmp(&b.0.backed_up_at), |(_, age)| html! { (age) }),
    ];
    let status = &page.view.status;
    let wanted = status.machines.iter().filter(|machine| is_wanted(&page.choices, [machine.name.as_str()]));
    let rows: Vec<Row> = wanted.map(|machine| (machine, machine.backup_age(status.at))).collect();
    html! { @if !rows.is_empty() { (card("Machines", table(&page.choices, &columns, rows.iter().collect()))) } }
}

fn name(machine: &MachineStatus) -> Markup {
    html! { @if machine.state == MachineState::Removed { (machine.name) } @else { (app_link(&machine.name)) } }
}

fn state(machine: &MachineStatus) -> Markup {
    let severity = (machine.state == MachineState::Down).then_some(Severity::Critical);
    html! { span.state.(tone(severity)) { (machine.state) } }
}

pub fn figures(page: &Page, machine: &MachineStatus) -> Markup {
    let users: Vec<_> = machine.needed_by.iter().map(|user| user.as_str()).collect();
    let used = machine.disk_used_mib.map_or_else(|| "–".to_owned(), |used| used.to_string());
    let published = machine.publish.map_or_else(|| "–".to_owned(), |port| port.to_string());
    html! {
        dl.figures {
            (figure("Node", machine.place(), machine.state.to_string()))
            (figure("Memory", machine.memory_mib.to_string(), format!("and {}", words::count(machine.cpus as usize, "CPU"))))
            (figure("Disk used", used, format!("of {}", machine.disk_mib)))
            (figure("Last backup", machine.backup_age(page.view.status.at), "its disk has one copy"))
            (figure("Needed by", users.len(), words::list(&users)))
            (figure("Published port", published, "on every node"))
        }
    }
}

pub fn form(page: &Page, machine: &MachineStatus) -> Markup {
    html! {
        form.order #move method="post" action={ "/apps/" (machine.name) "/move" } {
            p {
                @if let Some(to) = &machine.moving_to { strong { "It is being copied to " (to) ". " } }
                @else if let Some(why) = &machine.setback { span.alarming { (sentence(why)) ". " } }
                @if machine.pinned { "It is pinned to its node." }
                @else { span.quiet { "It runs on while it moves, but its open connections are closed." } }
            }
            @if page.may_change() && !machine.pinned {
                input name="node" aria-label="The node to move it to" placeholder="The best bid";
                button { "Move" }
            }
        }
    }
}
