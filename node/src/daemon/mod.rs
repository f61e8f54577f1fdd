//! Joins the trader to the mesh, the clock and the runtimes.

mod start;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bourse_market::ledger::Presumed;
use bourse_market::{Action, InstanceEvent, SignOfLife, Trader};
use bourse_mesh::{Event, Mesh};
use bourse_protocol::{App, Grant, InstanceId, Moment, Report, RuntimeKind};
use bourse_store::Depot;
use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep_until, timeout};
use tracing::warn;

pub use self::start::NodeConfig;
use crate::deeds::Deeds;
use crate::host::Host;
use crate::jobs::{Desk, Errand};
use crate::keeper::{Keeper, Order, Origin};
use crate::launches::Launches;
use crate::logs::Logs;
use crate::machines::{self, MachineEvent, Machines};
use crate::measurements::MeasurementsFile;
use crate::metrics::Metrics;
use crate::ports::Ports;
use crate::power::Power;
use crate::runtime::{Launch, Runtime};
use crate::supplies::Supplies;

const SURVEY_EVERY: Duration = Duration::from_secs(10);
const METRICS_EVERY: Duration = Duration::from_secs(2);
const SIGNS_EVERY: Duration = Duration::from_secs(2);
const HANDOVER_TIME: Duration = Duration::from_secs(30);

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
    measurements: MeasurementsFile,
    jobs: Desk,
    machines: Machines,
    kept: BTreeMap<InstanceId, Kept>,
    instance_events: mpsc::Receiver<(InstanceId, InstanceEvent)>,
    keepers_sender: mpsc::Sender<(InstanceId, InstanceEvent)>,
}

/// The daemon's end of a keeper.
struct Kept {
    orders: watch::Sender<Order>,
    sign_of_life: watch::Sender<SignOfLife>,
}

impl Node {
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
        let mut signs_due = interval(SIGNS_EVERY);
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
                _ = signs_due.tick() => self.pass_on_signs_of_life(),
                _ = survey_due.tick() => {
                    self.survey_host();
                    self.measurements.update(self.now(), self.trader.measurements());
                }
            }
            while let Some(action) = self.trader.poll_action() {
                self.act(action);
            }
            self.jobs.take_writes(&mut self.trader);
        }
        Ok(())
    }

    /// Leaves the instances running, and what was measured of them, for the next daemon.
    pub async fn leave_running(self) {
        self.measurements.close(self.trader.measurements()).await;
    }

    /// Leaves the cluster and stops every instance.
    pub async fn close(mut self) {
        self.mesh.leave().await;
        for kept in self.kept.values() {
            kept.orders.send_replace(Order::Stop);
        }
        drop((self.keepers_sender, self.jobs.errands));
        while self.instance_events.recv().await.is_some() {}
    }

    fn survey_host(&mut self) {
        self.trader.handle_wall_clock(self.now(), Timestamp::now());
        self.trader.handle_host(self.host.measure());
    }

    fn pass_on_signs_of_life(&self) {
        for (id, kept) in &self.kept {
            kept.sign_of_life.send_replace(self.trader.sign_of_life(self.now(), *id));
        }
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
        if let Some(kept) = self.kept.get(&instance) {
            kept.orders.send_replace(order);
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
        let (sign_of_life, keepers_sign) = watch::channel(SignOfLife::Unknown);
        self.kept.insert(launch.id, Kept { orders, sign_of_life });
        self.ports.promise(&launch);
        self.machines.note_launch(&launch);
        let supplies = Supplies::reserve(&self.mesh, &self.depot, &mut launch);
        let keeper = Keeper {
            launch,
            runtime,
            supplies,
            logs: self.logs.clone(),
            guests: self.machines.guests.clone(),
            sign_of_life: keepers_sign,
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
