//! The folders that are an instance's own.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::{Uid, chown};

use super::Account;
use crate::runtime::Launch;

/// No path has a symbolic link in it.
pub struct Folders {
    /// The node's folder for the instance, which the instance cannot list.
    pub own: PathBuf,
    /// Read-only, even when it is empty, so that nothing that should last is written there.
    pub working: PathBuf,
    pub scratch: PathBuf,
    pub mounts: BTreeMap<String, PathBuf>,
}

impl Folders {
    pub fn make(launch: &Launch, account: &Account) -> Result<Self> {
        let dir = folder(&launch.dir, 0o711)?;
        let scratch = folder(&dir.join("scratch"), 0o700)?;
        if Uid::effective().is_root() {
            chown(&scratch, Some(account.uid), Some(account.gid))?;
        }
        let working = launch.files.as_deref().map_or_else(|| folder(&dir.join("empty"), 0o555), find)?;
        let mounts = launch.mounts.iter().map(|(name, path)| Ok((name.clone(), find(path)?))).collect::<Result<_>>()?;
        Ok(Self { own: dir, working, scratch, mounts })
    }

    pub fn writable(&self) -> impl Iterator<Item = &PathBuf> {
        self.mounts.values().chain([&self.scratch])
    }
}

fn folder(path: &Path, mode: u32) -> Result<PathBuf> {
    fs::create_dir_all(path)
        .and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)))
        .with_context(|| format!("cannot make {}", path.display()))?;
    find(path)
}

fn find(path: &Path) -> Result<PathBuf> {
    fs::canonicalize(path).with_context(|| format!("cannot find {}", path.display()))
}
