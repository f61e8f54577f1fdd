//! Running a machine where its title is, and moving both.
//!
//! A move copies the disk, and the guest if it runs. The copy stays paused. Only when the other node has said that it has
//! the whole disk, and nothing is left running here, is the title given; only the title wakes the copy. So whatever fails
//! before then, the machine carries on or starts again here, from a disk that has every write.

mod arrival;
mod auction;
mod departure;
mod disks;
mod power;
mod strays;

use std::collections::BTreeMap;
use std::sync::Arc;

use bourse_protocol::{
    Amounts, App, AppName, AppSpec, Block, Custody, DiskId, DiskReport, InstanceId, MachineReport, Mib, Moment,
};

use self::arrival::Arrival;
use self::auction::Auction;
use self::departure::Departure;
use super::instance::Instance;
use super::{Action, MachineAction, Trader};
use crate::pacing::fade;
use crate::tuning::{ASSUMED_MACHINE_LOAD, MACHINE_WATCH, STAYS_HOT};

#[derive(Default)]
pub struct Machines {
    pub disks: Vec<DiskReport>,
    /// Those whose titles are here.
    held: BTreeMap<AppName, Stay>,
    arrivals: BTreeMap<AppName, Arrival>,
    /// Guests that may be paused.
    asleep: BTreeMap<AppName, InstanceId>,
    auction: Auction,
    watched: Moment,
    /// When it last asked about stray copies, and what an answer about each machine must quote.
    asked: Moment,
    tokens: BTreeMap<AppName, u64>,
}

/// A machine's time on this node.
struct Stay {
    disk: DiskId,
    since: Moment,
    /// The cores that it uses, on average.
    cpu: Option<f64>,
    departure: Departure,
}

impl Machines {
    pub fn note_adopted(&mut self, instance: InstanceId, app: &App) {
        self.asleep.extend(app.spec.machine.as_ref().map(|_| (app.name.clone(), instance)));
    }

    /// While it is, no guest of it may start, and one that ends has not failed.
    pub fn is_in_transit(&self, name: &AppName) -> bool {
        self.arrivals.contains_key(name) || self.held.get(name).is_some_and(|stay| stay.departure.is_under_way())
    }

    fn any_in_transit(&self) -> bool {
        !self.arrivals.is_empty() || self.held.values().any(|stay| stay.departure.is_under_way())
    }
}

/// A machine or singleton that has not been measured, and takes `footprint` with its overhead and services.
pub fn block_of(spec: &AppSpec, footprint: Mib) -> Block {
    let (memory, disk) = (footprint.0 as f64, spec.disk().0 as f64);
    let booked = Amounts { cpu: spec.min_cpu.0, memory, disk, ..Amounts::default() };
    let assumed = ASSUMED_MACHINE_LOAD * spec.machine.as_ref().map_or(1.0, |machine| machine.cpus.into());
    let stated = spec.machine.as_ref().map_or([None; 2], |machine| [machine.disk_io, machine.network]);
    let [disk_io, network] = stated.map(|rate| rate.unwrap_or_default().0 as f64);
    Block { booked, used: Amounts { cpu: booked.cpu.max(assumed), disk_io, network, ..booked } }
}

impl Trader {
    pub(super) fn tend_machine(&mut self, app: &Arc<App>, custody: &Custody) {
        let (name, vacant) = (&app.name, self.is_vacant(&app.name));
        self.complete_departure(name, vacant);
        self.titles.review(&mut self.context, name, custody, vacant);
        let deed = self.titles.deed(name, custody.id).filter(|deed| deed.holder == Some(self.config.id));
        let Some(deed) = deed else {
            self.machines.held.retain(|held, stay| held != name || stay.departure.is_under_way());
            return self.await_arrival(app);
        };
        self.machines.arrivals.remove(name);
        let disk = DiskId { machine: name.clone(), charter: deed.charter, epoch: deed.epoch };
        if self.machines.held.get(name).is_none_or(|stay| stay.disk != disk && !stay.departure.is_under_way()) {
            let stay = Stay { disk, since: self.context.now, cpu: None, departure: Departure::default() };
            self.machines.held.insert(name.clone(), stay);
        }
        self.read_order(name);
        if self.must_stop(app) {
            self.give_up(name);
        } else {
            self.seat(app);
            self.keep_alone(name, true);
        }
        if !self.machines.is_in_transit(name) {
            self.wake(name);
            self.depart(app, custody);
        }
    }

    /// Makes the decisions that concern all machines together.
    pub(super) fn tend_machines(&mut self) {
        let catalogue = self.context.catalogue.clone();
        self.machines.held.retain(|name, stay| catalogue.machine(name).is_some() || stay.departure.is_copying());
        self.machines.arrivals.retain(|name, _| catalogue.machine(name).is_some());
        self.delete_disks();
        self.ask_about_strays();
        if !self.machines.held.is_empty() {
            self.watch_machines();
            self.offer_machines();
        }
    }

    fn wake(&mut self, name: &AppName) {
        let asleep = self.machines.asleep.remove(name);
        if let Some(guest) = asleep.filter(|id| self.guest(name).is_some_and(|guest| guest.id == *id)) {
            self.context.actions.push_back(Action::Machine(MachineAction::Wake { machine: name.clone(), guest }));
        }
    }

    fn guest(&self, name: &AppName) -> Option<&Instance> {
        self.position(name)?.instances.iter().find(|instance| instance.is_active())
    }

    fn watch_machines(&mut self) {
        if !self.context.reached(self.machines.watched + MACHINE_WATCH) {
            return;
        }
        self.machines.watched = self.context.now;
        self.context.wake_at(self.context.now + MACHINE_WATCH);
        let past = fade(MACHINE_WATCH, STAYS_HOT.1);
        // A move's own load would set off the next.
        if !self.machines.any_in_transit() {
            self.machines.auction.note_heat(self.occupancy().is_hot(), past);
        }
        for (name, stay) in &mut self.machines.held {
            if let Some(guest) = self.positions.get(name).and_then(|position| position.healthy().next()) {
                stay.cpu = Some(past * stay.cpu.unwrap_or(guest.cpu_used) + (1.0 - past) * guest.cpu_used);
            }
        }
    }

    /// A machine that is held here, as it has been measured.
    fn block(&self, app: &App) -> Block {
        let mut block = block_of(&app.spec, app.spec.memory + self.config.overhead(app).unwrap_or_default());
        let Some(stay) = self.machines.held.get(&app.name) else { return block };
        block.used.cpu = stay.cpu.unwrap_or(block.used.cpu);
        if let Some(disk) = self.machines.disks.iter().find(|disk| disk.id == stay.disk) {
            block.booked.disk = block.booked.disk.max(disk.size.0 as f64);
            let Amounts { disk_io, network, .. } = disk.traffic;
            block.used = Amounts { disk: disk.allocated.0 as f64, disk_io, network, ..block.used };
        }
        block
    }

    pub(super) fn machine_reports(&self) -> Vec<MachineReport> {
        let report = |(name, stay): (&AppName, &Stay)| {
            Some(stay.departure.report(name.clone(), self.block(self.context.catalogue.machine(name)?)))
        };
        self.machines.held.iter().filter_map(report).collect()
    }
}
