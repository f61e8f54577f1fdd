//! A node's part in machines: their disks, their moves, and the ports that lead to them.

mod bay;
mod calls;
mod disks;
mod guests;
mod relay;
mod splice;
mod survey;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use bourse_market::MachineAction;
use bourse_mesh::Mesh;
use bourse_protocol::{
    App, AppName, Catalogue, Deed, DiskId, DiskReport, InstanceId, Listen, MACHINE_PORT_SERVICE, MACHINES_SERVICE,
    MemberId, Passage, Program, RuntimeKind,
};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use self::bay::Bay;
pub use self::bay::Reception;
use self::calls::{Admission, Desk};
pub use self::guests::Guests;
use self::relay::{Port, Relays, Switchboard};
#[cfg(feature = "vm")]
pub use self::{
    bay::{accept, answer},
    disks::virtual_size,
    splice::{counted, join},
};
use crate::ports::{self, Ports};
use crate::runtime::{Hypervisor, Launch};

const PENDING_EVENTS: usize = 64;

/// What the trader must hear.
pub enum MachineEvent {
    Knock {
        from: MemberId,
        passage: Box<Passage>,
        reply: oneshot::Sender<Admission>,
    },
    Copied {
        machine: AppName,
        outcome: Result<(), String>,
    },
    /// A disk that was admitted with no guest has come, or will not.
    Received(AppName),
    Disks(Vec<DiskReport>),
}

pub struct Machines {
    pub events: mpsc::Receiver<MachineEvent>,
    sender: mpsc::Sender<MachineEvent>,
    mesh: Mesh,
    /// `None` on a node that runs no guests.
    bay: Option<Arc<Bay>>,
    catalogue: Arc<Catalogue>,
    /// The copy that this node's title is to, for each machine that it has held.
    titles: BTreeMap<AppName, DiskId>,
    pub guests: Guests,
    relays: Relays,
    /// The ports that each instance was told lead to machines.
    promised: BTreeMap<InstanceId, Vec<(SocketAddr, AppName)>>,
    /// Calls off the latest move of each machine.
    recalls: BTreeMap<AppName, CancellationToken>,
    disks_changed: Arc<Notify>,
    tasks: JoinSet<()>,
}

impl Machines {
    pub fn start(mesh: &Mesh, hypervisor: Option<Arc<dyn Hypervisor>>) -> Result<Self> {
        let bay = hypervisor.map(|hypervisor| Bay::open(mesh.clone(), hypervisor).map(Arc::new)).transpose()?;
        let (sender, events) = mpsc::channel(PENDING_EVENTS);
        let (guests, disks_changed, mut tasks) = (Guests::default(), Arc::<Notify>::default(), JoinSet::new());
        let switchboard = Switchboard::new(mesh.clone(), guests.clone());
        if let Some(bay) = bay.clone() {
            let desk = Desk { bay, guests: guests.clone(), events: sender.clone() };
            tasks.spawn(desk.clone().serve(mesh.serve(MACHINES_SERVICE)));
            tasks.spawn(desk.survey(disks_changed.clone()));
            tasks.spawn(switchboard.clone().serve(mesh.serve(MACHINE_PORT_SERVICE)));
        }
        Ok(Self {
            events,
            sender,
            mesh: mesh.clone(),
            bay,
            catalogue: Arc::default(),
            titles: BTreeMap::new(),
            guests,
            relays: Relays::new(switchboard),
            promised: BTreeMap::new(),
            recalls: BTreeMap::new(),
            disks_changed,
            tasks,
        })
    }

    pub fn folder(&self) -> Option<&Path> {
        self.bay.as_ref().map(|bay| bay.disks.folder())
    }

    pub fn handle_catalogue(&mut self, catalogue: Arc<Catalogue>) {
        self.catalogue = catalogue;
        self.open_ports();
    }

    /// Call it before `deed` is stored, so that a machine's first title always has a disk.
    pub fn prepare_for(&mut self, app: &AppName, deed: Deed) -> Result<()> {
        self.note_deed(app, deed);
        let provenance = self.catalogue.disks.get(app).and_then(|record| record.custody.charter.disk.as_ref());
        let first = self.titles.get(app).filter(|disk| disk.epoch == 1).zip(provenance);
        first.map_or(Ok(()), |(disk, provenance)| self.bay()?.disks.found(disk, provenance))
    }

    pub fn note_deed(&mut self, app: &AppName, Deed { charter, epoch, holder }: Deed) {
        self.titles.remove(app);
        if holder == Some(self.mesh.member().id) {
            self.titles.insert(app.clone(), DiskId { machine: app.clone(), charter, epoch });
        }
    }

