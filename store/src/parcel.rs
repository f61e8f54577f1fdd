//! Reading a local file or folder, ready to be sent.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bourse_mesh::is_credential;
use bourse_protocol::ContentId;
use derive_more::Display;

use crate::index::{Blob, Entry, Hasher, Index, MAX_ENTRIES, MAX_PATH_BYTES, MAX_TOTAL_BYTES, SINGLE, stays_inside};
use crate::shelf::Shelf;
use crate::{Error, Result};

/// Room for a join token that was saved as UTF-16.
const MAX_CREDENTIAL_BYTES: u64 = 512;

/// An index, and where its files are.
#[derive(Clone)]
pub struct Parcel {
    pub(crate) index: Arc<Index>,
    root: Root,
    pub left_out: Vec<LeftOut>,
}

#[derive(Clone)]
enum Root {
    Folder(PathBuf),
    File(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeftOut {
    pub path: String,
    pub why: Omission,
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord)]
pub enum Omission {
    #[display("private, unless `include` names it")]
    Private,
    #[display("a link that may lead out of the folder")]
    OutwardLink,
    #[display("not a file, folder or link")]
    Special,
}

impl Parcel {
    /// `progress` is told how many bytes have been read, and of how many.
    pub fn file(path: &Path, progress: impl FnMut(u64, u64)) -> Result<Self> {
        let metadata = fs::metadata(path).map_err(Error::file(path))?;
        if !metadata.is_file() {
            return Err(unshippable(path, "it is not a file"));
        }
        let entries = [(SINGLE.to_owned(), unread(&metadata, false))].into();
        Self::hash(Root::File(path.to_owned()), entries, Vec::new(), progress)
    }

    /// `include` lists paths in the folder that are shipped even though they look private.
    pub fn folder(root: &Path, include: &[PathBuf], progress: impl FnMut(u64, u64)) -> Result<Self> {
        if !fs::metadata(root).map_err(Error::file(root))?.is_dir() {
            return Err(unshippable(root, "`files` names a folder, and this is not one"));
        }
        for included in include.iter().map(|path| root.join(path)) {
            fs::symlink_metadata(&included).map_err(Error::file(&included))?;
        }
        let (mut entries, mut left_out, mut folders) = (BTreeMap::new(), Vec::new(), vec![String::new()]);
        while let Some(prefix) = folders.pop() {
            let folder = root.join(&prefix);
            for item in fs::read_dir(&folder).map_err(Error::file(&folder))? {
                let local = item.map_err(Error::file(&folder))?.path();
                let name = local.file_name().and_then(|name| name.to_str());
                let name = name.ok_or_else(|| unshippable(&local, "its name is not UTF-8"))?;
                let path = format!("{prefix}{name}");
                if path.len() > MAX_PATH_BYTES {
                    return Err(unshippable(&local, format!("its path is over {MAX_PATH_BYTES} bytes")));
                }
                if entries.len() + left_out.len() >= MAX_ENTRIES {
                    return Err(unshippable(root, format!("it holds over {MAX_ENTRIES} files and folders")));
                }
                let private = is_private(name, &local) && !include.iter().any(|included| included == Path::new(&path));
                match if private { Err(Omission::Private) } else { describe(&local, &path)? } {
                    Ok(entry) => {
                        folders.extend((entry == Entry::Folder).then(|| format!("{path}/")));
                        entries.insert(path, entry);
                    }
                    Err(why) => left_out.push(LeftOut { path, why }),
                }
            }
        }
        left_out.sort_by(|a, b| a.path.cmp(&b.path));
        Self::hash(Root::Folder(root.to_owned()), entries, left_out, progress)
    }

    /// What [`crate::Shipper::download`] put in `folder`.
    pub fn downloaded(folder: &Path, id: ContentId) -> Result<Self> {
        let shelf = Shelf::new(folder, id);
        Ok(Self { index: Arc::new(shelf.index()?), root: Root::Folder(shelf.files()), left_out: Vec::new() })
    }

    pub fn id(&self) -> ContentId {
        self.index.id
    }

    /// Of its files, in bytes.
    pub fn size(&self) -> u64 {
        self.index.size()
    }

    pub(crate) fn locate(&self, path: &str) -> PathBuf {
        self.root.locate(path)
    }

    fn hash(
        root: Root,
        mut entries: BTreeMap<String, Entry>,
        left_out: Vec<LeftOut>,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<Self> {
        let size = |entry: &Entry| if let Entry::File(blob) = entry { blob.size } else { 0 };
        let (mut done, total) = (0, entries.values().map(size).fold(0, u64::saturating_add));
        if total > MAX_TOTAL_BYTES {
            return Err(unshippable(&root.locate(""), "it is over 1 TiB"));
        }
        for (path, entry) in &mut entries {
            let Entry::File(blob) = entry else { continue };
            let local = root.locate(path);
            let advance = |bytes| {
                done += bytes;
                progress(done, total);
            };
            let hasher = Hasher::of_file(&local, advance).map_err(Error::file(&local))?;
            (blob.size, blob.digest) = (hasher.size, hasher.finish());
        }
        Ok(Self { index: Arc::new(Index::new(entries)?), root, left_out })
    }
}

impl Root {
    fn locate(&self, path: &str) -> PathBuf {
        match self {
            Self::Folder(folder) => folder.join(path),
            Self::File(file) => file.clone(),
        }
    }
}

/// History, environment files and a cluster's credentials, which `key add` leaves in the current folder under any name.
fn is_private(name: &str, local: &Path) -> bool {
    let name = name.to_ascii_lowercase();
    let is_small = |file: Metadata| file.is_file() && file.len() <= MAX_CREDENTIAL_BYTES;
    [".git", ".env", "admin.key", "join.token"].contains(&name.as_str())
        || name.starts_with(".env.")
        || fs::symlink_metadata(local).is_ok_and(is_small) && is_credential(local)
}

fn describe(local: &Path, path: &str) -> Result<Result<Entry, Omission>> {
    let metadata = fs::symlink_metadata(local).map_err(Error::file(local))?;
    Ok(if metadata.is_dir() {
        Ok(Entry::Folder)
    } else if metadata.is_file() {
        Ok(unread(&metadata, metadata.permissions().mode() & 0o100 != 0))
    } else if metadata.is_symlink() {
        let target = fs::read_link(local).map_err(Error::file(local))?;
        let target = target.to_str().filter(|target| stays_inside(path, target));
        target.map(|target| Entry::Link(target.to_owned())).ok_or(Omission::OutwardLink)
    } else {
        Err(Omission::Special)
    })
}

fn unread(metadata: &Metadata, executable: bool) -> Entry {
    Entry::File(Blob { digest: Default::default(), size: metadata.len(), executable })
}

fn unshippable(path: &Path, why: impl Into<String>) -> Error {
    Error::Unshippable { path: path.to_owned(), why: why.into() }
}
