//! One application.

use axum::extract::Path;
use axum::response::Response;
use bourse_control::words::{self, number, percent};
use bourse_control::{AppStatus, Explanation, explain};
use maud::{Markup, html};

use super::chart::{self, Line, chart};
use super::layout::Page;
use super::parts::{app_state, card, figure, node_link, nothing, sentence, tone, trades};
use super::{events, freeze, instances, machines, priority};
use crate::failure::Failure;
use crate::history::{Series, Topic};

const MAX_LINES: usize = 8;

pub async fn show(page: Page, Path(name): Path<String>) -> Response {
    page.render(&name, content(&page, &name))
}

fn content(page: &Page, name: &str) -> Result<Markup, Failure> {
    let (app, status) = page.view.app(name)?;
    let explanation = explain(&page.view, name)?;
    let series = page.series(&Topic::App(app.name.clone()))?;
    let rows: Vec<_> = status.instances.iter().map(|it| (node_link(it.node_id, &it.node), it)).collect();
    let mut happened = page.console.watcher.events();
    happened.retain(|event| event.app.as_ref() == Some(&app.name));
    happened.truncate(MAX_LINES);
    let machine = page.view.status.machine(app.name.as_str());
    Ok(html! {
        (title(status, ""))
        (machine.map_or_else(|| figures(status), |machine| machines::figures(page, machine)))
        div.pair {
            (card("How it is doing", diagnosis(status, &explanation)))
            (card("Priority", priority::form(page, app, status)))
        }
        (card("Instances", html! {
            @if rows.is_empty() { (nothing("It has no instance now.")) }
            @else { (instances::table(&page.choices, "Node", &rows)) }
        }))
        (card("Moves", html! {
            @if let Some(machine) = machine { (machines::form(page, machine)) }
            (freeze::form(page, Some(app)))
        }))
        (chart::heading(&series, &format!("app={}&", app.name)))
        (charts(&series, machine.is_none()))
        div.pair {
            (card("Trades", trades(page, page.view.status.trades.iter().filter(|it| it.app == app.name), MAX_LINES)))
            (card("Events", events::feed(page, &happened)))
        }
    })
}

/// `here` is what follows the application's own address.
pub fn title(app: &AppStatus, here: &str) -> Markup {
    html! {
        div.title {
            h1 { (app.name) } (app_state(app.state))
            p {
                @if app.hosts.is_empty() { "machine" } @else { (words::list(&app.hosts)) } " " (app.paths.join(" "))
                " · " (app.runtime) " · revision " (words::revision(app.revision))
            }
            nav.tabs aria-label="This application" {
                @for (path, name) in [("", "Summary"), ("/versions", "Versions"), ("/logs", "Logs")] {
                    a href={ "/apps/" (app.name) (path) } aria-current=[(path == here).then_some("true")] { (name) }
                }
            }
        }
    }
}

fn figures(app: &AppStatus) -> Markup {
    let milliseconds = |value: Option<f64>| value.map_or_else(|| "–".to_owned(), words::milliseconds);
    let waiting = app.waiting.unwrap_or_default();
    let replies = app.replies.filter(|replies| replies.count > 0);
    html! {
        dl.figures {
            (figure("Requests a second", number(app.demand_rps.0), format!("worth {}", number(app.value_demanded))))
            (figure("Unserved", percent(app.unserved_fraction()), format!("{} given up", percent(app.abandoned_fraction()))))
            (figure("Errors", percent(app.error_fraction()), "of its replies"))
            (figure("Median latency", milliseconds(replies.map(|it| it.p50_ms)),
                format!("p99 {}", milliseconds(replies.map(|it| it.p99_ms)))))
            (figure("Median wait", words::milliseconds(waiting.p50_ms),
                format!("p99 {}, {} queued", words::milliseconds(waiting.p99_ms), waiting.queued)))
            (figure("CPU a request", milliseconds(app.cpu_ms_per_request),
                format!("{} in all", words::cores(app.cpu_demanded.0))))
            (figure("Instances", app.healthy_instances().count(), format!("minimum {}", app.min_instances)))
        }
    }
}

fn diagnosis(app: &AppStatus, explanation: &Explanation) -> Markup {
    html! {
        p.verdict.(tone(app.state.severity())) { (sentence(&explanation.verdict)) "." }
        p { (explanation.worth) "." }
        @if let Some(waiting) = &explanation.waiting { p { (waiting) "." } }
        ul.points {
            @if let Some(why) = &app.rolled_back { li.alarming { "Its last update was rolled back, as " (why) "." } }
            @for advice in &explanation.advice { li { (sentence(advice)) "." } }
            @for exclusion in &explanation.exclusions { li { "Excluded: " (exclusion) "." } }
            @for booked in &app.reservations { li { "Reserved: " (words::reservation(booked)) "." } }
        }
    }
}

fn charts(series: &Series, takes_requests: bool) -> Markup {
    let line = |figure, label, class| Line::new(series, figure, label, class);
    let demand = line("demand_rps", "demand", "muted");
    let forecast = demand.forecast(series);
    let requests = [
        demand,
        line("served_rps", "served", "accent area"),
        line("unserved_rps", "unserved", "bad"),
        line("abandoned_rps", "given up", "second"),
    ];
    html! {
        @if takes_requests { div.trio {
            (chart("Requests a second", series, requests.into_iter().chain(forecast)))
            (chart("Latency, ms", series, [
                line("p50_ms", "median", "accent"),
                line("p90_ms", "p90", "second"),
                line("p99_ms", "p99", "muted"),
            ]))
            (chart("Wait in the queue, ms", series, [
                line("wait_p50_ms", "median", "accent"),
                line("wait_p99_ms", "p99", "muted"),
            ]))
        } }
        div.trio {
            (chart("Instances", series, [line("instances", "healthy", "accent area")]))
            (chart::usage("Cores", series, "cpu_granted", "cpu_used", None))
            (chart::usage("Memory, MiB", series, "memory_granted_mib", "memory_used_mib", None))
        }
    }
}
