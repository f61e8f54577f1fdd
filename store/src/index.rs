//! The list of what is in a parcel. One that has been checked cannot name anything outside its folder.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path};

use bourse_protocol::{ContentId, Digest, cbor};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::{Error, Result};

pub const MAX_ENTRIES: usize = 200_000;
pub const MAX_PATH_BYTES: usize = 1024;
pub const MAX_TOTAL_BYTES: u64 = 1 << 40;
const MAX_INDEX_BYTES: usize = 48 << 20;
const FORMAT: u32 = 1;
/// The name under which a single file is listed, so that its own name does not change its id.
pub const SINGLE: &str = "file";
/// How much is read, hashed or written at once.
pub const CHUNK: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Blob {
    pub digest: Digest,
    pub size: u64,
    pub executable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    Folder,
    File(Blob),
    Link(String),
}

#[derive(Serialize, Deserialize)]
struct Listing {
    format: u32,
    entries: BTreeMap<String, Entry>,
}

pub struct Index {
    pub id: ContentId,
    /// What `id` is the hash of.
    pub bytes: Vec<u8>,
    /// By path, so a folder comes before what is in it.
    pub entries: BTreeMap<String, Entry>,
}

impl Index {
    pub fn new(entries: BTreeMap<String, Entry>) -> Result<Self> {
        let bytes = cbor::encode(&Listing { format: FORMAT, entries });
        Self::read(ContentId(Digest::of(&[&bytes])), bytes)
    }

    pub fn read(id: ContentId, bytes: Vec<u8>) -> Result<Self> {
        let bad = |why: &str| Err(Error::BadIndex(why.to_owned()));
        if bytes.len() > MAX_INDEX_BYTES {
            return bad(&format!("it is over {} MiB", MAX_INDEX_BYTES >> 20));
        }
        if Digest::of(&[&bytes]) != id.0 {
            return bad("it does not match its hash");
        }
        let Ok(Listing { format: FORMAT, entries }) = cbor::decode(&bytes) else {
            return bad("it is in a format that this Bourse cannot read");
        };
        let index = Self { id, bytes, entries };
        match index.entries.iter().find(|(path, entry)| !index.contains(path, entry)) {
            Some((path, _)) => bad(&format!("{path:?} is not inside the folder")),
            None if index.entries.len() > MAX_ENTRIES || index.size() > MAX_TOTAL_BYTES => bad("it is over the limits"),
            None => Ok(index),
        }
    }

    pub fn files(&self) -> impl Iterator<Item = (&str, Blob)> {
        self.entries.iter().filter_map(|(path, entry)| match entry {
            Entry::File(blob) => Some((path.as_str(), *blob)),
            _ => None,
        })
    }

    pub fn size(&self) -> u64 {
        self.files().fold(0, |total, (_, blob)| total.saturating_add(blob.size))
    }

    fn contains(&self, path: &str, entry: &Entry) -> bool {
        path.len() <= MAX_PATH_BYTES
            && path.split('/').all(|name| !matches!(name, "" | "." | ".."))
            && path.rsplit_once('/').is_none_or(|(parent, _)| self.entries.get(parent) == Some(&Entry::Folder))
            && !matches!(entry, Entry::Link(target) if !stays_inside(path, target))
    }
}

/// Whether a link at `path` leads to somewhere in the same tree.
///
/// `..` is allowed only at the start, where it climbs real folders: after a name, which may be a link, it could go
/// anywhere.
pub fn stays_inside(path: &str, target: &str) -> bool {
    let parts: Vec<_> = Path::new(target).components().filter(|part| *part != Component::CurDir).collect();
    let climb = parts.iter().take_while(|part| **part == Component::ParentDir).count();
    (1..=MAX_PATH_BYTES).contains(&target.len())
        && climb <= path.matches('/').count()
        && parts[climb..].iter().all(|part| matches!(part, Component::Normal(_)))
}

/// A hash that is under way.
#[derive(Default)]
pub struct Hasher {
    state: Sha256,
    pub size: u64,
}

impl Hasher {
    /// `advance` is told of each chunk's length.
    pub fn of_file(path: &Path, mut advance: impl FnMut(u64)) -> io::Result<Self> {
        let (mut file, mut hasher, mut chunk) = (File::open(path)?, Self::default(), Vec::with_capacity(CHUNK));
        while file.by_ref().take(CHUNK as u64).read_to_end(&mut chunk)? > 0 {
            hasher.update(&chunk);
            advance(chunk.len() as u64);
            chunk.clear();
        }
        Ok(hasher)
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.state.update(bytes);
        self.size += bytes.len() as u64;
    }

    pub fn finish(self) -> Digest {
        Digest(self.state.finalize().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepts(entries: &[(&str, Entry)]) -> bool {
        Index::new(entries.iter().map(|(path, entry)| ((*path).to_owned(), entry.clone())).collect()).is_ok()
    }

    fn link(target: &str) -> Entry {
        Entry::Link(target.to_owned())
    }

    #[test]
    fn no_path_leaves_the_folder() {
        for path in ["..", "../a", "/a", "", ".", "a/", "missing/a"] {
            assert!(!accepts(&[(path, Entry::Folder)]), "{path}");
        }
        assert!(!accepts(&[("a", Entry::Folder), ("a/..", Entry::Folder)]));
        assert!(!accepts(&[("a", link(".")), ("a/b", Entry::Folder)]), "nothing is unpacked through a link");
    }

    #[test]
    fn no_link_leaves_the_folder() {
        let with = |target| accepts(&[("a", Entry::Folder), ("a/up", link("..")), ("a/link", link(target))]);
        for inside in ["b", "./b", "../b", "..", "up/a"] {
            assert!(with(inside), "{inside}");
        }
        for outside in ["/b", "../../b", "up/..", ""] {
            assert!(!with(outside), "{outside}");
        }
    }

    #[test]
    fn an_index_must_match_its_id() {
        let bytes = Index::new(BTreeMap::new()).unwrap().bytes;
        assert!(Index::read(ContentId(Digest::default()), bytes).is_err());
    }
}
