//! What a node sells unless it is told.

use anyhow::{Context, Result};
use bourse_protocol::{Cores, Mib};
use sysinfo::System;

/// Left for the kernel, the daemons and whoever logs in.
const RESERVE: f64 = 0.05;
const LEAST_MEMORY_RESERVE: Mib = Mib(256);

pub fn default_cpu() -> Result<Cores> {
    let cores = std::thread::available_parallelism().context("cannot count this machine's cores; pass --cpu")?;
    Ok(Cores(cores.get() as f64 * (1.0 - RESERVE)))
}

/// What other workloads leave free. `adopted` is held by this node's own instances, and so is still its to sell.
pub fn default_memory(adopted: Mib) -> Result<Mib> {
    let mut system = System::new().context("cannot measure this machine's memory; pass --memory")?;
    system.refresh_memory();
    let (mut total, mut free) = (system.total_memory(), system.available_memory());
    if let Some(container) = system.cgroup_limits() {
        total = total.min(container.total_memory);
        free = free.min(total.saturating_sub(container.rss));
    }
    let reserve = Mib::from_bytes((total as f64 * RESERVE) as u64).max(LEAST_MEMORY_RESERVE);
    Ok((Mib::from_bytes(free) + adopted).min(Mib::from_bytes(total)).saturating_sub(reserve))
}
