//! Files that only their owner can read, replaced atomically and durably.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use bourse_protocol::{Digest, cbor};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tracing::warn;

use crate::Error;

const FORMAT: u32 = 1;

pub fn create_dir(path: &Path) -> Result<(), Error> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(Error::file(path))
}

pub fn replace(path: &Path, contents: &[u8]) -> Result<(), Error> {
    write(path, contents, |file| file.persist(path)).map_err(Error::file(path))
}

pub fn create(path: &Path, contents: &[u8]) -> Result<(), Error> {
    write(path, contents, |file| file.persist_noclobber(path)).map_err(|cause| match cause.kind() {
        ErrorKind::AlreadyExists => Error::Exists(path.to_owned()),
        _ => Error::file(path)(cause),
    })
}

fn write(
    path: &Path,
    contents: &[u8],
    persist: impl FnOnce(NamedTempFile) -> Result<File, tempfile::PersistError>,
) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().ok_or(ErrorKind::IsADirectory)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(contents)?;
    file.as_file().sync_all()?;
    persist(file)?;
    File::open(folder)?.sync_all()
}

/// A value that has a file of its own in the [`Store`].
pub trait Stored: Serialize + DeserializeOwned {
    const FILE: &str;
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    format: u32,
    /// Covers the format too, so that damage is not mistaken for a newer version.
    checksum: Digest,
    #[serde(with = "serde_bytes")]
    body: Vec<u8>,
}

fn checksum(format: u32, body: &[u8]) -> Digest {
    Digest::of(&[&format.to_be_bytes(), body])
}

/// Encodes `value` with its format and a checksum.
pub fn seal(value: &impl Serialize) -> Vec<u8> {
    let body = cbor::encode(value);
    cbor::encode(&Envelope { format: FORMAT, checksum: checksum(FORMAT, &body), body })
}

/// The encoding of what was sealed in `bytes`, which were read from `path`. `None` if they are damaged.
pub fn unseal(path: &Path, bytes: &[u8]) -> Result<Option<Vec<u8>>, Error> {
    match cbor::decode::<Envelope>(bytes).ok().filter(|it| it.checksum == checksum(it.format, &it.body)) {
        Some(Envelope { format, .. }) if format > FORMAT => Err(Error::NewerFormat { path: path.to_owned(), format }),
        intact => Ok(intact.map(|envelope| envelope.body)),
    }
}

/// `None` if there is no such file.
pub(crate) fn read(path: &Path) -> Result<Option<Vec<u8>>, Error> {
    match fs::read(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(Error::file(path)),
    }
}

/// The mesh's folder in a daemon's data folder, locked against a second daemon.
pub struct Store {
    folder: PathBuf,
    lock: File,
}

impl Store {
    pub fn open(data_dir: &Path) -> Result<Self, Error> {
        let folder = data_dir.join("mesh");
        create_dir(&folder)?;
        let lock = File::open(&folder).map_err(Error::file(&folder))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(Error::DataDirInUse(data_dir.to_owned())),
            Err(TryLockError::Error(cause)) => return Err(Error::file(&folder)(cause)),
        }
        let files = fs::read_dir(&folder).map_err(Error::file(&folder))?.flatten();
        for unfinished in files.filter(|file| file.file_name().to_string_lossy().starts_with(".tmp")) {
            fs::remove_file(unfinished.path()).map_err(Error::file(&unfinished.path()))?;
        }
        Ok(Self { folder, lock })
    }

    /// `None` if there is no such file, or if it is damaged and has been moved aside.
    pub fn load<T: Stored>(&self) -> Result<Option<T>, Error> {
        let path = self.folder.join(T::FILE);
        let Some(bytes) = read(&path)? else { return Ok(None) };
        let value = unseal(&path, &bytes)?.and_then(|body| cbor::decode(&body).ok());
        if value.is_none() {
            let aside = path.with_extension(format!("damaged-{:?}", Digest::of(&[&bytes])));
            fs::rename(&path, &aside).map_err(Error::file(&path))?;
            warn!("{} is damaged; it is kept as {}, and will be rebuilt", path.display(), aside.display());
        }
        Ok(value)
    }

    pub fn save<T: Stored>(&self, value: &T) -> Result<(), Error> {
        replace(&self.folder.join(T::FILE), &seal(value))
    }

    /// Lets another daemon in without waiting for this one's last handle to be dropped.
    pub fn unlock(&self) {
        _ = self.lock.unlock();
    }
}
