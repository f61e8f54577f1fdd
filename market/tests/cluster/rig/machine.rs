//! A node: a trader, and the instances that it runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bourse_market::{Action, InstanceEvent, MachineAction, Trader, TraderConfig};
use bourse_protocol::{
    App, AppName, Catalogue, Cores, Deed, DiskId, Grant, InstanceId, Labels, MemberId, Mib, Moment, Resources,
    RuntimeKind, RuntimeTerms, Usage,
};
use rand::{Rng, RngExt};

use super::jobs::Desk;
use super::{Clock, Daemon, Plug, Workload};

pub struct Machine {
    pub config: TraderConfig,
    pub trader: Trader,
    pub up: bool,
    pub daemon: Daemon,
    pub clock: Clock,
    /// How fast its cores are.
    pub speed: f64,
    /// An application whose instances crash here.
    pub crashes: Option<AppName>,
    pub guests: BTreeMap<InstanceId, Guest>,
    /// What its daemon has stored.
    pub deeds: BTreeMap<AppName, Deed>,
    pub disk_full: bool,
    /// How many writes each copy of a machine's disk has.
    pub disks: BTreeMap<DiskId, u64>,
    /// What its trader has asked for, and the rig has yet to begin.
    pub errands: Vec<MachineAction>,
    /// The catalogue that it is stuck with, while it hears of no changes.
    pub stale: Option<Arc<Catalogue>>,
    pub plug: Plug,
    pub desk: Desk,
    pub starts: u32,
    pub stops: u32,
}

pub struct Guest {
    pub app: Arc<App>,
    pub grant: Grant,
    pub usage: Usage,
    pub healthy: bool,
    /// A machine's, while it is between nodes.
    pub paused: bool,
    pub disk: Option<DiskId>,
    /// Whether the trader knows that it is healthy.
    announced: bool,
    /// Since when.
    pub stopping: Option<Moment>,
    started: Moment,
}

impl Guest {
    pub fn new(app: Arc<App>, grant: Grant, disk: Option<DiskId>, started: Moment) -> Self {
        let usage = Usage { memory_held: grant.memory, ..Usage::default() };
        Self { app, grant, usage, healthy: false, paused: false, disk, announced: false, stopping: None, started }
    }
}

impl Machine {
    pub fn new(rng: &mut impl Rng, cpu: f64, memory: Mib) -> Self {
        let config = TraderConfig {
            id: MemberId(rng.random()),
            boot: 1,
            capacity: Resources { cpu: Cores(cpu), memory },
            labels: Labels::new(),
            runtimes: vec![RuntimeTerms {
                kind: RuntimeKind::Process,
                overhead: Mib(0),
                unenforced: Some("it has no cgroups".into()),
                weak_isolation: None,
            }],
            seed: rng.random(),
        };
        let trader = Trader::new(Moment::default(), config.clone());
        Self {
            config,
            trader,
            up: true,
            daemon: Daemon::Running,
            clock: Clock::default(),
            speed: 1.0,
            crashes: None,
            guests: BTreeMap::new(),
            deeds: BTreeMap::new(),
            disk_full: false,
            disks: BTreeMap::new(),
            errands: Vec::new(),
            stale: None,
            plug: Plug::default(),
            desk: Desk::default(),
            starts: 0,
            stops: 0,
        }
    }

    /// The copy that its title is to.
    pub fn disk_of(&self, machine: &AppName) -> Option<DiskId> {
        let deed = self.deeds.get(machine).filter(|deed| deed.holder == Some(self.config.id))?;
        Some(DiskId { machine: machine.clone(), charter: deed.charter, epoch: deed.epoch })
    }

    pub fn kill(&mut self) {
        (self.up, self.daemon) = (false, Daemon::Gone);
        self.guests.clear();
        self.desk.kill();
    }

    pub fn restart(&mut self, now: Moment) {
        let now = self.clock.read(now);
        (self.up, self.daemon) = (true, Daemon::Running);
        self.config.boot += 1;
        self.errands.clear();
        self.config.seed += 1;
        self.trader = Trader::new(now, self.config.clone());
        self.trader.equip(self.plug.equipment.clone());
        self.guests.retain(|_, guest| guest.stopping.is_none());
        self.desk.restore(now, &mut self.trader);
        self.deeds.iter().for_each(|(app, deed)| self.trader.handle_stored(now, app.clone(), *deed));
        for (id, guest) in &mut self.guests {
            guest.announced = false;
            self.trader.adopt(now, *id, guest.app.clone(), guest.grant);
        }
    }

