//! Finds a process's cgroup, and readies the daemon's own to have children.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use procfs::process::Process;

use super::{Cgroup, MEMBERS, read, write};

/// On v2 a group with children may hold no process, so the daemon and its shims move down into this one.
const LEAF: &str = "daemon";

pub fn own() -> Result<Cgroup> {
    let group = of(&Process::myself()?, None)?;
    if let Cgroup::V2(dir) = &group {
        check_controllers(dir)?;
        let alone = || {
            let is_alone = is_root(dir) || read(dir, MEMBERS)?.trim() == Pid::this().to_string();
            ensure!(is_alone, "other processes share {}", dir.display());
            hand_down(dir)
        };
        alone().context("this daemon has no cgroup of its own; start it with `systemd-run --scope -p Delegate=yes`")?;
    }
    Ok(group)
}

/// The group at `path` in each hierarchy, which the operator has set aside for instances.
pub fn given(path: &Path) -> Result<Cgroup> {
    let group = of(&Process::myself()?, Some(path))?;
    ensure!(group.exists(), "there is no cgroup {}", path.display());
    Ok(group)
}

/// The same, ready to have children with limits.
pub fn handed_down(path: &Path) -> Result<Cgroup> {
    let group = given(path)?;
    if let Cgroup::V2(dir) = &group {
        check_controllers(dir)?;
        hand_down(dir)?;
    }
    Ok(group)
}

/// The group of `process`, or else the one at `path` in the same hierarchies.
pub fn of(process: &Process, path: Option<&Path>) -> Result<Cgroup> {
    let (groups, mounts) = (process.cgroups()?.0, Process::myself()?.mountinfo()?.0);
    // `None` is the unified hierarchy, which lists no controllers.
    let folder = |controller: Option<&str>| -> Option<PathBuf> {
        let group = groups.iter().find(|group| match controller {
            Some(name) => group.controllers.iter().any(|listed| listed == name),
            None => group.hierarchy == 0,
        })?;
        let path = path.unwrap_or(Path::new(&group.pathname));
        mounts
            .iter()
            .filter(|mount| match controller {
                Some(name) => mount.fs_type == "cgroup" && mount.super_options.contains_key(name),
                None => mount.fs_type == "cgroup2",
            })
            .find_map(|mount| Some(mount.mount_point.join(path.strip_prefix(&mount.root).ok()?)))
    };

    if let [Some(cpu), Some(cpuacct), Some(memory)] = ["cpu", "cpuacct", "memory"].map(|name| folder(Some(name))) {
        return Ok(Cgroup::V1 { cpu, cpuacct, memory });
    }
    folder(None).map(Cgroup::V2).context("no cgroup file system is mounted")
}

/// Only the machine's root group, which has no type, may hold both processes and children.
fn is_root(dir: &Path) -> bool {
    !dir.join("cgroup.type").exists()
}

/// The kernel's own complaint would be that there is no such file.
fn check_controllers(dir: &Path) -> Result<()> {
    let offered = read(dir, "cgroup.controllers")?;
    for name in ["cpu", "memory"] {
        ensure!(
            offered.split_whitespace().any(|offered| offered == name),
            "{} has no {name} controller: it is not delegated there, or the kernel has it switched off",
            dir.display()
        );
    }
    Ok(())
}

fn hand_down(dir: &Path) -> Result<()> {
    if !is_root(dir) {
        let leaf = dir.join(LEAF);
        fs::create_dir_all(&leaf).with_context(|| format!("cannot make {}", leaf.display()))?;
        read(dir, MEMBERS)?.lines().try_for_each(|pid| write(&leaf, MEMBERS, pid))?;
    }
    delegate(dir)
}

/// Lets the children of a v2 group have CPU and memory limits.
pub fn delegate(dir: &Path) -> Result<()> {
    write(dir, "cgroup.subtree_control", "+cpu +memory")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_controller_is_named() {
        let dir = tempfile::tempdir().unwrap();
        write(dir.path(), "cgroup.controllers", "cpuset cpu io pids\n").unwrap();
        assert!(check_controllers(dir.path()).unwrap_err().to_string().contains("no memory controller"));
    }
}
