//! One parcel's folder on disk.
//!
//! `files/` holds only files that matched their hash, a `.part` the one that is arriving, and `index`, which is
//! written last, says that the rest is durable. A file that another shelf has already is a hard link to it.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use bourse_protocol::{ContentId, Digest};
use bytesize::ByteSize;
use nix::sys::statvfs::statvfs;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tracing::warn;

use crate::index::{Blob, Entry, Hasher, Index};
use crate::{Error, Result};

/// A twentieth of the disk, up to this much, is left for the catalogue, logs and instances.
const MAX_RESERVE: u64 = 1 << 30;
/// A file system commits the syncs that wait together as one.
const PARALLEL_SYNCS: usize = 16;

/// The part of a file that a shelf lacks: all from `offset` on.
#[derive(Clone, Serialize, Deserialize)]
pub struct Gap {
    pub path: String,
    pub offset: u64,
}

#[derive(Clone)]
pub struct Shelf {
    pub id: ContentId,
    pub dir: PathBuf,
    store: PathBuf,
}

impl Shelf {
    pub fn new(store: &Path, id: ContentId) -> Self {
        Self { id, dir: store.join(id.0.to_string()), store: store.to_owned() }
    }

    pub fn all(store: &Path) -> Result<Vec<Self>> {
        let names = fs::read_dir(store).map_err(Error::file(store))?.flatten().map(|item| item.file_name());
        Ok(names.filter_map(|name| Some(Self::new(store, ContentId::from_hex(name.to_str()?)?))).collect())
    }

    pub fn files(&self) -> PathBuf {
        self.dir.join("files")
    }

    pub fn part(&self, path: &str) -> PathBuf {
        self.dir.join(format!("{}.part", Digest::of(&[path.as_bytes()])))
    }

    pub fn index(&self) -> Result<Index> {
        let path = self.index_path();
        Index::read(self.id, fs::read(&path).map_err(Error::file(&path))?)
    }

    /// Reads all of it.
    pub fn is_whole(&self) -> bool {
        let intact = |(path, entry): (&String, &Entry)| match (self.files().join(path), entry) {
            (local, Entry::Folder) => local.is_dir(),
            (local, Entry::Link(_)) => local.is_symlink(),
            (local, Entry::File(blob)) => self.vet(&local, *blob),
        };
        self.index().is_ok_and(|index| index.entries.iter().all(intact))
    }

    /// Puts in place all that need not be sent, and returns the rest if there is room for it.
    pub fn prepare(&self, index: &Index) -> Result<Vec<Gap>> {
        make_folder(&self.dir, 0o711)?;
        make_folder(&self.files(), 0o755)?;
        let (twins, mut gaps, mut needed) = (self.twins(index)?, Vec::new(), 0);
        for (path, entry) in &index.entries {
            let local = self.files().join(path);
            match entry {
                Entry::Folder => make_folder(&local, 0o755)?,
                Entry::Link(target) => unless_present(symlink(target, &local)).map_err(Error::file(&local))?,
                Entry::File(blob) => {
                    // If there is no link, for whatever reason, the file is sent.
                    _ = twins.get(blob).map(|twin| fs::hard_link(twin, &local));
                    if self.vet(&local, *blob) {
                        // A daemon that died as this file arrived may not have got to it.
                        seal(&local, *blob)?;
                    } else {
                        let offset = fs::metadata(self.part(path)).map_or(0, |part| part.len().min(blob.size));
                        needed += blob.size - offset;
                        gaps.push(Gap { path: path.clone(), offset });
                    }
                }
            }
        }
        self.check_room(needed).map(|()| gaps)
    }

    /// Makes a full shelf durable.
    pub fn settle(&self, index: &Index) -> Result<()> {
        let paths = index.entries.iter().filter(|(_, entry)| !matches!(entry, Entry::Link(_)));
        let paths: Vec<_> = paths.map(|(path, _)| self.files().join(path)).chain([self.files()]).collect();
        std::thread::scope(|scope| {
            let batches = paths.chunks(paths.len().div_ceil(PARALLEL_SYNCS));
            let syncs: Vec<_> = batches.map(|batch| scope.spawn(|| batch.iter().try_for_each(sync))).collect();
            syncs.into_iter().try_for_each(|sync| sync.join().expect("syncing does not panic"))
        })?;
        let write = || {
            let mut file = NamedTempFile::new_in(&self.dir)?;
            file.write_all(&index.bytes)?;
            file.as_file().sync_all()?;
            file.persist(self.index_path()).map_err(io::Error::from)
        };
        write().map_err(Error::file(&self.dir))?;
        sync(&self.dir).and_then(|()| sync(&self.store))
    }

    /// Gives back the space of a parcel that never was whole.
    pub fn abandon(&self) {
        if !self.index_path().exists() {
            _ = fs::remove_dir_all(&self.dir);
        }
    }

    fn index_path(&self) -> PathBuf {
        self.dir.join("index")
    }

    /// Whether `local` holds `blob`. If it holds something else, it is moved aside.
    fn vet(&self, local: &Path, blob: Blob) -> bool {
        let intact = Hasher::of_file(local, drop).is_ok_and(|hasher| hasher.finish() == blob.digest);
        let aside = self.dir.join(format!("{}.damaged", blob.digest));
        if !intact && fs::rename(local, &aside).is_ok() {
            warn!("{} is damaged; it is kept as {}, and will be fetched again", local.display(), aside.display());
        }
        intact
    }

    /// Where other shelves have the files of `index`.
    fn twins(&self, index: &Index) -> Result<HashMap<Blob, PathBuf>> {
        let mut sought: HashSet<_> = index.files().map(|(_, blob)| blob).filter(|blob| blob.size > 0).collect();
        let mut twins = HashMap::new();
        for shelf in Self::all(&self.store)?.iter().filter(|shelf| shelf.id != self.id) {
            if sought.is_empty() {
                break;
            }
            let Ok(other) = shelf.index() else { continue };
            let found = other.files().filter(|(_, blob)| sought.remove(blob));
            twins.extend(found.map(|(path, blob)| (blob, shelf.files().join(path))));
        }
        Ok(twins)
    }

    fn check_room(&self, needed: u64) -> Result<()> {
        let disk = statvfs(&self.dir).map_err(|errno| Error::file(&self.dir)(errno.into()))?;
        let reserve = MAX_RESERVE.min(disk.blocks() * disk.fragment_size() / 20);
        let free = (disk.blocks_available() * disk.fragment_size()).saturating_sub(reserve);
        if needed > free {
            return Err(Error::Full { path: self.store.clone(), needed: ByteSize(needed), free: ByteSize(free) });
        }
        Ok(())
    }
}

/// Lets all read a file, and none write it.
pub fn seal(path: &Path, blob: Blob) -> Result<()> {
    let mode = if blob.executable { 0o555 } else { 0o444 };
    fs::set_permissions(path, Permissions::from_mode(mode)).map_err(Error::file(path))
}

/// With exactly `mode`, whatever the umask: instances run as other users.
pub fn make_folder(path: &Path, mode: u32) -> Result<()> {
    let made = unless_present(fs::create_dir(path));
    made.and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode))).map_err(Error::file(path))
}

fn unless_present(made: io::Result<()>) -> io::Result<()> {
    made.or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}

fn sync(path: impl AsRef<Path>) -> Result<()> {
    File::open(&path).and_then(|file| file.sync_all()).map_err(Error::file(path.as_ref()))
}
