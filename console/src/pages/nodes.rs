//! The list of nodes, and of dispatchers.

use axum::response::Response;
use bourse_control::words::{self, number, percent};
use bourse_control::{DispatcherStatus, MemberState, NodeStatus};
use maud::{Markup, html};

use super::layout::Page;
use super::listing::{Column, is_wanted, plain_table, search_box, table};
use super::parts::{card, member_state, meter, node_link, node_state, nothing};

const NODES: &[Column<NodeStatus>] = &[
    Column::new("Name", "", |a, b| a.name.cmp(&b.name), |node| node_link(node.id, &node.name)),
    Column::new("State", "", |a, b| a.state.cmp(&b.state), node_state),
    Column::new(
        "CPU used",
        "",
        |a, b| b.cpu_load().total_cmp(&a.cpu_load()),
        |node| load(node, node.cpu_load(), words::cores(node.cpu.0)),
    ),
    Column::new(
        "Memory granted",
        "wide",
        |a, b| b.memory_load().total_cmp(&a.memory_load()),
        |node| load(node, node.memory_load(), node.memory_mib.to_string()),
    ),
    Column::new("Instances", "number wide", |a, b| b.instances.cmp(&a.instances), |node| html! { (node.instances) }),
    Column::new("Address", "wide quiet", |a, b| a.address.cmp(&b.address), |node| html! { (node.address) }),
    Column::new("Limits", "wide quiet", |a, b| b.unenforced.cmp(&a.unenforced), |node| html! { (limits(node)) }),
    Column::new("Labels", "wide quiet", |a, b| a.labels.cmp(&b.labels), |node| html! { (labels(node)) }),
];

const DISPATCHERS: &[Column<DispatcherStatus>] = &[
    Column::new("Name", "", |a, b| a.name.cmp(&b.name), |it| html! { (it.name) }),
    Column::new("State", "", |a, b| a.state.cmp(&b.state), |it| member_state(it.state)),
    Column::new(
        "Serves on",
        "wide",
        |a, b| a.http.cmp(&b.http),
        |it| html! { @if let Some(http) = it.http { (http) } },
    ),
    Column::new(
        "Req/s",
        "number",
        |a, b| b.demand_rps.0.total_cmp(&a.demand_rps.0),
        |it| {
            html! { (number(it.demand_rps.0)) }
        },
    ),
];

pub async fn show(page: Page) -> Response {
    let status = &page.view.status;
    let wanted = |node: &&NodeStatus| is_wanted(&page.choices, [&*node.name, &labels(node), &node.address.to_string()]);
    let content = html! {
        div.title { h1 { "Nodes" } (search_box(&page.choices, "Search names, addresses and labels")) }
        section.card {
            @if status.nodes.is_empty() { (nothing("No node has joined. Start one with `bourse node`.")) }
            @else { (table(&page.choices, NODES, status.nodes.iter().filter(wanted).collect())) }
        }
        (card("Goal", super::power::goal_form(&page)))
        (card("Dispatchers", html! {
            @if status.dispatchers.is_empty() { (nothing("No dispatcher has joined. Start one with `bourse dispatcher`.")) }
            @else { (plain_table(DISPATCHERS, status.dispatchers.iter())) }
        }))
    };
    page.render("Nodes", Ok(content))
}

fn load(node: &NodeStatus, fraction: f64, whole: String) -> Markup {
    html! {
        @if node.state == MemberState::Up {
            (meter(fraction, html! { (percent(fraction)) span.wide.quiet { " of " (whole) } }))
        }
    }
}

pub fn limits(node: &NodeStatus) -> &'static str {
    match (node.state, &node.unenforced) {
        (MemberState::Up, None) => "enforced",
        (MemberState::Up, Some(_)) => "not enforced",
        _ => "unknown",
    }
}

pub fn labels(node: &NodeStatus) -> String {
    node.labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ")
}
