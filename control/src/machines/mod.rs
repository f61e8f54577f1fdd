//! Machines: giving them disks, moving, removing and releasing them, and backing them up.

mod changes;
mod moves;
mod release;
mod snapshots;
mod status;

use bourse_market::placement::refusal;
use bourse_protocol::{
    Amounts, AppName, AppSpec, Block, Change, Charter, CharterId, DiskId, DiskRecord, DiskReport, Manifest, MemberId,
    Occupancy, Program, Provenance, VmSpec,
};

pub(crate) use self::snapshots::{MACHINES, Snapshot, image, set_image};
pub use self::status::*;
use crate::homes::Lot;
use crate::{Error, Result, View, words};

impl View {
    pub(crate) fn kept_disk(&self, name: &AppName) -> Option<&DiskRecord> {
        self.survey.catalogue.disks.get(name).filter(|record| record.is_kept())
    }

    /// The copy of a machine's disk that its title is to, and the node that has it, as far as any that is up knows.
    pub(crate) fn whereabouts(&self, name: &AppName) -> Option<(DiskId, MemberId)> {
        let custody = &self.kept_disk(name)?.custody;
        let latest = self.latest_deed(name, custody).and_then(|deed| Some((deed.epoch, deed.holder?)));
        let (epoch, holder) = latest.unwrap_or((1, custody.charter.first));
        Some((DiskId { machine: name.clone(), charter: custody.id, epoch }, holder))
    }

    /// Whether `node` has stored that it has the machine's title.
    pub(crate) fn holds(&self, node: MemberId, name: &AppName) -> bool {
        let deed = self.kept_disk(name).and_then(|record| self.deed(node, name, &record.custody));
        deed.is_some_and(|deed| deed.holder == Some(node))
    }

    fn disks_of(&self, name: &AppName) -> impl Iterator<Item = (MemberId, &DiskReport)> {
        let all = self.node_reports().flat_map(|(node, report)| report.disks.iter().map(|disk| (node.id, disk)));
        all.filter(move |(_, disk)| disk.id.machine == *name)
    }

    /// What its holder says of the copy that its title is to.
    fn current_disk(&self, name: &AppName) -> Option<&DiskReport> {
        let (id, holder) = self.whereabouts(name)?;
        self.report_of(holder)?.disks.iter().find(|disk| disk.id == id)
    }

    /// A new title and disk. A node that is down need not agree: whatever it runs under that name has another disk.
    pub(crate) fn machine_charter(&self, app: &AppName, first: MemberId, disk: Provenance) -> Change {
        let witnesses = self.survey.roster.nodes().iter().copied().collect();
        Change::SetCharter { app: app.clone(), charter: Charter { first, witnesses, disk: Some(disk) } }
    }

    /// Checks that the new machines have room, and that the changes to others leave them able to run.
    pub(crate) fn check_machines(&self, manifest: &Manifest) -> Result<()> {
        let unplaceable = |app: &AppName, why| Err(Error::Unplaceable { app: app.clone(), why });
        for (name, spec, home) in self.new_homes(manifest.all()) {
            match (&spec.machine, &spec.program, home) {
                (Some(_), Program::Vm(VmSpec { image: None, kernel: None, .. }), _) => {
                    return unplaceable(name, "it has no disk yet, so it needs an `image` or a `kernel`".to_owned());
                }
                (Some(_), _, Err(why)) => return unplaceable(name, why),
                _ => {}
            }
        }
        for (name, spec) in &manifest.apps {
            if let Some(disk) = self.current_disk(name).filter(|it| spec.machine.is_some() && it.size > spec.disk()) {
                return unplaceable(name, format!("its disk has {}MiB, and cannot shrink", disk.size.0));
            }
            let live = self.survey.catalogue.machine(name).filter(|live| live.spec != *spec);
            let Some((live, (_, holder))) = live.zip(self.whereabouts(name)) else { continue };
            let (old, new) = (self.lot_on(holder, live).block, self.new_lot(spec));
            let grown = Block { used: old.used, ..new.block };
            let stays = self.survey.roster.get(holder).is_some_and(|it| spec.pin().is_none_or(|pin| pin == it.name))
                && self.report_of(holder).is_none_or(|node| {
                    // However loaded its node is, only what is booked can keep it from starting.
                    let room = Occupancy { refuse: f64::MAX, ..node.occupancy.without(&old) };
                    let fits = grown.booked.excess_over(&old.booked).is_none() || refusal(&room, &grown).is_none();
                    fits && self.can_run(spec, node)
                });
            if !stays && let Err(why) = self.award_home(new, |node| node != holder) {
                return unplaceable(name, format!("it could not stay where it is, and {why}"));
            }
        }
        Ok(())
    }

