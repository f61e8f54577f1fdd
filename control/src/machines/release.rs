//! Choosing the disk that a released machine goes on with.

use bourse_protocol::{App, AppName, DiskId, DiskRecord, MemberId, Provenance};

use super::changes::is_made;
use crate::{Error, Release, Result, View};

/// What a disk is to its machine, from the worst to go on with to the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    /// Of an earlier charter.
    Replaced,
    /// The last release chose it, and has yet to take it up.
    Chosen,
    /// It has had the present title.
    Titled,
}

impl View {
    /// Goes on with the latest disk that it has used on a node that is up, or else starts from its image.
    pub(crate) fn release_machine(&self, app: &App, passed_over: Vec<String>) -> Result<Release> {
        let (name, record) = (&app.name, self.kept_disk(&app.name));
        let restoring = self.may_be_restoring(name);
        let holder = self.whereabouts(name).map(|(_, node)| node).filter(|node| self.report_of(*node).is_some());
        let (node, disk, loss) = match (holder.filter(|_| restoring), self.best_disk(name)) {
            (Some(holder), _) => (holder, Provenance::Backup, None),
            (None, Some((claim, disk, node))) => {
                let from = self.name_of(node);
                let loss = match claim {
                    Claim::Replaced => Some(format!(
                        "It goes back to the disk on {from} that a restore or a release replaced, and loses what it wrote since."
                    )),
                    Claim::Titled if !self.holds(node, name) => {
                        Some(format!("It loses what it wrote since it left {from}."))
                    }
                    Claim::Titled | Claim::Chosen => None,
                };
                (node, Provenance::Inherited(disk.clone()), loss)
            }
            (None, None) => {
                let home = self.award_home(self.new_lot(&app.spec), |node| self.report_of(node).is_some());
                let home = home.map_err(|why| Error::Unplaceable { app: name.clone(), why })?;
                let loss =
                    format!("It starts on a new disk, without its data; `bourse restore --machine {name}` has that.");
                (home, if restoring { Provenance::Backup } else { Provenance::Image }, record.and(Some(loss)))
            }
        };
        Ok(Release { changes: vec![self.machine_charter(name, node, disk)], passed_over, loss })
    }

    fn best_disk(&self, name: &AppName) -> Option<(Claim, &DiskId, MemberId)> {
        let record = self.kept_disk(name)?;
        let made = self.disks_of(name).filter(|(_, disk)| is_made(disk));
        made.filter_map(|(node, disk)| Some((self.claim(record, node, &disk.id)?, &disk.id, node))).max()
    }

    /// A node forgets a charter's deed at the next, so an earlier disk is taken to have had its title.
    fn claim(&self, record: &DiskRecord, node: MemberId, disk: &DiskId) -> Option<Claim> {
        if disk.charter == record.custody.id {
            (!self.is_stray(record, node, disk)).then_some(Claim::Titled)
        } else if self.is_chosen(record, node, disk) {
            Some(Claim::Chosen)
        } else {
            (!record.is_deleted(disk.charter)).then_some(Claim::Replaced)
        }
    }

    /// Whether it is a copy that was made for a title which has not come.
    pub(super) fn is_stray(&self, record: &DiskRecord, node: MemberId, disk: &DiskId) -> bool {
        let deed = self.deed(node, &disk.machine, &record.custody);
        disk.charter == record.custody.id && disk.epoch > deed.map_or(1, |deed| deed.epoch.max(1))
    }

    /// Whether it is the one that the present charter has yet to inherit.
    pub(super) fn is_chosen(&self, record: &DiskRecord, node: MemberId, disk: &DiskId) -> bool {
        let charter = &record.custody.charter;
        charter.first == node
            && matches!(&charter.disk, Some(Provenance::Inherited(chosen)) if chosen == disk)
            && self.latest_deed(&disk.machine, &record.custody).is_none_or(|deed| deed.epoch == 0)
    }
}
