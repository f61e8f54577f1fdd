//! Joins the trader to the mesh, the clock and the runtimes.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bourse_market::ledger::Presumed;
use bourse_market::{Action, InstanceEvent, Trader, TraderConfig};
use bourse_mesh::{Event, Mesh, MeshConfig};
use bourse_protocol::{
    App, AppSpec, Cores, Grant, InstanceId, LOGS_SERVICE, Labels, Mib, Moment, Report, Resources, RuntimeKind,
    mount_label,
};
use bourse_store::Depot;
use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep_until, timeout};
use tracing::{info, warn};

use crate::capacity;
use crate::deeds::Deeds;
use crate::host::{Host, HostOptions};
use crate::jobs::{Desk, Errand};
use crate::keeper::{Keeper, Order, Origin};
use crate::launches::Launches;
use crate::logs::Logs;
use crate::machines::{self, MachineEvent, Machines};
use crate::metrics::Metrics;
use crate::ports::Ports;
use crate::power::{Power, PowerOptions};
use crate::runtime::budget::Budget;
use crate::runtime::container::Containers;
use crate::runtime::process::Processes;
use crate::runtime::{Launch, Runtime};
use crate::supplies::Supplies;

const SURVEY_EVERY: Duration = Duration::from_secs(10);
const METRICS_EVERY: Duration = Duration::from_secs(2);
const HANDOVER_TIME: Duration = Duration::from_secs(30);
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