    /// Gives a machine that is about to boot its disk.
    pub fn furnish(&self, launch: &mut Launch) -> Result<()> {
        let disk = self.titles.get(&launch.app.name).context("this node does not hold it")?;
        let (path, length) = self.bay()?.disks.find(disk)?;
        launch.disk = Some(path);
        if length > 0 {
            forgo_image(&mut launch.app);
        }
        Ok(())
    }

    /// A port at which an instance of `user` can reach `machine`, if that is one.
    pub fn address_for(&self, user: &App, machine: &AppName, ports: &Ports) -> Option<Result<SocketAddr>> {
        self.catalogue.machine(machine)?;
        let in_container = user.spec.program.runtime() == RuntimeKind::Container;
        let address = ports::host(if in_container { Listen::Bridge } else { Listen::Loopback }).and_then(|host| {
            let mut promised = self.promised.values().flatten();
            let shared = promised.find(|(address, name)| address.ip() == host && name == machine);
            shared.map_or_else(|| ports.free_address(host), |(address, _)| Ok(*address))
        });
        Some(address)
    }

    /// Takes note of any instance that the node keeps.
    pub fn note_launch(&mut self, launch: &Launch) {
        if launch.app.spec.machine.is_some() {
            self.guests.add(launch);
        }
        if !launch.machines.is_empty() {
            let ports = launch.machines.iter().filter_map(|name| Some((*launch.services.get(name)?, name.clone())));
            self.promised.insert(launch.id, ports.collect());
            self.open_ports();
        }
    }

    pub fn note_ready(&mut self, instance: InstanceId) {
        if self.guests.has(instance) {
            self.guests.note_ready(instance);
            self.disks_changed.notify_one();
        }
    }

    pub fn release(&mut self, instance: InstanceId) {
        self.guests.remove(instance);
        if self.promised.remove(&instance).is_some() {
            self.open_ports();
        }
    }

    pub fn act(&mut self, action: MachineAction) {
        while self.tasks.try_join_next().is_some() {}
        match (action, self.bay().cloned()) {
            (MachineAction::Copy { to, passage }, bay) => self.copy(bay, to, *passage),
            (MachineAction::Recall(machine), _) => self.recalls.remove(&machine).iter().for_each(|it| it.cancel()),
            (MachineAction::Wake { machine, guest }, Ok(bay)) => {
                self.tasks.spawn(async move { bay.wake(&machine, guest).await });
            }
            (MachineAction::Delete(disk), Ok(bay)) => match bay.disks.discard(&disk) {
                Ok(remains) => {
                    self.tasks.spawn_blocking(move || drop(remains));
                    self.disks_changed.notify_one();
                }
                Err(error) => warn!("{error:#}"),
            },
            (_, Err(_)) => {}
        }
    }

    fn copy(&mut self, bay: Result<Arc<Bay>>, to: MemberId, passage: Passage) {
        let guest = passage.guest.map(|id| self.guests.launch(id).context("its guest is out of reach")).transpose();
        let node = self.mesh.roster().get(to).map_or_else(|| to.to_string(), |member| member.name.clone());
        let (events, machine, began) = (self.sender.clone(), passage.disk.machine.clone(), Instant::now());
        let (guests, running) = (self.guests.clone(), passage.guest);
        guests.note_leaving(running, true);
        let recall = CancellationToken::new();
        self.recalls.insert(machine.clone(), recall.clone());
        self.tasks.spawn(async move {
            info!(%machine, "moving to {node}");
            let outcome = async { bay?.send(to, passage, guest?, recall).await }.await;
            let outcome = outcome.map_err(|error| format!("cannot move it to {node}: {error:#}"));
            guests.note_leaving(running, outcome.is_ok());
            match &outcome {
                Ok(()) => info!(%machine, "copied to {node} in {:.1?}", began.elapsed()),
                Err(why) => warn!(%machine, "{why}"),
            }
            _ = events.send(MachineEvent::Copied { machine, outcome }).await;
        });
    }

    fn open_ports(&mut self) {
        let host = self.mesh.member().address.ip();
        let published = self.catalogue.machines().filter_map(|app| {
            let address = SocketAddr::new(host, app.spec.machine.as_ref()?.publish?);
            Some(Port { address, machine: app.name.clone(), published: true })
        });
        let promised = self.promised.values().flatten().cloned();
        let promised = promised.map(|(address, machine)| Port { address, machine, published: false });
        self.relays.keep(&published.chain(promised).collect::<Vec<_>>());
    }

    fn bay(&self) -> Result<&Arc<Bay>> {
        self.bay.as_ref().context("this node's daemon found no libvirt when it started")
    }
}

/// Spares a machine that has its disk from fetching the image that it was made from.
pub fn forgo_image(app: &mut Arc<App>) {
    if let Program::Vm(vm) = &mut Arc::make_mut(app).spec.program {
        vm.image = None;
    }
}