    /// A name whose disk is kept can only be a machine's, or the disk would not be found again.
    pub(crate) fn check_kept_disks<'a>(&self, specs: impl Iterator<Item = (&'a AppName, &'a AppSpec)>) -> Result<()> {
        let mut others = specs.filter(|(name, spec)| spec.machine.is_none() && self.kept_disk(name).is_some());
        others.next().map_or(Ok(()), |(name, _)| Err(Error::DiskKept(name.clone())))
    }

    /// Removes a machine, which is refused while anything needs it, or deletes disks, or both.
    pub fn remove_machine(&self, machine: &MachineStatus, disks: Deletion) -> Result<Vec<Change>> {
        let (app, listed) = (&machine.name, machine.state != MachineState::Removed);
        let removes = listed && disks != Deletion::Old;
        if removes && !machine.needed_by.is_empty() {
            let users: Vec<_> = machine.needed_by.iter().map(AppName::as_str).collect();
            return Err(Error::ServiceInUse { name: app.clone(), users: words::list(&users) });
        }
        let record = self.survey.catalogue.disks.get(app);
        let through = record.and_then(|record| match (disks, record.custody.id) {
            (Deletion::None, _) => None,
            (Deletion::Old, CharterId(serial, _)) => record.deleted.max(Some(CharterId(serial - 1, u64::MAX))),
            (Deletion::All, current) => Some(current),
        });
        let delete = through.map(|charter| Change::DeleteDisks { app: app.clone(), charter });
        let changes: Vec<_> = removes.then(|| Change::Remove { app: app.clone() }).into_iter().chain(delete).collect();
        if changes.is_empty() { Err(Error::DiskKept(app.clone())) } else { Ok(changes) }
    }

    /// The nodes that have yet to delete disks that they have been told to.
    pub fn deletion_pending(&self, name: &AppName) -> Option<String> {
        let record = self.survey.catalogue.disks.get(name)?;
        let nodes = self.disks_of(name).filter(|(_, disk)| record.is_deleted(disk.id.charter)).map(|(node, _)| node);
        let nodes = self.names(nodes);
        (!nodes.is_empty()).then(|| format!("{} to delete the disk", words::list(&nodes)))
    }

    /// Gives a machine a new disk, made from the snapshot that is the image of `spec`.
    ///
    /// Where it is now, it needs room only for that.
    pub(crate) fn replace_disk(&self, name: &AppName, spec: &AppSpec) -> Result<Change> {
        let holder =
            self.whereabouts(name).map(|(_, node)| node).filter(|_| self.survey.catalogue.machine(name).is_some());
        let booked = Amounts { disk: spec.disk().0 as f64, ..Amounts::default() };
        let in_place =
            self.award_home(Lot { spec, block: Block { booked, ..Block::default() } }, |it| Some(it) == holder);
        let home = in_place.or_else(|_| self.award_home(self.new_lot(spec), |node| self.report_of(node).is_some()));
        let home = home.map_err(|why| Error::Unplaceable { app: name.clone(), why })?;
        Ok(self.machine_charter(name, home, Provenance::Backup))
    }
}

/// Which of a machine's disks to delete.
#[derive(Clone, Copy, PartialEq)]
pub enum Deletion {
    None,
    /// Those that a restore or a release replaced. The machine stays.
    Old,
    All,
}
