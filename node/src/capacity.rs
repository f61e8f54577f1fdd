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
    Ok(less_reserve(Mib::from_bytes(free) + adopted, Mib::from_bytes(total)))
}

fn less_reserve(available: Mib, total: Mib) -> Mib {
    available.min(total).saturating_sub(Mib((total.0 as f64 * RESERVE) as u64).max(LEAST_MEMORY_RESERVE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_reserve_and_what_others_hold_are_not_for_sale() {
        let sold = |available, total| less_reserve(Mib(available), Mib(total)).0;
        assert_eq!([sold(20_000, 20_000), sold(8000, 20_000), sold(30_000, 20_000)], [19_000, 7000, 19_000]);
        assert_eq!([sold(1000, 1000), sold(100, 1000)], [744, 0]);
    }
}
