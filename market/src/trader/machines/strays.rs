//! Whole copies of a disk that never got the title, since their move failed at the very end.
//!
//! No length of time makes one safe to delete, as its title may be on the way. The holder's word does: if it has the title
//! and no move under way, only a later move could bring the title here, and admitting that one voids the question.

use bourse_protocol::{DiskId, MachineMessage, MemberId, Message};
use rand::RngExt;

use crate::trader::Trader;
use crate::tuning::{ARRIVAL_WAIT, MACHINE_AUDIENCE};

impl Trader {
    pub(super) fn ask_about_strays(&mut self) {
        let disks = self.machines.disks.iter().map(|disk| &disk.id);
        let strays: Vec<_> = disks.filter(|disk| self.is_stray(disk)).cloned().collect();
        if strays.is_empty() || !self.context.reached(self.machines.asked + ARRIVAL_WAIT) {
            return;
        }
        self.machines.asked = self.context.now;
        for disk in strays {
            let token = *self.machines.tokens.entry(disk.machine.clone()).or_insert_with(|| self.context.rng.random());
            for peer in self.context.sample_nodes(MACHINE_AUDIENCE).into_iter().filter(|peer| *peer != self.config.id) {
                self.context.send(peer, Message::Machine(MachineMessage::Stray { disk: disk.clone(), token }));
            }
        }
    }

    pub(super) fn handle_stray(&mut self, from: MemberId, disk: DiskId, token: u64) {
        let deed = self.titles.deed(&disk.machine, disk.charter).filter(|deed| deed.holder == Some(self.config.id));
        let own = deed.map(|deed| DiskId { epoch: deed.epoch, ..disk.clone() });
        if own.is_some_and(|own| self.has_disk(&own)) && !self.machines.is_in_transit(&disk.machine) {
            self.context.send(from, Message::Machine(MachineMessage::Discard { disk, token }));
        }
    }

    pub(super) fn handle_discard(&mut self, disk: DiskId, token: u64) {
        if self.machines.tokens.get(&disk.machine) == Some(&token) && self.is_stray(&disk) {
            self.delete_disk(disk);
        }
    }

    fn is_stray(&self, disk: &DiskId) -> bool {
        // The first copy is made for a title that starts here.
        let deed = self.titles.deed(&disk.machine, disk.charter).filter(|_| disk.epoch > 1);
        deed.is_some_and(|deed| deed.epoch < disk.epoch)
            && self.is_vacant(&disk.machine)
            && !self.machines.is_in_transit(&disk.machine)
    }
}
