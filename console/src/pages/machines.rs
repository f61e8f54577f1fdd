//! Machines: the list of them, and what one's page has that an application's has not.

use axum::Form;
use axum::extract::Path;
use axum::response::Response;
use bourse_control::{MachineState, MachineStatus, Severity, words};
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::Page;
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

pub fn list(page: &Page) -> Markup {
    let status = &page.view.status;
    html! {
        @if !status.machines.is_empty() {
            (card("Machines", html! { div.scroll { table {
                thead { tr {
                    th { "Name" } th { "State" } th { "Node" } th.number.wide { "Memory" } th.number.wide { "Disk used" }
                    th { "Last backup" }
                } }
                tbody { @for machine in &status.machines {
                    tr {
                        td { @if machine.state == MachineState::Removed { (machine.name) } @else { (app_link(&machine.name)) } }
                        td { span.state.(tone((machine.state == MachineState::Down).then_some(Severity::Critical))) { (machine.state) } }
                        td { (machine.place()) }
                        td.number.wide { (machine.memory_mib) }
                        td.number.wide { (machine.disk_use()) }
                        td { (machine.backup_age(status.at)) }
                    }
                } }
            } } }))
        }
    }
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
