//! The room that disks take, and deleting those that are unwanted or superseded.

use bourse_protocol::{DiskId, DiskReport, Mib, Moment};

use crate::trader::{Action, MachineAction, Trader};

impl Trader {
    /// Tells which disks the node has. Call it now and then; a deletion that failed is then asked for again.
    pub fn handle_disks(&mut self, now: Moment, disks: Vec<DiskReport>) {
        if !disks.is_empty() {
            self.note_change(now);
        }
        self.machines.disks = disks;
    }

    /// The MiB that are for machines, those that are booked, which is all that every disk may grow to, and those in use.
    pub(in crate::trader) fn disk_space(&self) -> (f64, f64, f64) {
        let disks = &self.machines.disks;
        let allocated: Mib = disks.iter().map(|disk| disk.allocated).sum();
        let made: Mib = disks.iter().map(|disk| disk.size.max(disk.allocated)).sum();
        let to_come = self.held().map(|position| {
            let own = disks.iter().filter(|disk| disk.id.machine == position.app.name);
            position.app.spec.disk().saturating_sub(own.map(|disk| disk.size).max().unwrap_or_default())
        });
        let (allocated, promised) = (allocated.0 as f64, (made + to_come.sum()).0 as f64);
        // The host's own figures count whatever has been written. Others' files are not for sale, and are no load.
        let others = (self.host.booked.disk - allocated).max(0.0);
        (self.host.capacity.disk - others, promised, allocated)
    }

    pub(super) fn delete_disks(&mut self) {
        let unwanted = self.machines.disks.iter().map(|disk| &disk.id);
        let unwanted: Vec<_> =
            unwanted.filter(|disk| self.is_deleted(disk) || self.is_superseded(disk)).cloned().collect();
        unwanted.into_iter().for_each(|disk| self.delete_disk(disk));
    }

    pub(super) fn delete_disk(&mut self, disk: DiskId) {
        self.machines.disks.retain(|it| it.id != disk);
        self.context.actions.push_back(Action::Machine(MachineAction::Delete(disk)));
    }

    pub(super) fn has_disk(&self, disk: &DiskId) -> bool {
        self.machines.disks.iter().any(|it| it.id == *disk)
    }

    fn is_deleted(&self, disk: &DiskId) -> bool {
        let record = self.context.catalogue.disks.get(&disk.machine).filter(|record| record.is_deleted(disk.charter));
        record.is_some_and(|record| match record.is_kept() {
            // A node has a deed under a charter only once it has done with earlier disks, and has taken up any to inherit.
            true => self
                .titles
                .deed(&disk.machine, record.custody.id)
                .is_some_and(|deed| deed.epoch > 0 || record.custody.charter.first != self.config.id),
            false => self.is_vacant(&disk.machine),
        })
    }

    /// Whether a later copy is known to have the title. One that has yet to get it may still do so, and is kept.
    fn is_superseded(&self, disk: &DiskId) -> bool {
        let deed = self.titles.deed(&disk.machine, disk.charter).filter(|deed| deed.epoch > disk.epoch);
        deed.is_some_and(|deed| match deed.holder == Some(self.config.id) {
            true => self.has_disk(&DiskId { epoch: deed.epoch, ..disk.clone() }),
            false => self.titles.is_taken(&disk.machine),
        })
    }
}
