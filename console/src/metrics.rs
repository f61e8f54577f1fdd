//! The whole cluster, for Prometheus.

use std::fmt;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use bourse_control::{AppState, AppStatus, MachineState, MemberState, NodeStatus, Status};
use bourse_mesh::aside;
use bourse_metrics::{Gauges, registry, reply};
use jiff::Timestamp;

use crate::Console;

/// A name, its help, and how to read it.
type Gauge<T> = (&'static str, &'static str, fn(&T) -> f64);

const CLUSTER: &[Gauge<Status>] = &[
    ("surveyed_timestamp_seconds", "When the cluster last answered", |it| it.at.as_second() as f64),
    ("value_demanded", "Value demanded in a second", |it| it.summary.value_demanded),
    ("value_served", "Value served in a second", |it| it.summary.value_served),
    ("cores", "Cores for sale", |it| it.summary.cpu.0),
    ("used_cores", "Cores in use", |it| it.summary.cpu_used.0),
    ("memory_bytes", "Memory for sale", |it| it.summary.memory_mib.bytes() as f64),
    ("granted_memory_bytes", "Memory granted", |it| it.summary.memory_granted_mib.bytes() as f64),
    ("load_spread", "The standard deviation of the nodes' CPU loads", |it| it.summary.load_spread),
    ("core_price", "The value that one more core would add", |it| it.summary.core_price),
    ("memory_price", "The value that one more GiB would add", |it| it.summary.gib_price),
    ("dispatchers_up", "Dispatchers that answer", |it| {
        it.dispatchers.iter().filter(|dispatcher| dispatcher.state == MemberState::Up).count() as f64
    }),
    ("cut_links", "Pairs of a dispatcher and a node whose instances it cannot reach", |it| {
        it.dispatchers.iter().map(|dispatcher| dispatcher.unreachable.len()).sum::<usize>() as f64
    }),
];

const APP: &[Gauge<AppStatus>] = &[
    ("app_priority", "The priority in force", |app| app.priority.0),
    ("app_demand", "Requests in a second", |app| app.demand_rps.0),
    ("app_unserved", "Requests in a second that were refused or given up", |app| app.unserved_rps.0),
    ("app_abandoned", "Requests in a second whose clients gave up", |app| app.abandoned_rps.0),
    ("app_queued", "Requests in the dispatchers' queues", |app| app.waiting.unwrap_or_default().queued as f64),
    ("app_wait_median_seconds", "The median time in a queue", |app| app.waiting.unwrap_or_default().p50_ms / 1000.0),
    ("app_wait_p99_seconds", "The p99 of time in a queue", |app| app.waiting.unwrap_or_default().p99_ms / 1000.0),
    ("app_instances", "Healthy instances", |app| app.healthy_instances().count() as f64),
    ("app_min_instances", "The manifest's minimum", |app| app.min_instances.into()),
    ("app_down", "1 if it should run and has no healthy instance", |app| (app.state == AppState::Down).into()),
];

const NODE: &[Gauge<NodeStatus>] = &[
    ("node_up", "1 if it answers", |node| (node.state == MemberState::Up).into()),
    ("node_asleep", "1 if it switched itself off", |node| (node.state == MemberState::Asleep).into()),
    ("node_cpu_load", "Cores in use over cores for sale", NodeStatus::cpu_load),
    ("node_memory_load", "Memory granted over memory for sale", NodeStatus::memory_load),
    ("node_disk_full", "1 if it has no disk space left beyond its reserve", |node| node.disk_full.into()),
    ("node_limits_unenforced", "1 if it cannot enforce limits", |node| node.unenforced.is_some().into()),
];

pub fn routes() -> Router<Arc<Console>> {
    let scrape = async |State(console): State<Arc<Console>>| {
        let view = console.watcher.view();
        aside(move || reply(&registry("bourse_cluster", move |gauges| write(&view.status, gauges)))).await
    };
    Router::new().route("/metrics", get(scrape))
}

fn write(status: &Status, gauges: &mut Gauges) -> fmt::Result {
    for (name, help, read) in CLUSTER {
        gauges.one(name, help, read(status))?;
    }
    for (name, help, read) in APP {
        gauges.by("app", name, help, status.apps.iter().map(|app| (app.name.as_str(), read(app))))?;
    }
    for (name, help, read) in NODE {
        gauges.by("node", name, help, status.nodes.iter().map(|node| (node.name.as_str(), read(node))))?;
    }
    let missed = status.schedules.iter().map(|job| (job.name.as_str(), job.missed.is_some().into()));
    gauges.by("schedule", "schedule_missed", "1 if a time since its latest run had none", missed)?;
    let backed_up = |at: Option<Timestamp>| at.map_or(0.0, |at| at.as_second() as f64);
    let listed = status.machines.iter().filter(|machine| machine.state != MachineState::Removed);
    let backups = listed.map(|machine| (machine.name.as_str(), backed_up(machine.backed_up_at)));
    gauges.by("machine", "machine_backup_timestamp_seconds", "When it was last backed up, or 0", backups)
}
