//! Setting a node up, and taking on what the last daemon left.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use bourse_market::ledger::Presumed;
use bourse_market::{Trader, TraderConfig};
use bourse_mesh::{Mesh, MeshConfig};
use bourse_protocol::{AppSpec, Cores, LOGS_SERVICE, Labels, Mib, Moment, Resources, mount_label};
use bourse_store::Depot;
use jiff::Timestamp;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::{info, warn};

use super::Node;
use crate::capacity;
use crate::deeds::Deeds;
use crate::host::{Host, HostOptions};
use crate::jobs::Desk;
use crate::keeper::{Order, Origin};
use crate::launches::Launches;
use crate::logs::Logs;
use crate::machines::Machines;
use crate::measurements::MeasurementsFile;
use crate::metrics::Metrics;
use crate::ports::{self, Ports};
use crate::power::{Power, PowerOptions};
use crate::runtime::budget::Budget;
use crate::runtime::container::Containers;
use crate::runtime::process::Processes;
use crate::runtime::{Launch, Runtime};

const PENDING_EVENTS: usize = 1024;

pub struct NodeConfig {
    pub mesh: MeshConfig,
    /// What it may sell; by default, what the machine has to spare.
    pub cpu: Option<Cores>,
    pub memory: Option<Mib>,
    pub host: HostOptions,
    pub power: PowerOptions,
    pub labels: Labels,
    /// Shared storage, by name.
    pub mounts: BTreeMap<String, PathBuf>,
    /// The folder of the cluster's keys, which instances must not read.
    pub home: PathBuf,
    /// Where process instances run, if not beneath the daemon's own cgroup.
    pub cgroup: Option<PathBuf>,
    /// Where Prometheus can read its metrics.
    pub metrics: Option<SocketAddr>,
    /// Offered beside `process`, and `container` where an engine answers.
    pub runtimes: Vec<Arc<dyn Runtime>>,
}

impl NodeConfig {
    fn check_mounts(&self) -> Result<()> {
        for own in [&self.home, &self.mesh.data_dir] {
            let own = std::fs::canonicalize(own).unwrap_or_else(|_| own.clone());
            if let Some((name, _)) = self.mounts.iter().find(|(_, folder)| own.starts_with(folder)) {
                bail!("the mount `{name}` would give applications the keys in {}; mount another folder", own.display());
            }
        }
        Ok(())
    }
}

impl Node {
    pub async fn start(config: NodeConfig) -> Result<Self> {
        config.check_mounts()?;
        config.power.check(&config.mesh.name)?;
        let data_dir = config.mesh.data_dir.clone();
        let (mesh, mesh_events) = Mesh::start(config.mesh).await?;
        let (depot, depot_work) = Depot::open(mesh.clone(), &data_dir)?;
        let logs = Arc::new(Logs::open(&data_dir)?);
        let mut services = JoinSet::new();
        services.spawn(depot_work);
        services.spawn(logs.clone().serve(mesh.serve(LOGS_SERVICE)));
        let jobs = Desk::open(&data_dir, &mesh, &depot, &mut services)?;
        let metrics = match config.metrics {
            Some(address) => Some(Metrics::serve(address).await?),
            None => None,
        };
        let deeds = Deeds::open(&data_dir)?;
        let launches = Launches::open(&data_dir)?;
        let inherited = launches.recover()?;
        let adopted = inherited.iter().map(|launch| launch.grant.memory).sum();
        let capacity = Resources {
            cpu: config.cpu.map_or_else(capacity::default_cpu, Ok)?,
            memory: config.memory.map_or_else(|| capacity::default_memory(adopted), Ok)?,
        };

        let member = mesh.member();
        let mut runtimes = config.runtimes;
        let machines = Machines::start(&mesh, runtimes.iter().find_map(|runtime| runtime.clone().hypervisor()))?;
        let private: Vec<PathBuf> = config.mounts.values().cloned().chain([config.home]).collect();
        runtimes.push(Arc::new(Processes::new(member.id, capacity, &data_dir, &private, config.cgroup.as_deref())?));
        match Containers::connect(member.id, None).await {
            Ok(containers) => runtimes.push(Arc::new(containers)),
            Err(error) => info!("running no containers: {error:#}"),
        }
        let terms: Vec<_> = runtimes.iter().map(|runtime| runtime.terms()).collect();
        info!("selling {:.2} cores and {}", capacity.cpu.0, capacity.memory);
        for (kind, why) in terms.iter().filter_map(|terms| Some((terms.kind, terms.unenforced.as_ref()?))) {
            warn!("{kind} limits are not enforced: {why}");
        }
        for (kind, how) in terms.iter().filter_map(|terms| Some((terms.kind, terms.weak_isolation.as_ref()?))) {
            warn!("{kind} isolation is weaker: {how}");
        }
        let budget = Budget::new(capacity);
        let runtimes = runtimes.into_iter().map(|runtime| (runtime.terms().kind, budget.govern(runtime))).collect();
        let trader = TraderConfig {
            id: member.id,
            boot: member.boot,
            capacity,
            labels: config.labels.into_iter().chain(config.mounts.keys().map(|name| mount_label(name))).collect(),
            runtimes: terms,
            seed: rand::random(),
        };

        let equipment = config.power.equipment(member)?;
        let (keepers_sender, instance_events) = mpsc::channel(PENDING_EVENTS);
        let mut node = Self {
            trader: Trader::new(Moment::default(), trader),
            began: Instant::now(),
            power: Power::new(config.power, mesh.clone(), depot.clone()),
            mesh,
            mesh_events,
            presumed: Presumed::new(inherited.iter().map(|launch| launch.app.clone())),
            runtimes,
            mounts: config.mounts,
            launches,
            depot,
            logs,
            _services: services,
            metrics,
            host: Host::new(config.host, machines.folder().unwrap_or(&data_dir))?,
            ports: Ports::default(),
            deeds,
            measurements: MeasurementsFile::open(&data_dir),
            jobs,
            machines,
            kept: BTreeMap::new(),
            instance_events,
            keepers_sender,
        };
        node.trader.equip(equipment);
        for (app, deed) in node.deeds.all() {
            node.machines.note_deed(&app, deed);
            node.trader.handle_stored(node.now(), app, deed);
        }
        let now = node.now();
        node.trader.handle_wall_clock(now, Timestamp::now());
        // A job that is out of reach has an unknown outcome, unless the next run of its schedule must wait for it.
        let is_left = |id| {
            let is_kept = |spec: &AppSpec| spec.singleton || node.runtimes.contains_key(&spec.program.runtime());
            inherited.iter().any(|launch| launch.id == id && is_kept(&launch.app.spec))
        };
        node.jobs.restore(&mut node.trader, now, is_left);
        for launch in inherited {
            node.inherit(launch);
        }
        node.trader.restore(node.measurements.saved());
        node.survey_host();
        Ok(node)
    }

    fn inherit(&mut self, launch: Launch) {
        let (id, app, grant) = (launch.id, launch.app.clone(), launch.grant);
        let is_stranded = ports::is_stranded(&launch, self.mesh.member().address.ip());
        let kept = self.keep(launch, Origin::Inherited);
        let kept = kept.inspect_err(|error| warn!(instance = %id, "leaving an instance alone: {error:#}"));
        if kept.is_ok() && is_stranded {
            info!(app = %app.name, instance = %id, "replacing it: it listens on an address that this node has left");
            self.order(id, Order::Stop);
        }
        // A singleton that is out of reach may be running, so its title must stay here.
        if kept.is_ok() && !is_stranded || app.spec.singleton {
            self.trader.adopt(self.now(), id, app, grant);
        }
    }
}
