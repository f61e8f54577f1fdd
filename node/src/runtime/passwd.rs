//! An entry in `/etc/passwd` for a user that has none, without which `whoami`, `ssh` and many libraries fail.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub const PASSWD: &str = "/etc/passwd";

pub fn entry(name: &str, uid: u32, gid: u32, home: &Path) -> String {
    format!("{name}:x:{uid}:{gid}::{}:/bin/sh\n", home.display())
}

/// Writes a file into `dir` that is to stand in for `original`, which holds `entries`.
///
/// `entry` goes first, since a look-up by name takes the first match and an application may be named like an account.
pub fn stand_in(dir: &Path, original: &str, entry: &str, entries: &[u8]) -> Result<PathBuf> {
    let path = dir.join(Path::new(original).file_name().unwrap_or_default());
    fs::write(&path, [entry.as_bytes(), entries].concat())
        .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o644)))
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}
