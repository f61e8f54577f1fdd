//! The list of applications.

use axum::response::Response;
use bourse_control::words::{self, number, percent};
use bourse_control::{AppStatus, Status};
use maud::{Markup, html};

use super::layout::Page;
use super::listing::{Column, is_wanted, plain_table, search_box, table};
use super::machines;
use super::parts::{app_link, app_state, nothing};

const NO_APPS: &str = "No applications yet. Describe one in a manifest, and run `bourse apply FILE`.";

const COLUMNS: &[Column<AppStatus>] = &[
    Column::new("Name", "", |a, b| a.name.cmp(&b.name), |app| app_link(&app.name)),
    Column::new("State", "", |a, b| a.state.cmp(&b.state), |app| app_state(app.state)),
    Column::new("Priority", "number", |a, b| b.priority.0.total_cmp(&a.priority.0), |app| amount(app.priority.0)),
    Column::new("Req/s", "number", |a, b| b.demand_rps.0.total_cmp(&a.demand_rps.0), |app| amount(app.demand_rps.0)),
    Column::new("Unserved", "number wide", |a, b| b.unserved_fraction().total_cmp(&a.unserved_fraction()), unserved),
    Column::new(
        "p99 ms",
        "number wide",
        |a, b| p99(b).unwrap_or(0.0).total_cmp(&p99(a).unwrap_or(0.0)),
        |app| p99(app).map_or(html! { "–" }, amount),
    ),
    Column::new("Queued", "number wide", |a, b| queued(b).cmp(&queued(a)), |app| html! { (queued(app)) }),
    Column::new("Instances", "number wide", |a, b| healthy(b).cmp(&healthy(a)), |app| html! { (healthy(app)) }),
    Column::new("Hosts", "wide quiet", |a, b| a.hosts.cmp(&b.hosts), |app| html! { (words::list(&app.hosts)) }),
];

pub async fn show(page: Page) -> Response {
    let apps: Vec<_> = page.view.status.web_apps().collect();
    let wanted =
        |app: &&AppStatus| is_wanted(&page.choices, app.hosts.iter().map(String::as_str).chain([app.name.as_str()]));
    let content = html! {
        div.title { h1 { "Applications" } (search_box(&page.choices, "Search names and hosts")) }
        section.card {
            @if apps.is_empty() { (nothing(NO_APPS)) }
            @else { (table(&page.choices, COLUMNS, apps.iter().copied().filter(wanted).collect())) }
        }
        (machines::list(&page))
    };
    page.render("Applications", Ok(content))
}

/// All the applications, or the most valuable if there are more than `most`.
pub fn digest(status: &Status, most: usize) -> Markup {
    let mut apps: Vec<_> = status.web_apps().collect();
    if apps.is_empty() {
        return nothing(NO_APPS);
    } else if apps.len() > most {
        apps.sort_by(|a, b| b.value_demanded.total_cmp(&a.value_demanded));
    }
    html! {
        (plain_table(&COLUMNS[..5], apps.iter().copied().take(most)))
        @if apps.len() > most { p.note { "The most valuable of " a href="/apps" { (apps.len()) " applications" } } }
    }
}

fn amount(value: f64) -> Markup {
    html! { (number(value)) }
}

fn unserved(app: &AppStatus) -> Markup {
    html! { span.alarming[app.why.is_some() && app.unserved_rps.0 > 0.0] { (percent(app.unserved_fraction())) } }
}

fn p99(app: &AppStatus) -> Option<f64> {
    app.replies.map(|replies| replies.p99_ms)
}

fn queued(app: &AppStatus) -> u64 {
    app.waiting.map_or(0, |waiting| waiting.queued)
}

fn healthy(app: &AppStatus) -> usize {
    app.healthy_instances().count()
}
