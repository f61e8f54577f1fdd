//! Refusing the manifests that would overfill a node's disk, or undo a restore.

use std::collections::BTreeMap;

use bourse_protocol::{AppName, AppSpec, DiskReport, Manifest, MemberId, Mib, Provenance};

use super::snapshots::image;
use crate::{Error, Result, View};

impl View {
    /// A disk grows where it is, before its machine could move, so only that node's room counts.
    pub(crate) fn check_growth(&self, manifest: &Manifest) -> Result<()> {
        let growth = |(name, spec): (&AppName, &AppSpec)| {
            let live = self.survey.catalogue.machine(name).map(|live| live.spec.disk());
            let booked = live.max(self.current_disk(name).map(|disk| disk.size))?;
            let (_, holder) = self.whereabouts(name).filter(|_| spec.disk() > booked)?;
            Some((name.clone(), holder, spec.disk().saturating_sub(booked)))
        };
        let growing: Vec<_> = manifest.all().filter_map(growth).collect();
        if growing.is_empty() {
            return Ok(());
        }
        let mut sold = BTreeMap::<MemberId, f64>::new();
        for (_, spec, home) in self.new_homes(manifest.all()) {
            home.into_iter().for_each(|home| *sold.entry(home).or_default() += spec.disk().0 as f64);
        }
        for (app, holder, more) in growing {
            let (node, sold) = (self.name_of(holder), sold.entry(holder).or_default());
            let free = self.report_of(holder).map(|it| it.occupancy.capacity.disk - it.occupancy.booked.disk - *sold);
            *sold += more.0 as f64;
            let why = match free {
                Some(free) if free >= more.0 as f64 => continue,
                Some(free) => format!("{node} has {} to spare; move it to a node with room first", Mib(free as u64)),
                None => format!("{node} does not answer"),
            };
            return Err(Error::CannotGrow { app, more, why });
        }
        Ok(())
    }

    /// Until a restored machine has made its disk, its `image` is the backup.
    pub(crate) fn check_restores(&self, manifest: &Manifest) -> Result<()> {
        let undoes = |(name, spec): &(&AppName, &AppSpec)| {
            self.may_be_restoring(name)
                && self.survey.catalogue.machine(name).is_none_or(|live| image(&live.spec) != image(spec))
        };
        manifest.all().find(undoes).map_or(Ok(()), |(name, _)| Err(Error::Restoring(name.clone())))
    }

    /// Whether its disk comes from a backup, and is not known to have been made.
    pub(super) fn may_be_restoring(&self, name: &AppName) -> bool {
        self.kept_disk(name).is_some_and(|record| {
            record.custody.charter.disk == Some(Provenance::Backup)
                && record.backed_up.is_none()
                && !self.disks_of(name).any(|(_, disk)| disk.id.charter == record.custody.id && is_made(disk))
        })
    }
}

pub(super) fn is_made(disk: &DiskReport) -> bool {
    disk.size > Mib(0)
}
