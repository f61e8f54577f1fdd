//! What history is kept of, and the figures of each.

use std::fmt;

use bourse_control::{AppStatus, MemberState, NodeStatus, Status, total};
use bourse_protocol::{AppName, MemberId, Replies};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    Cluster,
    App(AppName),
    Node(MemberId),
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => write!(f, "cluster"),
            Self::App(name) => write!(f, "app-{name}"),
            Self::Node(id) => write!(f, "node-{id}"),
        }
    }
}

/// A figure's name, and how to read it. It is NaN while there is nothing to measure.
///
/// Figures are stored by position, so new ones go at the end.
type Figure<T> = (&'static str, fn(&T) -> f64);

const CLUSTER: &[Figure<Status>] = &[
    ("value_demanded", |status| status.summary.value_demanded),
    ("value_served", |status| status.summary.value_served),
    ("demand_rps", |status| status.summary.demand_rps.0),
    ("unserved_rps", |status| status.summary.unserved_rps.0),
    ("cpu", |status| status.summary.cpu.0),
    ("cpu_used", |status| status.summary.cpu_used.0),
    ("core_price", |status| status.summary.core_price),
    ("gib_price", |status| status.summary.gib_price),
];

const APP: &[Figure<AppStatus>] = &[
    ("demand_rps", |app| app.demand_rps.0),
    ("served_rps", |app| app.demand_rps.0 - app.unserved_rps.0),
    ("unserved_rps", |app| app.unserved_rps.0),
    ("p50_ms", |app| latency(app, |replies| replies.p50_ms)),
    ("p90_ms", |app| latency(app, |replies| replies.p90_ms)),
    ("p99_ms", |app| latency(app, |replies| replies.p99_ms)),
    ("instances", |app| app.healthy_instances().count() as f64),
    ("cpu_granted", |app| total(app.instances.iter().map(|instance| instance.cpu.0))),
    ("cpu_used", |app| total(app.instances.iter().map(|instance| instance.cpu_used.0))),
    ("memory_granted_mib", |app| total(app.instances.iter().map(|instance| instance.memory_mib.0 as f64))),
    ("memory_used_mib", |app| total(app.instances.iter().map(|instance| instance.memory_used_mib.0 as f64))),
    ("abandoned_rps", |app| app.abandoned_rps.0),
    ("wait_p50_ms", |app| app.waiting.unwrap_or_default().p50_ms),
    ("wait_p99_ms", |app| app.waiting.unwrap_or_default().p99_ms),
];

const NODE: &[Figure<NodeStatus>] = &[
    ("cpu", |node| node.cpu.0),
    ("cpu_granted", |node| node.cpu_granted.0),
    ("cpu_used", |node| node.cpu_used.0),
    ("memory_mib", |node| node.memory_mib.0 as f64),
    ("memory_granted_mib", |node| node.memory_granted_mib.0 as f64),
    ("memory_used_mib", |node| node.memory_used_mib.0 as f64),
];

fn latency(app: &AppStatus, percentile: fn(Replies) -> f64) -> f64 {
    app.replies.filter(|replies| replies.count > 0).map_or(f64::NAN, percentile)
}

impl Topic {
    pub fn figures(&self) -> Vec<&'static str> {
        fn names<T>(figures: &[Figure<T>]) -> Vec<&'static str> {
            figures.iter().map(|(name, _)| *name).collect()
        }
        match self {
            Self::Cluster => names(CLUSTER),
            Self::App(_) => names(APP),
            Self::Node(_) => names(NODE),
        }
    }
}

pub fn readings(status: &Status) -> impl Iterator<Item = (Topic, Vec<f32>)> {
    fn read<T>(figures: &[Figure<T>], source: &T) -> Vec<f32> {
        figures.iter().map(|(_, read)| read(source) as f32).collect()
    }
    let apps = status.apps.iter().map(|app| (Topic::App(app.name.clone()), read(APP, app)));
    let nodes = status.nodes.iter().filter(|node| node.state == MemberState::Up);
    let nodes = nodes.map(|node| (Topic::Node(node.id), read(NODE, node)));
    std::iter::once((Topic::Cluster, read(CLUSTER, status))).chain(apps).chain(nodes)
}
