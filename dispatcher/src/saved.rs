//! A dispatcher's files. Each can be rebuilt from the cluster, so one that cannot be read is only a lost head start.

use std::path::Path;

use bourse_mesh::versioned;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub fn load<T: DeserializeOwned>(path: &Path) -> Option<T> {
    versioned::load(path).inspect_err(|error| tracing::warn!("ignoring {error}")).ok()?
}

pub fn save(path: &Path, contents: &impl Serialize) -> anyhow::Result<()> {
    Ok(versioned::save(path, contents)?)
}
