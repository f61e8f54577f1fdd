//! Where an instance may write: `mounts`, which last, and `scratch`, which does not.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use super::reader::{Result, Value};
use crate::is_mount_name;

const MAX_FOLDERS: usize = 100;

pub(super) fn mount_names(value: Value) -> Result<BTreeSet<String>> {
    if value.is_table() {
        let fix = "write `mounts = [\"uploads\"]`, and find it at $BOURSE_MOUNT_UPLOADS";
        return Err(value.wrong("a process cannot choose where its mounts appear", fix));
    }
    value.items(MAX_FOLDERS)?.into_iter().map(|item| name(item, item.text()?.trim())).collect()
}

/// A table of names and paths, or a list of names that appear under `/mnt`.
pub(super) fn mount_points(value: Value) -> Result<BTreeMap<String, PathBuf>> {
    if !value.is_table() {
        return Ok(mount_names(value)?.into_iter().map(|name| (name.clone(), Path::new("/mnt").join(name))).collect());
    }
    let mut points = BTreeMap::new();
    for entry in value.entries(MAX_FOLDERS)? {
        let point = inner_path(entry)?;
        if point.parent().is_none() || points.values().any(|taken| *taken == point) {
            return Err(entry.wrong(format!("`{}` is already in use", point.display()), "choose another folder"));
        }
        points.insert(name(entry, entry.key())?, point);
    }
    Ok(points)
}

pub(super) fn scratch(value: Value, mounts: &BTreeMap<String, PathBuf>) -> Result<BTreeSet<PathBuf>> {
    let folder = |item: Value| match inner_path(item)? {
        path if mounts.values().any(|point| *point == path) => {
            Err(item.wrong(format!("`{}` is both a mount and scratch space", path.display()), "remove it from one"))
        }
        path => Ok(path),
    };
    value.items(MAX_FOLDERS)?.into_iter().map(folder).collect()
}

fn name(value: Value, name: &str) -> Result<String> {
    if !is_mount_name(name) {
        let fix = "use the NAME that nodes give it with `--mount NAME=PATH`: lower-case letters, digits and `_`";
        return Err(value.wrong(format!("`{name}` cannot name shared storage"), fix));
    }
    Ok(name.to_owned())
}

/// A path inside a container.
fn inner_path(value: Value) -> Result<PathBuf> {
    let path = Path::new(value.text()?.trim());
    if !path.has_root() || path.components().any(|part| part == Component::ParentDir) {
        let cause = format!("`{}` is not an absolute path in the container", path.display());
        return Err(value.wrong(cause, "write it like `/var/lib/uploads`, without `..`"));
    }
    Ok(path.components().collect())
}
