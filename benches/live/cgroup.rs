//! Limits for the replicas, in cgroups v1.
//!
//! The node daemon's code for this is not used, so that a change to Bourse cannot change its rival.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::Process;

const MEMBERS: &str = "cgroup.procs";
/// A node's own: a quota of less than a core gets a longer period, in which weights work better.
const PERIOD_US: (f64, f64) = (20_000.0, 100_000.0);

/// A group's folder in each hierarchy. Dropping it kills its members, and removes it.
pub struct Cgroup {
    cpu: PathBuf,
    cpuacct: PathBuf,
    memory: PathBuf,
}

impl Cgroup {
    /// Makes a group beneath this process's own.
    pub fn new(name: &str) -> Result<Self> {
        let name = format!("bourse-live-{}-{name}", std::process::id());
        Self::beneath(&own("cpu")?, &own("cpuacct")?, &own("memory")?, &name)
    }

    pub fn child(&self, name: &str) -> Result<Self> {
        Self::beneath(&self.cpu, &self.cpuacct, &self.memory, name)
    }

    fn beneath(cpu: &Path, cpuacct: &Path, memory: &Path, name: &str) -> Result<Self> {
        let group = Self { cpu: cpu.join(name), cpuacct: cpuacct.join(name), memory: memory.join(name) };
        for dir in group.dirs() {
            fs::create_dir_all(dir).with_context(|| format!("cannot make {}; run this as root", dir.display()))?;
        }
        Ok(group)
    }

    pub fn cap_cpu(&self, cores: f64) -> Result<()> {
        let period = (PERIOD_US.0 / cores).ceil().clamp(PERIOD_US.0, PERIOD_US.1);
        write(&self.cpu, "cpu.cfs_period_us", period)?;
        write(&self.cpu, "cpu.cfs_quota_us", (cores * period).round())
    }

    pub fn weigh(&self, shares: u32) -> Result<()> {
        write(&self.cpu, "cpu.shares", shares)
    }

    pub fn cap_memory(&self, mib: usize) -> Result<()> {
        write(&self.memory, "memory.limit_in_bytes", mib << 20)
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        Ok(fs::read_to_string(self.cpuacct.join("cpuacct.usage"))?.trim().parse::<f64>()? / 1e9)
    }

    /// The files that a process writes its id to, to join.
    pub fn member_lists(&self) -> [PathBuf; 3] {
        self.dirs().map(|dir| dir.join(MEMBERS))
    }

    /// Two may be the same, where `cpu` and `cpuacct` are mounted together.
    fn dirs(&self) -> [&Path; 3] {
        [&self.cpu, &self.cpuacct, &self.memory]
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        for dir in self.dirs() {
            // A member that is killed takes a moment to leave.
            for _ in 0..1000 {
                if fs::remove_dir(dir).is_ok() || !dir.exists() {
                    break;
                }
                let members = fs::read_to_string(dir.join(MEMBERS)).unwrap_or_default();
                for pid in members.lines().flat_map(str::parse).filter(|&pid| pid > 0) {
                    let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
                }
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }
}

fn own(controller: &str) -> Result<PathBuf> {
    let myself = Process::myself()?;
    let group = myself.cgroups()?.0.into_iter().find(|group| group.controllers.iter().any(|name| name == controller));
    let mut mounts = myself.mountinfo()?.0.into_iter();
    let mount = mounts.find(|mount| mount.fs_type == "cgroup" && mount.super_options.contains_key(controller));
    let (group, mount) = group.zip(mount).with_context(|| {
        format!(
            "this benchmark needs the {controller} controller of cgroups v1, and does not work with v2; \
             boot with systemd.unified_cgroup_hierarchy=0"
        )
    })?;
    Ok(mount.mount_point.join(Path::new(&group.pathname).strip_prefix(&mount.root)?))
}

fn write(dir: &Path, file: &str, value: impl Display) -> Result<()> {
    let path = dir.join(file);
    fs::write(&path, value.to_string()).with_context(|| format!("cannot write {value} to {}", path.display()))
}
