//! A grant and a ceiling, in the kernel's terms.

use std::fs;
use std::path::Path;

use anyhow::Result;
use bourse_protocol::{Cores, Grant, Mib};

use super::{Cgroup, read, write};

/// A memory limit is not lowered closer to the working set than this, which would only kill the instance.
pub const MEMORY_SLACK: Mib = Mib(32);

/// A throttled group waits out its period, so a short one keeps latency low.
const PERIOD_US: (u64, u64) = (20_000, 100_000);
/// Whichever task runs first keeps its core until the kernel's next tick. So weights divide only a quota of many ticks.
const AMPLE_QUOTA_US: u64 = 20_000;
/// The kernel's own bounds.
const LONGEST_PERIOD_US: u64 = 1_000_000;
const LEAST_QUOTA_US: u64 = 1_000;

/// CPU time that may be used in each period.
#[derive(Debug, PartialEq)]
pub struct Bandwidth {
    pub quota_us: Option<u64>,
    pub period_us: u64,
}

impl Bandwidth {
    /// A cap of less than a core gets a longer period.
    pub fn of(cap: Option<Cores>) -> Self {
        let Some(Cores(cap)) = cap else { return Self { quota_us: None, period_us: PERIOD_US.0 } };
        let period_for = |quota_us: u64| (quota_us as f64 / cap).ceil() as u64;
        let ample = period_for(AMPLE_QUOTA_US).clamp(PERIOD_US.0, PERIOD_US.1);
        let period_us = period_for(LEAST_QUOTA_US).clamp(ample, LONGEST_PERIOD_US);
        Self { quota_us: Some(((cap * period_us as f64) as u64).max(LEAST_QUOTA_US)), period_us }
    }
}

/// v1 counts weight ten times as finely: its default is 1,024 to v2's 100.
pub fn shares(grant: Grant) -> u32 {
    grant.cpu_weight * 10
}

impl Cgroup {
    pub fn limit(&self, cpu_cap: Option<Cores>, memory_cap: Mib) -> Result<()> {
        let Bandwidth { quota_us, period_us } = Bandwidth::of(cpu_cap);
        let quota_or = |none: &str| quota_us.map_or(none.to_owned(), |quota| quota.to_string());
        match self {
            Self::V1 { cpu, memory, .. } => {
                write(cpu, "cpu.cfs_period_us", period_us)?;
                write(cpu, "cpu.cfs_quota_us", quota_or("-1"))?;
                self.limit_memory(memory, "memory.limit_in_bytes", memory_cap)
            }
            Self::V2(dir) => {
                write(dir, "cpu.max", format_args!("{} {period_us}", quota_or("max")))?;
                self.limit_memory(dir, "memory.max", memory_cap)
            }
        }
    }

    /// It stops short of what is in use: v1 would refuse to go lower, and v2 would kill until the rest fits.
    fn limit_memory(&self, dir: &Path, file: &str, cap: Mib) -> Result<()> {
        let least = match self.consumption()?.bytes {
            0 => 0,
            used => (used + MEMORY_SLACK.bytes()).min(read(dir, file)?.trim().parse().unwrap_or(u64::MAX)),
        };
        write(dir, file, cap.bytes().max(least))
    }

    /// Sets what the group gets under contention.
    pub fn grant(&self, grant: Grant) -> Result<()> {
        match self {
            Self::V1 { cpu, memory, .. } => {
                write(cpu, "cpu.shares", shares(grant))?;
                write(memory, "memory.soft_limit_in_bytes", grant.memory.bytes())
            }
            Self::V2(dir) => {
                write(dir, "cpu.weight", grant.cpu_weight)?;
                write(dir, "memory.low", grant.memory.bytes())
            }
        }
    }

    /// A memory limit does not count swap, so a group at its limit would go on growing there, unmeasured.
    pub(super) fn forbid_swap(&self) -> Result<()> {
        let (dir, file) = match self {
            Self::V1 { memory, .. } => (memory, "memory.swappiness"),
            Self::V2(dir) => (dir, "memory.swap.max"),
        };
        // A kernel may be built without swap.
        if dir.join(file).exists() { write(dir, file, 0) } else { Ok(()) }
    }

    /// v1 refuses a quota below any child's. Each instance gets its own back as it is adopted.
    pub(super) fn lift_quotas_beneath(&self) {
        if let Self::V1 { cpu, .. } = self {
            for child in fs::read_dir(cpu).into_iter().flatten().flatten().filter(|entry| entry.path().is_dir()) {
                let _ = write(&child.path(), "cpu.cfs_quota_us", -1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_cap_has_a_longer_period() {
        let bandwidths = [2.0, 0.25, 0.05, 0.005, 0.0].map(|cap| Bandwidth::of(Some(Cores(cap))));
        let expected = [(40_000, 20_000), (20_000, 80_000), (5000, 100_000), (1000, 200_000), (1000, 1_000_000)];
        assert_eq!(bandwidths, expected.map(|(quota, period_us)| Bandwidth { quota_us: Some(quota), period_us }));
    }

    #[test]
    fn a_memory_limit_is_neither_lowered_into_what_is_in_use_nor_raised_for_it() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let (dir, mib) = (folder.path(), |size| Mib(size).bytes());
        write(dir, "cpu.stat", "usage_usec 0")?;
        write(dir, "memory.stat", format_args!("anon {}\nfile {}\nsock {}", mib(60), mib(500), mib(40)))?;
        for (before, cap, after) in [(1000, 200, 200), (1000, 50, 132), (110, 110, 110)] {
            write(dir, "memory.max", mib(before))?;
            Cgroup::V2(dir.into()).limit(None, Mib(cap))?;
            assert_eq!(read(dir, "memory.max")?, mib(after).to_string());
        }
        Ok(())
    }
}
