//! The rival: fixed replicas with CPU weights, behind one HAProxy.

use std::net::SocketAddr;
use std::num::NonZero;
use std::time::Duration;

use anyhow::Result;

use crate::cgroup::Cgroup;
use crate::haproxy::{Backend, Haproxy};
use crate::hardware::Hardware;
use crate::layout::layout;
use crate::programs::Programs;
use crate::replica::{Replica, address_beside};
use crate::workload::{Server, Workload};

/// The CPU weight of the highest priority.
const TOP_SHARES: f64 = 100_000.0;

/// For checking that the replicas are tuned as well as they can be.
#[derive(clap::Args)]
pub struct Tuning {
    /// The requests that HAProxy gives each replica at once [default: what its server can work on]
    #[arg(long)]
    maxconn: Option<NonZero<usize>>,
    /// How long a request may queue in HAProxy, as a percentage of the deadline
    #[arg(long, default_value_t = 75, value_parser = clap::value_parser!(u32).range(1..))]
    queue_percent: u32,
}

/// Dropping it stops them all.
pub struct Replicas {
    proxy: Haproxy,
    replicas: Vec<Replica>,
    /// After the replicas, whose groups are within these.
    _nodes: Vec<Cgroup>,
}

impl Replicas {
    pub async fn start(
        hardware: &Hardware,
        programs: &Programs,
        workload: &Workload,
        tuning: &Tuning,
        deadline: Duration,
    ) -> Result<Self> {
        let mut backends = Vec::new();
        for (index, app) in workload.apps.iter().enumerate() {
            let maxconn = tuning.maxconn.map_or_else(|| maxconn(workload, index, hardware), NonZero::get);
            backends.push(Backend { host: app.host(), servers: Vec::new(), maxconn });
        }

        let loads: Vec<f64> = workload.apps.iter().map(|app| app.expected_load).collect();
        let nodes: Vec<Cgroup> =
            (1..=hardware.nodes).map(|number| Cgroup::new(&format!("n{number}"))).collect::<Result<_>>()?;
        let mut replicas = Vec::new();
        for (node, apps) in nodes.iter().zip(layout(&loads, hardware.nodes, workload.slots)) {
            node.cap_cpu(hardware.node_cpu())?;
            for index in apps {
                let app = &workload.apps[index];
                let (group, address) = (node.child(&app.name)?, address_beside(&replicas)?);
                // Squared, so that a higher priority takes nearly all that it wants.
                let weight = (f64::from(app.priority) / f64::from(workload.top_priority())).powi(2);
                group.weigh((TOP_SHARES * weight) as u32)?;
                replicas.push(Replica::start(programs, app, address, group)?);
                backends[index].servers.push(address);
            }
        }
        for replica in &mut replicas {
            replica.until_it_answers().await?;
        }
        let proxy = Haproxy::start(&backends, deadline * tuning.queue_percent / 100, programs.dir()).await?;
        Ok(Self { proxy, replicas, _nodes: nodes })
    }

    pub fn address(&self) -> SocketAddr {
        self.proxy.address
    }

    /// Nothing restarts a replica, so a run in which one ended would be unfair.
    pub fn check(&mut self) -> Result<()> {
        self.replicas.iter_mut().try_for_each(Replica::check)
    }
}

/// A pool takes a request for each worker. Any other server also takes those that wait while it uses its node's CPU.
fn maxconn(workload: &Workload, index: usize, hardware: &Hardware) -> usize {
    let app = &workload.apps[index];
    match app.server {
        Server::Pool | Server::Gunicorn => app.workers,
        Server::Node | Server::Threaded => {
            let requests = workload.requests.iter().filter(|request| request.app == index);
            let wait_per_cpu = requests.map(|request| request.wait / request.cpu).fold(0.0, f64::max);
            app.workers + (hardware.node_cpu() * wait_per_cpu).ceil() as usize
        }
    }
}
