//! JSON files that say what format they are in, and are replaced atomically and durably.

use std::path::Path;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::{Error, disk};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    contents: T,
}

/// `None` if there is no such file.
pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Error> {
    let Some(bytes) = disk::read(path)? else { return Ok(None) };
    // The version comes first, so that a newer file is not called damaged.
    let Versioned { version, contents: IgnoredAny } = serde_json::from_slice(&bytes).map_err(in_file(path))?;
    if version > VERSION {
        return Err(Error::NewerFormat { path: path.to_owned(), format: version });
    }
    serde_json::from_slice(&bytes).map(|Versioned { contents, .. }| Some(contents)).map_err(in_file(path))
}

pub fn save(path: &Path, contents: &impl Serialize) -> Result<(), Error> {
    disk::replace(path, &serde_json::to_vec(&Versioned { version: VERSION, contents }).map_err(in_file(path))?)
}

fn in_file(path: &Path) -> impl FnOnce(serde_json::Error) -> Error {
    move |cause| Error::file(path)(cause.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_a_damaged_and_a_newer_file_are_told_apart() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("number.json");
        assert!(matches!(load::<u8>(&path), Ok(None)));
        save(&path, &7).unwrap();
        assert!(matches!(load::<u8>(&path), Ok(Some(7))));
        std::fs::write(&path, r#"{"version": 1, "contents": "seven"}"#).unwrap();
        assert!(matches!(load::<u8>(&path), Err(Error::File { .. })));
        std::fs::write(&path, r#"{"version": 2, "contents": "seven"}"#).unwrap();
        assert!(matches!(load::<u8>(&path), Err(Error::NewerFormat { format: 2, .. })));
    }
}
