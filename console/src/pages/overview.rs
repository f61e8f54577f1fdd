//! Whether all is well, at a glance.

use axum::response::Response;
use bourse_control::words::{self, number, percent};
use bourse_control::{Problem, Status, fraction};
use maud::{Markup, html};

use super::chart::{self, Line, chart};
use super::layout::Page;
use super::parts::{address_of, card, figure, nothing, sentence, tone, trades};
use super::{apps, holdings};
use crate::failure::Failure;
use crate::history::Topic;

const MAX_PROBLEMS: usize = 5;
const MAX_APPS: usize = 8;
const MAX_TRADES: usize = 6;

pub async fn show(page: Page) -> Response {
    page.render("Overview", content(&page))
}

fn content(page: &Page) -> Result<Markup, Failure> {
    let status = &page.view.status;
    let series = page.series(&Topic::Cluster)?;
    let line = |figure, label, class| Line::new(&series, figure, label, class);
    let notices: Vec<_> = status.notices().map(|notice| (notice, 0)).collect();
    Ok(html! {
        div.title {
            h1.state.(tone(status.severity())) { (status.headline()) }
            p { (words::count(status.apps.len(), "application")) " on " (words::count(status.summary.nodes_up, "node")) }
        }
        (problems(&status.faults()))
        (figures(status))
        section.card {
            h2 { "Who holds what" small { "Each block is a share, as wide as the CPU that it is granted" } }
            @if status.nodes.is_empty() {
                (nothing("No node has joined. Start one with `bourse node`, and give this console its address with `--peer`."))
            } @else { (holdings::cluster(status)) }
        }
        div.pair {
            (card("Applications", apps::digest(status, MAX_APPS)))
            (card("Latest trades", trades(page, status.trades.iter(), MAX_TRADES)))
        }
        (chart::heading(&series, ""))
        div.pair {
            (chart("Value a second", &series, [
                line("value_demanded", "demanded", "muted"),
                line("value_served", "served", "accent area"),
            ]))
            (chart("Cores", &series, [line("cpu", "for sale", "muted dashed"), line("cpu_used", "used", "second area")]))
        }
        (problems(&notices))
    })
}

fn problems(problems: &[(&Problem, usize)]) -> Markup {
    html! {
        ul.problems {
            @for &(problem, others) in problems.iter().take(MAX_PROBLEMS) {
                li class=(tone(Some(problem.severity))) {
                    span {
                        (sentence(&problem.text))
                        @if others > 0 { " " a.tag href="/apps?sort=State" { "and " (others) " more like it" } }
                    }
                    @if let Some(address) = address_of(problem.app.as_ref(), problem.node) { a href=(address) { "See why" } }
                }
            }
            @if problems.len() > MAX_PROBLEMS {
                li.plain {
                    span {
                        "And " (problems[MAX_PROBLEMS..].iter().map(|(_, others)| 1 + others).sum::<usize>()) " more, among the "
                        a href="/apps?sort=State" { "applications" } " and " a href="/nodes?sort=State" { "nodes" }
                    }
                }
            }
        }
    }
}

fn figures(status: &Status) -> Markup {
    let all = &status.summary;
    let memory = fraction(all.memory_granted_mib.0 as f64, all.memory_mib.0 as f64);
    html! {
        dl.figures {
            (figure("Value served", percent(all.served_fraction()),
                format!("{} of {} a second", number(all.value_served), number(all.value_demanded))))
            (figure("Requests a second", number(all.demand_rps.0),
                format!("{} unserved, {} queued", number(all.unserved_rps.0), all.queued)))
            (figure("CPU used", percent(fraction(all.cpu_used.0, all.cpu.0)), format!("of {}", words::cores(all.cpu.0))))
            (figure("Memory granted", percent(memory), format!("of {}", all.memory_mib)))
            (figure("Balance", format!("±{:.0}%", all.load_spread * 100.0), "spread of nodes' loads"))
            (figure("Price of a core", number(all.core_price), format!("and {} for a GiB", number(all.gib_price))))
        }
    }
}
