//! This node's part in each singleton's title, on disk.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bourse_mesh::versioned;
use bourse_protocol::{AppName, Deed};

const FILE: &str = "deeds.json";

pub struct Deeds {
    path: PathBuf,
    each: BTreeMap<AppName, Deed>,
}

impl Deeds {
    /// Unlike other files, a damaged one cannot be rebuilt: a node that forgot a handover could run a second copy.
    pub fn open(data_dir: &Path) -> Result<Self> {
        let path = data_dir.join(FILE);
        let each = versioned::load(&path).with_context(|| {
            let fix = "if it is damaged, start the node on a new data folder, and `bourse release` its singletons";
            format!("cannot read {FILE}, which says what singletons this node may run ({fix})")
        })?;
        Ok(Self { path, each: each.unwrap_or_default() })
    }

    pub fn all(&self) -> BTreeMap<AppName, Deed> {
        self.each.clone()
    }

    /// Returns once it would survive a power cut.
    pub fn store(&mut self, app: AppName, deed: Deed) -> Result<()> {
        self.each.insert(app, deed);
        Ok(versioned::save(&self.path, &self.each)?)
    }
}
