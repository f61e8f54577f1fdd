//! Machines' disks, as files named `MACHINE.CHARTER.EPOCH.qcow2`.
//!
//! A guest uses its disk through a second link in its instance's folder, so no clean-up of instances can delete one. A
//! file gets its name here only once it is whole. An empty one stands for a disk that has yet to be made from its image,
//! so that a missing one is always an error, and never a fresh start.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bourse_protocol::{Amounts, CharterId, DiskId, DiskReport, MemberId, Mib, Provenance};
use tempfile::TempPath;

/// Its name carries the version of its layout.
const FOLDER: &str = "machines-1";
const DRAFT: &str = ".draft-";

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
            Provenance::Image => self.keep(&self.draft()?, disk),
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

    pub fn delete(&self, disk: &DiskId) -> Result<()> {
        match fs::remove_file(self.path(disk)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome.with_context(|| format!("cannot delete {}", self.path(disk).display())),
        }
    }

    pub fn list(&self) -> Vec<DiskReport> {
        let report = |entry: fs::DirEntry| {
            let id = parse(entry.file_name().to_str()?)?;
            let size = Mib::from_bytes(virtual_size(&entry.path()).unwrap_or(0));
            let allocated = Mib::from_bytes(entry.metadata().ok()?.blocks() * 512);
            Some(DiskReport { id, size, allocated, traffic: Amounts::default() })
        };
        fs::read_dir(&self.folder).into_iter().flatten().flatten().filter_map(report).collect()
    }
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