    pub fn advance(&mut self, now: Moment, workloads: &BTreeMap<AppName, Workload>) {
        let (true_time, now) = (now, self.clock.read(now));
        self.guests.retain(|id, guest| {
            let workload = &workloads[&guest.app.name];
            let booted = true_time - guest.started >= workload.start_time && workload.hangs != Some(guest.app.revision);
            let overdue =
                !booted && guest.app.spec.start_timeout.is_some_and(|limit| true_time - guest.started > limit);
            let broken = self.crashes.as_ref() == Some(&guest.app.name) || workload.broken == Some(guest.app.revision);
            if guest.stopping.is_some_and(|since| true_time - since >= workload.stop_time)
                || overdue
                || booted && broken
            {
                self.trader.handle_instance(now, *id, InstanceEvent::Ended { detail: "exit status 1".into() });
                return false;
            }
            if booted && !guest.announced && !guest.paused && guest.stopping.is_none() {
                (guest.healthy, guest.announced) = (true, true);
                self.trader.handle_instance(now, *id, InstanceEvent::Ready { address: ([127, 0, 0, 1], 80).into() });
            }
            true
        });
        self.desk.advance(now, &mut self.trader, self.disk_full);
        if self.trader.poll_timeout() <= now {
            self.trader.handle_timeout(now);
        }
    }

    pub fn perform(&mut self, now: Moment, action: Action) {
        match action {
            _ if self.desk.perform(now, &action) => {}
            Action::Start { instance, app, grant } => {
                self.starts += 1;
                let is_ready =
                    |service: &AppName| self.guests.values().any(|guest| guest.app.name == *service && guest.healthy);
                assert!(app.spec.needs.iter().all(is_ready), "{} starts before its services", app.name);
                let disk = self.disk_of(&app.name).filter(|_| app.spec.machine.is_some());
                self.guests.insert(instance, Guest::new(app, grant, disk, now));
            }
            Action::Resize { instance, grant } => self.guests.get_mut(&instance).unwrap().grant = grant,
            Action::Stop { instance } => {
                self.stops += 1;
                let guest = self.guests.get_mut(&instance).unwrap();
                (guest.stopping, guest.healthy) = (Some(now), false);
            }
            Action::Store { .. } if self.disk_full => {}
            Action::Store { app, deed } => {
                self.deeds.insert(app.clone(), deed);
                if let Some(first) = self.disk_of(&app).filter(|disk| disk.epoch == 1) {
                    self.disks.entry(first).or_default();
                }
                self.trader.handle_stored(now, app, deed);
            }
            Action::Machine(errand) => self.errands.push(errand),
            Action::Send { .. } | Action::Pronounce(_) | Action::Power(_) => unreachable!("the rig carries these out"),
        }
        let overhead = self.config.runtimes[0].overhead;
        let held: Mib =
            self.guests.values().map(|guest| guest.grant.memory.max(guest.usage.memory_held) + overhead).sum();
        assert!(held <= self.config.capacity.memory, "a node holds {held} of {}", self.config.capacity.memory);
    }

    /// Reports what each instance used over `period`, given the cores that its requests took.
    pub fn measure(
        &mut self,
        now: Moment,
        period: Duration,
        workloads: &BTreeMap<AppName, Workload>,
        busy: &BTreeMap<InstanceId, f64>,
    ) {
        for (id, guest) in self.guests.iter_mut().filter(|(_, guest)| guest.healthy || !guest.paused) {
            let workload = &workloads[&guest.app.name];
            let cores =
                if guest.healthy { workload.idle_cpu + busy.get(id).unwrap_or(&0.0) } else { workload.boot_cpu };
            guest.usage.cpu_time += period.mul_f64(cores);
            guest.usage.working_set = workload.working_set;
            guest.usage.memory_held = guest.grant.memory.max(guest.usage.memory_held.min(workload.clings_to));
            if self.daemon == Daemon::Running {
                self.trader.handle_instance(self.clock.read(now), *id, InstanceEvent::Measured(guest.usage));
            }
        }
    }
}
