//! A process's descendants, as `/proc` shows them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use procfs::process::{Process, Stat};

use crate::runtime::cgroup::Consumption;

/// Finding descendants reads all of `/proc`, which is too slow to do for every reading.
const SEARCH_EVERY: Duration = Duration::from_secs(2);

pub fn descendants(root: Pid) -> Vec<Pid> {
    stats_beneath(root).iter().map(|stat| Pid::from_raw(stat.pid)).collect()
}

/// Parents come before their children.
pub fn stats_beneath(root: Pid) -> Vec<Stat> {
    let mut children: HashMap<i32, Vec<Stat>> = HashMap::new();
    // A process may end while it is read.
    for stat in procfs::process::all_processes().into_iter().flatten().flatten().filter_map(|p| p.stat().ok()) {
        children.entry(stat.ppid).or_default().push(stat);
    }
    let mut found = children.remove(&root.as_raw()).unwrap_or_default();
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(&parent.pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// Stands in for a cgroup's accounts.
#[derive(Default)]
pub struct Tree {
    members: Vec<Pid>,
    searched: Option<Instant>,
    cpu_time: Duration,
}

impl Tree {
    /// As of a recent reading.
    pub fn members(&self) -> &[Pid] {
        &self.members
    }

    /// The shim counts only for the children that it has reaped.
    pub fn consumption(&mut self, shim: Pid) -> Consumption {
        if self.members.is_empty() || self.searched.is_none_or(|at| at.elapsed() > SEARCH_EVERY) {
            self.members = descendants(shim);
            self.searched = Some(Instant::now());
        }
        let (mut ticks, mut kib) = (0, 0);
        for &pid in [shim].iter().chain(&self.members) {
            let read = Process::new(pid.as_raw()).and_then(|process| Ok((process.stat()?, process.status()?)));
            let Ok((stat, status)) = read else { continue };
            ticks += (stat.cutime + stat.cstime).unsigned_abs();
            if pid != shim {
                ticks += stat.utime + stat.stime;
                kib += status.rssanon.unwrap_or(0) + status.rssshmem.unwrap_or(0);
            }
        }
        // A child that is reaped in mid-reading is missed once; the total must still never fall.
        self.cpu_time = self.cpu_time.max(Duration::from_secs_f64(ticks as f64 / procfs::ticks_per_second() as f64));
        Consumption { cpu_time: self.cpu_time, bytes: kib * 1024 }
    }
}
