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
    let group = of(&Process::myself()?)?;
    if let Cgroup::V2(dir) = &group {
        step_aside(dir)
            .and_then(|()| delegate(dir))
            .context("this daemon has no cgroup of its own; start it with `systemd-run --scope -p Delegate=yes`")?;
    }
    Ok(group)
}

pub fn of(process: &Process) -> Result<Cgroup> {
    let (groups, mounts) = (process.cgroups()?.0, Process::myself()?.mountinfo()?.0);
    // `None` is the unified hierarchy, which lists no controllers.
    let folder = |controller: Option<&str>| -> Option<PathBuf> {
        let group = groups.iter().find(|group| match controller {
            Some(name) => group.controllers.iter().any(|listed| listed == name),
            None => group.hierarchy == 0,
        })?;
        mounts
            .iter()
            .filter(|mount| match controller {
                Some(name) => mount.fs_type == "cgroup" && mount.super_options.contains_key(name),
                None => mount.fs_type == "cgroup2",
            })
            .find_map(|mount| Some(mount.mount_point.join(Path::new(&group.pathname).strip_prefix(&mount.root).ok()?)))
    };

    if let [Some(cpu), Some(cpuacct), Some(memory)] = ["cpu", "cpuacct", "memory"].map(|name| folder(Some(name))) {
        return Ok(Cgroup::V1 { cpu, cpuacct, memory });
    }
    folder(None).map(Cgroup::V2).context("no cgroup file system is mounted")
}

fn step_aside(dir: &Path) -> Result<()> {
    // Only the machine's root group, which has no type, may hold both processes and children.
    if !dir.join("cgroup.type").exists() {
        return Ok(());
    }
    ensure!(read(dir, MEMBERS)?.trim() == Pid::this().to_string(), "other processes share {}", dir.display());
    let leaf = dir.join(LEAF);
    fs::create_dir_all(&leaf).with_context(|| format!("cannot make {}", leaf.display()))?;
    write(&leaf, MEMBERS, 0)
}

/// Lets the children of a v2 group have CPU and memory limits.
pub fn delegate(dir: &Path) -> Result<()> {
    write(dir, "cgroup.subtree_control", "+cpu +memory")
}
