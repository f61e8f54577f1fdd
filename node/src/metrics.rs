//! A node's report, for Prometheus.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use bourse_metrics::{Gauges, registry, serve};
use bourse_protocol::{InstanceReport, NodeReport};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::info;

/// A name, its help, and what each instance adds to it.
type Gauge = (&'static str, &'static str, fn(&InstanceReport) -> f64);

const BY_APP: &[Gauge] = &[
    ("instances", "Instances in any state", |_| 1.0),
    ("granted_cores", "Cores granted", |instance| instance.grant.cpu.0),
    ("used_cores", "Cores in use", |instance| instance.cpu_used.0),
    ("granted_memory_bytes", "Memory granted", |instance| instance.grant.memory.bytes() as f64),
    ("working_set_bytes", "Memory in use", |instance| instance.working_set.bytes() as f64),
];

/// Serves the latest report until it is dropped.
pub struct Metrics {
    pub report: watch::Sender<NodeReport>,
    _server: AbortOnDropHandle<()>,
}

impl Metrics {
    pub async fn serve(address: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot listen on {address}; choose another --metrics"))?;
        info!("serving metrics on {}", listener.local_addr()?);
        let (report, latest) = watch::channel(NodeReport::default());
        let registry = registry("bourse_node", move |gauges| write(&latest.borrow(), gauges));
        Ok(Self { report, _server: AbortOnDropHandle::new(tokio::spawn(serve(listener, registry))) })
    }
}

fn write(report: &NodeReport, gauges: &mut Gauges) -> fmt::Result {
    gauges.one("cores", "Cores for sale", report.capacity.cpu.0)?;
    gauges.one("memory_bytes", "Memory for sale", report.capacity.memory.bytes() as f64)?;
    gauges.one("core_price", "The value that one more core would add", report.prices.core)?;
    gauges.one("memory_price", "The value that one more GiB would add", report.prices.gib)?;
    for (name, help, read) in BY_APP {
        let mut sums = BTreeMap::new();
        for instance in &report.instances {
            *sums.entry(instance.app.as_str()).or_default() += read(instance);
        }
        gauges.by("app", name, help, sums)?;
    }
    Ok(())
}
