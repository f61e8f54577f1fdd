//! Limits and accounts through cgroups, v1 or v2. Groups are made only beneath the daemon's own, or one that it is given.

mod limits;
mod locate;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use bourse_protocol::{Cores, Mib, Resources, Usage};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::Process;

pub use self::limits::{Bandwidth, MEMORY_SLACK, shares};

const MEMBERS: &str = "cgroup.procs";
/// The lines of v2's `memory.stat` that the kernel cannot drop, and for which it would kill.
const UNRECLAIMABLE: [&str; 6] = ["anon", "shmem", "kernel_stack", "pagetables", "sock", "slab_unreclaimable"];

/// What a process tree has taken.
#[derive(Default)]
pub struct Consumption {
    pub cpu_time: Duration,
    /// The memory that the kernel cannot drop.
    pub bytes: u64,
}

impl Consumption {
    pub fn usage(self, granted: Mib) -> Usage {
        let working_set = Mib::from_bytes(self.bytes);
        Usage { cpu_time: self.cpu_time, working_set, memory_held: working_set.max(granted), ..Usage::default() }
    }
}

/// One group's folder in each hierarchy that Bourse uses.
pub enum Cgroup {
    V1 { cpu: PathBuf, cpuacct: PathBuf, memory: PathBuf },
    V2(PathBuf),
}

impl Cgroup {
    /// Makes the group that caps a node's instances together, or finds it again.
    pub fn for_node(name: &str, capacity: Resources, parent: Option<&Path>) -> Result<Self> {
        let group = parent.map_or_else(locate::own, locate::handed_down)?.child(name);
        group.lift_quotas_beneath();
        let made = group.create(Some(capacity.cpu), capacity.memory).and_then(|()| match &group {
            Self::V1 { .. } => Ok(()),
            Self::V2(dir) => locate::delegate(dir),
        });
        match made {
            Ok(()) => Ok(group),
            Err(error) => {
                let _ = group.remove();
                Err(error)
            }
        }
    }

    /// Makes the group in `parent` that keeps shims apart from both the daemon and the instances' limits.
    pub fn for_shims(parent: &Path) -> Result<Self> {
        let group = locate::given(parent)?.child("shims");
        group.make_dirs().map(|()| group)
    }

    pub fn admit(&self, pid: u32) -> Result<()> {
        self.dirs().into_iter().try_for_each(|dir| write(dir, MEMBERS, pid))
    }

    pub fn of(pid: i32) -> Result<Self> {
        locate::of(&Process::new(pid)?, None)
    }

    pub fn is_named_after(&self, id: &str) -> bool {
        self.dirs().iter().all(|dir| dir.to_string_lossy().contains(id))
    }

    pub fn child(&self, name: &str) -> Self {
        match self {
            Self::V1 { cpu, cpuacct, memory } => {
                Self::V1 { cpu: cpu.join(name), cpuacct: cpuacct.join(name), memory: memory.join(name) }
            }
            Self::V2(dir) => Self::V2(dir.join(name)),
        }
    }

    /// Two may be the same, where `cpu` and `cpuacct` are mounted together.
    fn dirs(&self) -> Vec<&PathBuf> {
        match self {
            Self::V1 { cpu, cpuacct, memory } => vec![cpu, cpuacct, memory],
            Self::V2(dir) => vec![dir],
        }
    }

    pub fn exists(&self) -> bool {
        self.dirs().iter().all(|dir| dir.exists())
    }

    /// The files that a process writes to, to join.
    pub fn member_lists(&self) -> Vec<PathBuf> {
        self.dirs().iter().map(|dir| dir.join(MEMBERS)).collect()
    }

    pub fn members(&self) -> Vec<Pid> {
        let lists = self.member_lists().into_iter().flat_map(fs::read_to_string).collect::<String>();
        // One in another namespace of process ids is listed as 0.
        let pids: BTreeSet<i32> = lists.lines().flat_map(str::parse).filter(|&pid| pid > 0).collect();
        pids.into_iter().map(Pid::from_raw).collect()
    }

    pub fn create(&self, cpu_cap: Option<Cores>, memory_cap: Mib) -> Result<()> {
        self.make_dirs()?;
        self.forbid_swap()?;
        self.limit(cpu_cap, memory_cap)
    }

    fn make_dirs(&self) -> Result<()> {
        let make = |dir| fs::create_dir_all(dir).with_context(|| format!("cannot make a cgroup in {}", parent_of(dir)));
        self.dirs().into_iter().map(PathBuf::as_path).try_for_each(make)
    }

    pub fn consumption(&self) -> Result<Consumption> {
        Ok(match self {
            Self::V1 { cpuacct, memory, .. } => Consumption {
                cpu_time: Duration::from_nanos(read(cpuacct, "cpuacct.usage")?.trim().parse()?),
                bytes: total(memory, "memory.stat", &["total_rss", "total_shmem"])?,
            },
            Self::V2(dir) => Consumption {
                cpu_time: Duration::from_micros(total(dir, "cpu.stat", &["usage_usec"])?),
                bytes: total(dir, "memory.stat", &UNRECLAIMABLE)?,
            },
        })
    }

    pub fn ran_out_of_memory(&self) -> bool {
        let kills = match self {
            Self::V1 { memory, .. } => total(memory, "memory.oom_control", &["oom_kill"]),
            Self::V2(dir) => total(dir, "memory.events", &["oom_kill"]),
        };
        kills.is_ok_and(|kills| kills > 0)
    }

    /// Kills whatever a killed shim left in the group, and removes it.
    pub async fn destroy(&self) -> Result<()> {
        for _ in 0..100 {
            if self.remove().is_ok() {
                break;
            }
            if let Self::V2(dir) = self {
                // No fork can outrun this, but it takes Linux 5.14.
                let _ = write(dir, "cgroup.kill", 1);
            }
            for pid in self.members() {
                let _ = kill(pid, Signal::SIGKILL);
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        self.remove()
    }

    pub fn remove(&self) -> Result<()> {
        self.dirs().into_iter().try_for_each(|dir| match fs::remove_dir(dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {}", dir.display())),
        })
    }
}

fn parent_of(dir: &Path) -> impl Display {
    dir.parent().unwrap_or(dir).display()
}

fn read(dir: &Path, file: &str) -> Result<String> {
    let path = dir.join(file);
    fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
}

fn write(dir: &Path, file: &str, value: impl Display) -> Result<()> {
    let path = dir.join(file);
    fs::write(&path, value.to_string()).with_context(|| format!("cannot write {value} to {}", path.display()))
}

/// The sum of some `key value` lines.
fn total(dir: &Path, file: &str, keys: &[&str]) -> Result<u64> {
    let text = read(dir, file)?;
    let values = text.lines().filter_map(|line| line.split_once(' ')).filter(|(key, _)| keys.contains(key));
    Ok(values.map(|(_, value)| value.parse::<u64>()).sum::<Result<_, _>>()?)
}
