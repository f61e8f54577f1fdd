//! The record of each instance on disk, by which the next daemon finds it.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bourse_mesh::versioned;
use bourse_protocol::InstanceId;
use tracing::warn;

use crate::runtime::Launch;

const RECORD: &str = "launch.json";

/// A folder for each instance.
pub struct Launches {
    root: PathBuf,
}

impl Launches {
    pub fn open(data_dir: &Path) -> Result<Self> {
        let root = data_dir.join("instances");
        DirBuilder::new()
            .recursive(true)
            .mode(0o711)
            .create(&root)
            .with_context(|| format!("cannot make {}", root.display()))?;
        Ok(Self { root })
    }

    pub fn dir(&self, instance: InstanceId) -> PathBuf {
        self.root.join(instance.to_string())
    }

    /// What earlier daemons left.
    pub fn recover(&self) -> Result<Vec<Launch>> {
        let mut launches = Vec::new();
        for entry in fs::read_dir(&self.root)? {
            let dir = entry?.path();
            if !dir.join(RECORD).exists() {
                // The record comes first and goes last, so nothing runs here.
                fs::remove_dir_all(&dir).with_context(|| format!("cannot remove {}", dir.display()))?;
                continue;
            }
            match load(&dir) {
                Ok(launch) => launches.push(launch),
                Err(error) => warn!("leaving an instance alone: {error:#}"),
            }
        }
        Ok(launches)
    }
}

/// A power cut leaves the record whole or absent. One that was cut short would keep its folder from being cleared.
pub fn save(launch: &Launch) -> Result<()> {
    fs::create_dir(&launch.dir).with_context(|| format!("cannot make {}", launch.dir.display()))?;
    Ok(versioned::save(&launch.dir.join(RECORD), launch)?)
}

pub fn load(dir: &Path) -> Result<Launch> {
    versioned::load(&dir.join(RECORD))?.with_context(|| format!("{} has no {RECORD}", dir.display()))
}
