//! This node's part in each singleton's title, on disk.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bourse_protocol::{AppName, Deed};
use serde::{Deserialize, Serialize};

const FILE: &str = "deeds.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    deeds: T,
}

pub struct Deeds {
    path: PathBuf,
    each: BTreeMap<AppName, Deed>,
}

impl Deeds {
    /// Unlike other files, a damaged one cannot be rebuilt: a node that forgot a handover could run a second copy.
    pub fn open(data_dir: &Path) -> Result<Self> {
        let path = data_dir.join(FILE);
        let read = || -> Result<_> {
            let stored: Stored<serde_json::Value> = match std::fs::read(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(BTreeMap::new()),
                bytes => serde_json::from_slice(&bytes?)?,
            };
            ensure!(stored.version == VERSION, "it has format {}, and this Bourse reads {VERSION}", stored.version);
            Ok(serde_json::from_value(stored.deeds)?)
        };
        let each = read().with_context(|| {
            let fix = "if it is damaged, start the node on a new data folder, and `bourse release` its singletons";
            format!("cannot read {}, which says what singletons this node may run ({fix})", path.display())
        })?;
        Ok(Self { path, each })
    }

    pub fn all(&self) -> BTreeMap<AppName, Deed> {
        self.each.clone()
    }

    /// Returns once it would survive a power cut.
    pub fn store(&mut self, app: AppName, deed: Deed) -> Result<()> {
        self.each.insert(app, deed);
        let text = serde_json::to_vec(&Stored { version: VERSION, deeds: &self.each })?;
        Ok(bourse_mesh::disk::replace(&self.path, &text)?)
    }
}
