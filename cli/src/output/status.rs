//! The status document, for a terminal.

use std::io::{IsTerminal, stdout};

use bourse_control::words::{self, number, percent};
use bourse_control::{
    AppState, AppStatus, InstanceStatus, MemberState, NodeStatus, ServiceStatus, Severity, Status, fraction,
};
use bourse_protocol::{AppName, Mib};
use comfy_table::{Cell, Color, Row};
use console::style;
use jiff::Timestamp;

use super::{cell, machines, paragraphs, plain, section, table};

const MAX_PROBLEMS: usize = 10;
const MAX_TRADES: usize = 5;
/// For a table on a terminal, where more would push the problems out of sight.
const MAX_ROWS: usize = 30;

pub fn cluster(status: &Status) -> String {
    let node_headings = ["NODE", "STATE", "ADDRESS", ">CORES USED", ">MEMORY GRANTED", ">INSTANCES", "LIMITS"];
    let app_headings = ["APPLICATION", "STATE", ">PRIORITY", ">REQ/S", ">UNSERVED", ">QUEUED", ">INSTANCES", "SHARES"];
    let dispatchers = status.dispatchers.iter().map(|dispatcher| {
        let rate = number(dispatcher.demand_rps.0);
        [cell(&dispatcher.name), member_state(dispatcher.state), cell(rate), optional(dispatcher.http)]
    });
    let apps: Vec<_> = status.web_apps().collect();
    paragraphs([
        Some(overview(status)),
        Some(abridged(&node_headings, &status.nodes, |node| (node.state, node.drain.is_none()), node_row)),
        (!status.dispatchers.is_empty()).then(|| table(&["DISPATCHER", "STATE", ">REQ/S", "HTTP"], dispatchers)),
        status.apps.is_empty().then(|| "No applications yet. Add one with `bourse apply FILE`.".to_owned()),
        (!apps.is_empty()).then(|| abridged(&app_headings, &apps, |app| app.state, |app| app_row(app))),
        machines::all(status),
        (!status.services.is_empty())
            .then(|| table(&["SERVICE", "RUNTIME", "NEEDED BY", "RUNS ON"], status.services.iter().map(service_row))),
        super::jobs::schedules(&status.schedules),
        super::jobs::tally(status),
        trades(status, None),
    ])
}

pub fn app(status: &Status, app: &AppStatus) -> String {
    if let Some(machine) = status.machine(app.name.as_str()) {
        return machines::one(status, app, machine);
    }
    let facts = [
        format!("hosts     {}", [&app.hosts[..], &app.paths].concat().join(" ")),
        format!("priority  {}{}", number(app.priority.0), if app.priority_overridden { ", set by hand" } else { "" }),
        format!("demand    {} req/s, {} unserved", number(app.demand_rps.0), number(app.unserved_rps.0)),
        format!("revision  {} ({})", words::revision(app.revision), app.runtime),
    ];
    let frozen = app.frozen.then(|| "moves     frozen".to_owned());
    let rolled_back = app.rolled_back.as_ref().map(|why| format!("update    rolled back, as {why}"));
    let replies = app.replies.filter(|replies| replies.count > 0).map(|replies| {
        let (median, p99, errors) = (number(replies.p50_ms), number(replies.p99_ms), percent(app.error_fraction()));
        format!("replies   median {median} ms, p99 {p99} ms, {errors} errors")
    });
    let waiting = app.waiting.map(|waiting| format!("requests  {}", words::waiting(&waiting)));
    let facts = facts.into_iter().chain(replies).chain(waiting).chain(frozen).chain(rolled_back);
    let needs: Vec<_> = app.needs.iter().map(AppName::as_str).collect();
    let facts = facts
        .chain((!needs.is_empty()).then(|| format!("needs     {}", needs.join(" "))))
        .chain(app.home.iter().map(|home| format!("home      {home} (singleton)")));
    let kills = status.memory_kills.iter().filter(|kill| kill.app == app.name);
    let headings = ["NODE", "INSTANCE", "STATE", ">SHARE", ">CORES USED", ">MEMORY USED", "ADDRESS", "REVISION"];
    paragraphs([
        section(&plain(app.verdict()), facts),
        (!app.instances.is_empty()).then(|| table(&headings, app.instances.iter().map(instance_row))),
        section("Out of memory", kills.map(|kill| format!("{:>10}  {kill}", age(status, kill.at)))),
        section("Reservations", app.reservations.iter().map(words::reservation)),
        trades(status, Some(&app.name)),
    ])
}

/// A table of all the rows or, if they are too many for a terminal, of the gravest.
fn abridged<T, Gravity: Ord, R: Into<Row>>(
    headings: &[&str],
    all: &[T],
    gravity: impl Fn(&T) -> Gravity,
    row: impl Fn(&T) -> R,
) -> String {
    if all.len() <= MAX_ROWS || !stdout().is_terminal() {
        return table(headings, all.iter().map(row));
    }
    let mut gravest: Vec<_> = all.iter().collect();
    gravest.sort_by_key(|it| gravity(it));
    let shown = table(headings, gravest.into_iter().take(MAX_ROWS).map(row));
    format!("{shown}\nand {} more, which `bourse status | less` shows too", all.len() - MAX_ROWS)
}

