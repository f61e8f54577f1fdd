//! The machines that are on this node, for the tasks that serve them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use bourse_protocol::{AppName, DiskId, InstanceId};
use parking_lot::Mutex;

use crate::runtime::Launch;

#[derive(Clone, Default)]
pub struct Guests(Arc<Mutex<BTreeMap<InstanceId, Guest>>>);

#[derive(Clone)]
pub struct Guest {
    pub launch: Launch,
    pub ready: bool,
    pub leaving: bool,
    /// The bytes that have been relayed to and from it.
    pub relayed: Arc<AtomicU64>,
}

impl Guests {
    pub fn add(&self, launch: &Launch) {
        self.0
            .lock()
            .insert(launch.id, Guest { launch: launch.clone(), ready: false, leaving: false, relayed: Arc::default() });
    }

    pub fn note_ready(&self, id: InstanceId) {
        self.0.lock().entry(id).and_modify(|guest| guest.ready = true);
    }

    pub fn note_leaving(&self, id: Option<InstanceId>, leaving: bool) {
        id.into_iter().for_each(|id| _ = self.0.lock().entry(id).and_modify(|guest| guest.leaving = leaving));
    }

    /// Whether its end would be that of a move, and no failure.
    pub fn is_leaving(&self, id: InstanceId) -> bool {
        self.0.lock().get(&id).is_some_and(|guest| guest.leaving)
    }

    pub fn remove(&self, id: InstanceId) {
        self.0.lock().remove(&id);
    }

    pub fn has(&self, id: InstanceId) -> bool {
        self.0.lock().contains_key(&id)
    }

    pub fn launch(&self, id: InstanceId) -> Option<Launch> {
        self.0.lock().get(&id).map(|guest| guest.launch.clone())
    }

    pub fn all(&self) -> Vec<Guest> {
        self.0.lock().values().cloned().collect()
    }

    pub fn using(&self, disk: &DiskId) -> Option<InstanceId> {
        self.0.lock().values().map(|guest| &guest.launch).find(|it| it.app.name == disk.machine).map(|it| it.id)
    }

    /// Where a machine takes connections, if it does so here.
    pub fn port_of(&self, machine: &AppName) -> Option<(SocketAddr, Arc<AtomicU64>)> {
        let guests = self.0.lock();
        let guest = guests.values().find(|guest| guest.ready && guest.launch.app.name == *machine)?;
        Some((guest.launch.address, guest.relayed.clone()))
    }
}