/// A running node. Dropping it leaves its instances running, for the next daemon to adopt.
pub struct Node {
    trader: Trader,
    began: Instant,
    mesh: Mesh,
    mesh_events: mpsc::Receiver<Event>,
    presumed: Presumed,
    runtimes: BTreeMap<RuntimeKind, Arc<dyn Runtime>>,
    mounts: BTreeMap<String, PathBuf>,
    launches: Launches,
    depot: Arc<Depot>,
    logs: Arc<Logs>,
    /// They answer calls for files and logs, until this is dropped.
    _services: JoinSet<()>,
    metrics: Option<Metrics>,
    host: Host,
    power: Power,
    ports: Ports,
    deeds: Deeds,
    jobs: Desk,
    machines: Machines,
    /// The daemon's end of each keeper.
    kept: BTreeMap<InstanceId, watch::Sender<Order>>,
    instance_events: mpsc::Receiver<(InstanceId, InstanceEvent)>,
    keepers_sender: mpsc::Sender<(InstanceId, InstanceEvent)>,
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
            let (id, app, grant) = (launch.id, launch.app.clone(), launch.grant);
            let kept = node.keep(launch, Origin::Inherited);
            let kept = kept.inspect_err(|error| warn!(instance = %id, "leaving an instance alone: {error:#}"));
            // A singleton that is out of reach may be running, so its title must stay here.
            if kept.is_ok() || app.spec.singleton {
                node.trader.adopt(node.now(), id, app, grant);
            }
        }
        node.survey_host();
        Ok(node)
    }

    /// Trades for as long as it is polled; it may be cancelled at any point.
    pub async fn trade(&mut self) -> Result<std::convert::Infallible> {
        loop {
            self.trade_while(|_| true).await?;
        }
    }

    /// Moves the instances' work to other nodes, for a short while at most. It may be cancelled at any point.
    pub async fn hand_over(&mut self) {
        self.trader.handle_closing(self.now());
        if timeout(HANDOVER_TIME, self.trade_while(|node| !node.kept.is_empty() || node.trader.has_unsettled_jobs()))
            .await
            .is_err()
        {
            warn!("stopping {} instances that were not handed over within {HANDOVER_TIME:?}", self.kept.len());
        }
    }

    async fn trade_while(&mut self, busy: impl Fn(&Self) -> bool) -> Result<()> {
        let mut survey_due = interval(SURVEY_EVERY);
        let mut stock = self.depot.stock();
        stock.mark_changed();
        let mut metrics_due = interval(METRICS_EVERY);
        while busy(self) {
            let due = self.began + self.trader.poll_timeout().min(self.now() + SURVEY_EVERY).0;
            tokio::select! {
                event = self.mesh_events.recv() => match event {
                    Some(event) => self.hear(event)?,
                    None => bail!("the mesh has stopped"),
                },
                Some((instance, event)) = self.instance_events.recv() => self.observe(instance, event),
                Some(errand) = self.jobs.errands.recv() => self.run_errand(errand),
                Some(event) = self.machines.events.recv() => self.hear_of_machines(event),
                Ok(()) = stock.changed() => self.trader.handle_stock(stock.borrow_and_update().clone()),
                event = self.power.outcome() => self.trader.handle_power(self.now(), event),
                () = sleep_until(due) => self.trader.handle_timeout(self.now()),
                _ = metrics_due.tick(), if self.metrics.is_some() => self.update_metrics(),
                _ = survey_due.tick() => self.survey_host(),
            }
            while let Some(action) = self.trader.poll_action() {
                self.act(action);
            }
            self.jobs.take_writes(&mut self.trader);
        }
        Ok(())
    }

    /// Leaves the cluster and stops every instance.
    pub async fn close(mut self) {
        self.mesh.leave().await;
        for orders in self.kept.values() {
            orders.send_replace(Order::Stop);
        }
        drop((self.keepers_sender, self.jobs.errands));
        while self.instance_events.recv().await.is_some() {}
    }

    fn survey_host(&mut self) {
        self.trader.handle_wall_clock(self.now(), Timestamp::now());
        self.trader.handle_host(self.host.measure());
    }

    fn update_metrics(&self) {
        if let Some(metrics) = &self.metrics {
            metrics.report.send_replace(self.trader.report(self.now()));
        }
    }

    fn now(&self) -> Moment {
        Moment(self.began.elapsed())
    }

    fn stuck_runtimes(&self) -> impl Iterator<Item = RuntimeKind> {
        self.runtimes.iter().filter(|(_, runtime)| !runtime.is_answering()).map(|(kind, _)| *kind)
    }

    fn hear(&mut self, event: Event) -> Result<()> {
        let now = self.now();
        // Bids and reports are only ever made in answer to the mesh.
        self.trader.handle_stuck_runtimes(self.stuck_runtimes().collect());
        match event {
            Event::Roster(roster) => self.trader.handle_roster(now, roster),
            Event::Catalogue(_) => {
                let catalogue = self.mesh.consult(|ledger| self.presumed.complete(ledger));
                self.machines.handle_catalogue(catalogue.clone());
                self.trader.handle_catalogue(now, catalogue);
            }
            Event::Message { message, .. } if !self.jobs.admits(&message) => {}
            Event::Message { from, message } => self.trader.handle_message(now, from, message),
            Event::ReportWanted(asker) => drop(asker.send(Report::Node(self.trader.report(now)))),
            Event::Expelled(why) => bail!(why),
        }
        Ok(())
    }

    fn hear_of_machines(&mut self, event: MachineEvent) {
        match event {
            MachineEvent::Knock { from, passage, reply } => {
                self.trader.handle_stuck_runtimes(self.stuck_runtimes().collect());
                let admitted = self.trader.admit(self.now(), from, &passage);
                _ = reply.send(admitted.map(|(mut app, grant)| {
                    let (guest, (keeper, reception)) = (passage.guest?, oneshot::channel());
                    machines::forgo_image(&mut app);
                    self.launch(guest, app, grant, Origin::Arriving(reception));
                    Some(keeper)
                }));
            }
            MachineEvent::Copied { machine, outcome } => self.trader.handle_copied(self.now(), &machine, outcome),
            MachineEvent::Received(machine) => self.trader.handle_received(self.now(), &machine),
            MachineEvent::Disks(disks) => self.trader.handle_disks(self.now(), disks),
        }
    }

    fn observe(&mut self, instance: InstanceId, event: InstanceEvent) {
        if matches!(event, InstanceEvent::Ready { .. }) {
            self.machines.note_ready(instance);
        }
        if matches!(event, InstanceEvent::Ended { .. }) {
            self.release(instance);
        }
        self.trader.handle_instance(self.now(), instance, event);
    }

    fn run_errand(&mut self, errand: Errand) {
        if let Errand::Ended(instance, _) = errand {
            self.release(instance);
        }
        let now = self.now();
        errand.deliver(&mut self.trader, now);
    }

    fn release(&mut self, instance: InstanceId) {
        self.kept.remove(&instance);
        self.ports.release(instance);
        self.machines.release(instance);
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Send { to, message } => self.mesh.send(to, message),
            Action::Start { instance, app, grant } => self.launch(instance, app, grant, Origin::New),
            Action::Resize { instance, grant } => self.order(instance, Order::Run(grant)),
            Action::Stop { instance } => self.order(instance, Order::Stop),
            Action::Power(action) => self.power.act(action),
            Action::Pronounce(verdict) => self.mesh.pronounce(verdict),
            Action::Store { app, deed } => {
                match self.machines.prepare_for(&app, deed).and_then(|()| self.deeds.store(app.clone(), deed)) {
                    Ok(()) => self.trader.handle_stored(self.now(), app, deed),
                    Err(error) => warn!(%app, "this singleton must wait: {error:#}"),
                }
            }
            Action::Machine(action) => self.machines.act(action),
        }
    }

    fn order(&self, instance: InstanceId, order: Order) {
        if let Some(orders) = self.kept.get(&instance) {
            orders.send_replace(order);
        }
    }

    fn launch(&mut self, id: InstanceId, app: Arc<App>, grant: Grant, origin: Origin) {
        if let Err(error) = self.try_launch(id, app, grant, origin) {
            self.observe(id, InstanceEvent::Ended { detail: format!("{error:#}") });
        }
    }

    fn try_launch(&mut self, id: InstanceId, app: Arc<App>, grant: Grant, origin: Origin) -> Result<()> {
        let address = self.ports.choose(&app, self.mesh.member().address.ip())?;
        let mut launch = Launch::new(id, app.clone(), grant, address, self.launches.dir(id));
        launch.output = self.jobs.folder(id, &app.spec);
        for name in app.spec.program.mounts() {
            let folder = self.mounts.get(name).with_context(|| format!("this node has no `--mount {name}=PATH`"))?;
            launch.mounts.insert(name.clone(), folder.clone());
        }
        for name in &app.spec.needs {
            let address = match self.machines.address_for(&app, name, &self.ports) {
                Some(relayed) => relayed.inspect(|_| _ = launch.machines.insert(name.clone()))?,
                None => self.ports.of_service(name).with_context(|| format!("its service `{name}` is not running"))?,
            };
            launch.services.insert(name.clone(), address);
        }
        if app.spec.machine.is_some() && matches!(origin, Origin::New) {
            self.machines.furnish(&mut launch)?;
        }
        self.keep(launch, origin)
    }

    fn keep(&mut self, mut launch: Launch, origin: Origin) -> Result<()> {
        let kind = launch.app.spec.program.runtime();
        let runtime = self.runtimes.get(&kind).with_context(|| format!("this node has no {kind} runtime"))?.clone();
        let (orders, keepers_orders) = watch::channel(Order::Run(launch.grant));
        self.kept.insert(launch.id, orders);
        self.ports.promise(&launch);
        self.machines.note_launch(&launch);
        let supplies = Supplies::reserve(&self.mesh, &self.depot, &mut launch);
        let keeper = Keeper {
            launch,
            runtime,
            supplies,
            logs: self.logs.clone(),
            guests: self.machines.guests.clone(),
            events: self.keepers_sender.clone(),
        };
        match keeper.launch.output.clone() {
            Some(folder) => {
                let clerk = self.jobs.clerk(keeper.launch.id);
                tokio::spawn(keeper.run_job(origin, keepers_orders, folder, clerk))
            }
            None => tokio::spawn(keeper.run(origin, keepers_orders)),
        };
        Ok(())
    }
}