fn overview(status: &Status) -> String {
    let summary = &status.summary;
    let headline = match status.severity() {
        None => style(status.headline()).green(),
        Some(Severity::Critical) => style(status.headline()).red(),
        Some(_) => style(status.headline()).yellow(),
    };
    let mut lines = vec![format!(
        "{}. {} of the value demanded is served, at {} requests a second.",
        headline.bold(),
        percent(summary.served_fraction()),
        number(summary.demand_rps.0),
    )];
    let faults = status.faults();
    let (shown, rest) = faults.split_at(faults.len().min(MAX_PROBLEMS));
    lines.extend(shown.iter().map(|&(problem, others)| match others {
        0 => format!("  ! {}", plain(&problem.text)),
        _ => format!("  ! {} (and {others} more like it)", plain(&problem.text)),
    }));
    let unshown: usize = rest.iter().map(|(_, others)| 1 + others).sum();
    lines.extend((unshown > 0).then(|| format!("  and {unshown} more")));
    lines.push(format!(
        "{} of {} in use, and {} of {} granted. The price of a core is {}, and of a GiB {}.",
        percent(fraction(summary.cpu_used.0, summary.cpu.0)),
        words::cores(summary.cpu.0),
        percent(fraction(summary.memory_granted_mib.0 as f64, summary.memory_mib.0 as f64)),
        summary.memory_mib,
        number(summary.core_price),
        number(summary.gib_price)
    ));
    lines.extend(status.notices().take(MAX_PROBLEMS).map(|notice| format!("{}.", plain(&notice.text))));
    lines.join("\n")
}

fn node_row(node: &NodeStatus) -> Vec<Cell> {
    let state = match node.state {
        MemberState::Up if node.drain.is_some() => cell(node.condition()).fg(Color::Yellow),
        _ if node.power.is_some() || node.state == MemberState::Asleep => cell(node.condition()),
        state => member_state(state),
    };
    let mut row = vec![cell(&node.name), state, cell(node.address)];
    if node.state == MemberState::Up {
        row.extend([
            cores(node.cpu_used.0, node.cpu.0),
            memory(node.memory_granted_mib, node.memory_mib),
            cell(node.instances),
            if node.unenforced.is_some() { cell("not enforced").fg(Color::Yellow) } else { cell("enforced") },
        ]);
    }
    row
}

fn app_row(app: &AppStatus) -> [Cell; 8] {
    let colour = match app.state {
        AppState::Down | AppState::Short => Color::Red,
        AppState::Degraded | AppState::Starting | AppState::Updating => Color::Yellow,
        AppState::Serving | AppState::Idle => Color::Green,
    };
    let shares: Vec<_> = app.holders().map(|holder| format!("{} {}", holder.node, percent(holder.share))).collect();
    [
        cell(&app.name),
        cell(app.state).fg(colour),
        cell(number(app.priority.0)),
        cell(number(app.demand_rps.0)),
        cell(percent(app.unserved_fraction())),
        cell(app.waiting.map_or(0, |waiting| waiting.queued)),
        cell(app.healthy_instances().count()),
        cell(words::list(&shares)),
    ]
}

fn service_row(service: &ServiceStatus) -> [Cell; 4] {
    let users: Vec<_> = service.needed_by.iter().map(AppName::as_str).collect();
    let nodes: Vec<_> = service.instances.iter().map(|instance| &instance.node).collect();
    [cell(&service.name), cell(service.runtime), cell(words::list(&users)), cell(words::list(&nodes))]
}

fn age(status: &Status, at: Timestamp) -> String {
    words::age(status.at.duration_since(at).as_secs())
}

fn instance_row(instance: &InstanceStatus) -> [Cell; 8] {
    [
        cell(&instance.node),
        cell(words::instance(instance.id)),
        cell(instance.state),
        cell(percent(instance.share)),
        cores(instance.cpu_used.0, instance.cpu.0),
        memory(instance.memory_used_mib, instance.memory_mib),
        optional(instance.address),
        cell(words::revision(instance.revision)),
    ]
}

fn trades(status: &Status, app: Option<&AppName>) -> Option<String> {
    let trades = status.trades.iter().filter(|trade| app.is_none_or(|app| trade.app == *app)).take(MAX_TRADES);
    section("Latest trades", trades.map(|trade| format!("{:>10}  {trade}", age(status, trade.at))))
}

fn member_state(state: MemberState) -> Cell {
    cell(state).fg(if state == MemberState::Up { Color::Green } else { Color::Red })
}

fn cores(part: f64, whole: f64) -> Cell {
    cell(format!("{part:.2} of {whole:.2}"))
}

fn memory(part: Mib, whole: Mib) -> Cell {
    cell(format!("{part} of {whole}"))
}

fn optional(value: Option<impl ToString>) -> Cell {
    value.map_or_else(|| cell("-"), cell)
}
