//! A dispatcher's files. Each can be rebuilt from the cluster, so one that cannot be read is only a lost head start.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    contents: T,
}

pub fn load<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let read = || {
        let Versioned { version, contents } = match std::fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => serde_json::from_slice(&bytes?)?,
        };
        ensure!(version == VERSION, "it has version {version}, and this dispatcher reads {VERSION}");
        Ok(Some(contents))
    };
    read().inspect_err(|error| tracing::warn!("ignoring {}: {error}", path.display())).ok()?
}

pub fn save(path: &Path, contents: &impl Serialize) -> Result<()> {
    Ok(bourse_mesh::disk::replace(path, &serde_json::to_vec(&Versioned { version: VERSION, contents })?)?)
}
