//! One node.

use axum::extract::Path;
use axum::response::Response;
use bourse_control::words::{self, number, percent};
use bourse_control::{MemberState, NodeStatus, Status, total};
use maud::{Markup, html};

use super::layout::Page;
use super::nodes::{labels, limits};
use super::parts::{app_link, card, figure, instance_state, node_state, nothing, trades};
use super::{chart, drain, holdings, instances};
use crate::failure::Failure;
use crate::history::Topic;

const MAX_TRADES: usize = 10;

pub async fn show(page: Page, Path(name): Path<String>) -> Response {
    page.render(page.view.node(&name).map_or("", |node| &node.name), content(&page, &name))
}

fn content(page: &Page, name: &str) -> Result<Markup, Failure> {
    let (status, node) = (&page.view.status, page.view.node(name)?);
    let series = page.series(&Topic::Node(node.id))?;
    let all = status.apps.iter().flat_map(|app| app.instances.iter().map(move |instance| (app, instance)));
    let held: Vec<_> = all.filter(|(_, instance)| instance.node_id == node.id).collect();
    let value = total(held.iter().map(|(app, instance)| app.value_served * instance.share));
    let rows: Vec<_> = held.iter().map(|(app, instance)| (app_link(&app.name), *instance)).collect();
    let traded = status.trades.iter().filter(|trade| [trade.seller_id, trade.buyer_id].contains(&node.id));
    let runtimes: Vec<_> = node.runtimes.iter().map(ToString::to_string).collect();
    Ok(html! {
        div.title {
            h1 { (node.name) } (node_state(node))
            p {
                (node.address)
                @for fact in [runtimes.join(", "), labels(node)] { @if !fact.is_empty() { " · " (fact) } }
            }
        }
        ul.problems {
            @if node.state.is_missing() {
                li.warn { "It does not answer. Check that its daemon runs, and can be reached at " (node.address) "." }
            }
            @if let Some(why) = &node.unenforced { li.warn { "CPU and memory limits are not enforced: " (why) } }
            @if let Some(why) = &node.weak_isolation { li.plain { "Isolation is weak: " (why) } }
        }
        @if node.state == MemberState::Up {
            (figures(node, value))
            (card("Instances", html! {
                @if rows.is_empty() && (node.drain.is_some() || node.power.is_some()) { (nothing("It holds nothing.")) }
                @else if rows.is_empty() { (nothing("It holds nothing. It will bid when another node runs short.")) }
                @else { (holdings::rows(status, &[node])) (instances::table(&page.choices, "Application", &rows)) }
            }))
            (services(status, node))
        }
        (super::power::node_card(page, node))
        (card("Drain", drain::form(page, node)))
        (chart::heading(&series, &format!("node={}&", node.id)))
        div.pair {
            (chart::usage("Cores", &series, "cpu_granted", "cpu_used", Some("cpu")))
            (chart::usage("Memory, MiB", &series, "memory_granted_mib", "memory_used_mib", Some("memory_mib")))
        }
        (card("Trades", trades(page, traded, MAX_TRADES)))
    })
}

fn services(status: &Status, node: &NodeStatus) -> Markup {
    let all = status.services.iter().flat_map(|service| service.instances.iter().map(move |it| (&service.name, it)));
    let running: Vec<_> = all.filter(|(_, instance)| instance.node_id == node.id).collect();
    html! {
        @if !running.is_empty() {
            (card("Services", html! { div.scroll { table {
                thead { tr {
                    th { "Service" } th { "State" } th { "Used by" } th.number.wide { "Memory used" } th.wide { "Address" }
                } }
                tbody { @for (name, instance) in running {
                    tr {
                        td { (name) }
                        td { (instance_state(instance.state)) }
                        td { (words::list(&instance.users.iter().map(|user| user.as_str()).collect::<Vec<_>>())) }
                        td.number.wide { (instance.memory_used_mib) " of " (instance.memory_mib) }
                        td.wide.quiet { @if let Some(address) = instance.address { (address) } }
                    }
                } }
            } } }))
        }
    }
}

fn figures(node: &NodeStatus, value: f64) -> Markup {
    html! {
        dl.figures {
            (figure("Value served", number(value), "a second"))
            (figure("CPU used", percent(node.cpu_load()), format!("of {}", words::cores(node.cpu.0))))
            (figure("Memory granted", percent(node.memory_load()), format!("of {}", node.memory_mib)))
            (figure("Instances", node.instances, format!("using {}", node.memory_used_mib)))
            (figure("Price of a core", number(node.core_price), format!("and {} for a GiB", number(node.gib_price))))
            (figure("Limits", if node.unenforced.is_some() { "Off" } else { "On" }, limits(node)))
        }
    }
}
