//! Machines' disks, as files named `MACHINE.CHARTER.EPOCH.qcow2`.
//!
//! A guest uses its disk through a second link in its instance's folder, so no clean-up of instances can delete one. A
//! file gets its name here only once it is whole. An empty one stands for a disk that has yet to be made from its image,
//! so that a missing one is always an error, and never a fresh start.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bourse_protocol::{Amounts, CharterId, DiskId, DiskReport, MemberId, Mib, Provenance};
use nix::sys::statvfs::statvfs;
use tempfile::TempPath;

/// Its name carries the version of its layout.
const FOLDER: &str = "machines-1";
const DRAFT: &str = ".draft-";
/// What a snapshot leaves free at the least, for the guests to write meanwhile.
const MARGIN: Mib = Mib(512);

pub struct Disks {
    folder: PathBuf,
}

impl Disks {
    /// Nodes that share `root` each have a folder in it.
    pub fn open(root: &Path, node: MemberId) -> Result<Self> {
        let folder = root.join(FOLDER).join(node.to_string());
        let open = || -> io::Result<()> {
            DirBuilder::new().recursive(true).mode(0o711).create(&folder)?;
            folder.ancestors().skip(1).take(2).try_for_each(|parent| File::open(parent)?.sync_all())?;
            let is_draft = |entry: &fs::DirEntry| entry.file_name().to_string_lossy().starts_with(DRAFT);
            fs::read_dir(&folder)?.flatten().filter(is_draft).try_for_each(|draft| fs::remove_file(draft.path()))
        };
        open().with_context(|| format!("cannot use {}", folder.display()))?;
        Ok(Self { folder })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn path(&self, DiskId { machine, charter: CharterId(serial, record), epoch }: &DiskId) -> PathBuf {
        self.folder.join(format!("{machine}.{serial:x}-{record:x}.{epoch}.qcow2"))
    }

    /// Its path and its length.
    pub fn find(&self, disk: &DiskId) -> Result<(PathBuf, u64)> {
        let path = self.path(disk);
        let length = fs::metadata(&path).with_context(|| format!("cannot find its disk, {}", path.display()))?.len();
        Ok((path, length))
    }

    /// Gives a new charter its disk, unless it has it.
    pub fn found(&self, disk: &DiskId, provenance: &Provenance) -> Result<()> {
        match provenance {
            _ if self.path(disk).try_exists()? => Ok(()),
            Provenance::Image | Provenance::Backup => self.keep(&self.draft()?, disk),
            Provenance::Inherited(old) => self.keep(&self.find(old)?.0, disk).and_then(|()| self.delete(old)),
        }
    }

    /// An empty file, which goes when this is dropped, or when the next daemon starts.
    pub fn draft(&self) -> Result<TempPath> {
        let draft = tempfile::Builder::new().prefix(DRAFT).tempfile_in(&self.folder);
        Ok(draft.with_context(|| format!("cannot write to {}", self.folder.display()))?.into_temp_path())
    }

    /// Names `file`, whose contents have been synced, as `disk`. Returns once that would survive a power cut.
    pub fn keep(&self, file: &Path, disk: &DiskId) -> Result<()> {
        self.delete(disk)?;
        let kept = fs::hard_link(file, self.path(disk)).and_then(|()| File::open(&self.folder)?.sync_all());
        kept.with_context(|| format!("cannot write to {}", self.folder.display()))
    }

    fn delete(&self, disk: &DiskId) -> Result<()> {
        match fs::remove_file(self.path(disk)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome.with_context(|| format!("cannot delete {}", self.path(disk).display())),
        }
    }

    /// Takes its name away at once, so that no later copy can be hit. Freeing its space is slow, and waits for the drop.
    pub fn discard(&self, disk: &DiskId) -> Result<Option<File>> {
        let remains = File::open(self.path(disk)).ok();
        self.delete(disk).map(|()| remains)
    }

    /// Checks that a second copy of `file` would not fill the file system under the guests.
    pub fn check_room_to_copy(&self, file: &Path) -> Result<()> {
        let space = statvfs(&self.folder)?;
        check_room(allocated(&file.metadata()?), Mib::from_bytes(space.blocks_available() * space.fragment_size()))
    }

    pub fn list(&self) -> Vec<DiskReport> {
        let report = |entry: fs::DirEntry| {
            let id = parse(entry.file_name().to_str()?)?;
            let size = Mib::from_bytes(virtual_size(&entry.path()).unwrap_or(0));
            Some(DiskReport { id, size, allocated: allocated(&entry.metadata().ok()?), traffic: Amounts::default() })
        };
        fs::read_dir(&self.folder).into_iter().flatten().flatten().filter_map(report).collect()
    }
}

fn allocated(file: &fs::Metadata) -> Mib {
    Mib::from_bytes(file.blocks() * 512)
}

fn check_room(copy: Mib, free: Mib) -> Result<()> {
    let needed = copy + MARGIN.max(Mib(copy.0 / 10));
    ensure!(needed <= free, "a snapshot needs {needed} of disk space on its node, which has {free} free");
    Ok(())
}

/// The bytes that a guest sees in a qcow2 file.
pub fn virtual_size(disk: &Path) -> io::Result<u64> {
    const SIZE_AT: u64 = 24;
    let mut size = [0; 8];
    File::open(disk)?.read_exact_at(&mut size, SIZE_AT)?;
    Ok(u64::from_be_bytes(size))
}

fn parse(name: &str) -> Option<DiskId> {
    let [machine, charter, epoch, "qcow2"] = name.split('.').collect::<Vec<_>>()[..] else { return None };
    let (serial, record) = charter.split_once('-')?;
    let charter = CharterId(u64::from_str_radix(serial, 16).ok()?, u64::from_str_radix(record, 16).ok()?);
    Some(DiskId { machine: machine.parse().ok()?, charter, epoch: epoch.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_needs_room_for_the_copy_and_a_margin() {
        for (copy, least) in [(100, 612), (50_000, 55_000)] {
            assert!(check_room(Mib(copy), Mib(least)).is_ok() && check_room(Mib(copy), Mib(least - 1)).is_err());
        }
    }

    #[test]
    fn a_restart_removes_drafts_and_founding_again_or_inheriting_harms_no_disk() {
        let root = tempfile::tempdir().unwrap();
        let open = || Disks::open(root.path(), MemberId(1)).unwrap();
        let disk = DiskId { machine: "my-db".parse().unwrap(), charter: CharterId(7, u64::MAX), epoch: 1 };
        assert!(open().find(&disk).unwrap_err().to_string().contains("cannot find its disk"));
        open().found(&disk, &Provenance::Image).unwrap();
        fs::write(open().find(&disk).unwrap().0, "data").unwrap();
        let draft = open().draft().unwrap().keep().unwrap();

        open().found(&disk, &Provenance::Image).unwrap();
        assert_eq!((open().find(&disk).unwrap().1, draft.exists()), (4, false));
        assert_eq!(open().list().into_iter().map(|report| report.id).collect::<Vec<_>>(), vec![disk.clone()]);

        let heir = DiskId { charter: CharterId(8, 0), ..disk.clone() };
        (0..2).for_each(|_| open().found(&heir, &Provenance::Inherited(disk.clone())).unwrap());
        assert_eq!((open().find(&heir).unwrap().1, open().list().len()), (4, 1));
    }
}
