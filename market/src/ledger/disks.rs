//! What the catalogue says of machines' disks.

use std::sync::Arc;

use bourse_protocol::{AppName, Change, DiskRecord, Subject};

use super::Ledger;

impl Ledger {
    pub(super) fn compose_disk(&mut self, name: &AppName) {
        let record = self.disk_record(name);
        if self.catalogue.disks.get(name) != record.as_ref() {
            let disks = &mut Arc::make_mut(&mut self.catalogue).disks;
            disks.remove(name);
            disks.extend(record.map(|record| (name.clone(), record)));
        }
    }

    fn disk_record(&self, name: &AppName) -> Option<DiskRecord> {
        let mut record = DiskRecord { custody: self.custody(name)?, deleted: None, backed_up: None, order: None };
        let current = record.custody.id;
        for subject in [Subject::disks, Subject::backup, Subject::home] {
            match self.in_force(&subject(name)) {
                Some(Change::DeleteDisks { charter, .. }) => record.deleted = Some(*charter),
                Some(Change::NoteBackup { charter, at, .. }) if *charter == current => record.backed_up = Some(*at),
                Some(Change::MoveMachine(order)) if order.disk.charter == current => record.order = Some(order.clone()),
                _ => {}
            }
        }
        (record.custody.charter.disk.is_some() || record.deleted.is_some()).then_some(record)
    }
}
