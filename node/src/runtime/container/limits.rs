//! An instance's size, in the engine's terms.

use bollard::models::{ContainerUpdateBody, HostConfig};
use bourse_protocol::{Cores, Grant, Mib};

use crate::runtime::Launch;
use crate::runtime::cgroup::{Bandwidth, shares};

/// The engine refuses less.
const LEAST_MEMORY: Mib = Mib(6);

#[derive(Clone, Copy)]
pub struct Limits {
    pub grant: Grant,
    pub cpu: Option<Cores>,
    pub memory: Mib,
}

impl Limits {
    /// As wide as the manifest allows: a working set can grow faster than a trader follows it.
    pub fn new(launch: &Launch) -> Self {
        Self { grant: launch.grant, cpu: launch.app.spec.max_cpu, memory: launch.app.spec.max_memory }
    }

    pub fn as_update(self) -> ContainerUpdateBody {
        let bytes = |size: Mib| Some(size.max(LEAST_MEMORY).bytes().cast_signed());
        let Bandwidth { quota_us, period_us } = Bandwidth::of(self.cpu);
        ContainerUpdateBody {
            cpu_shares: Some(shares(self.grant).into()),
            cpu_period: Some(period_us.cast_signed()),
            cpu_quota: quota_us.map(u64::cast_signed),
            memory_reservation: bytes(self.grant.memory.min(self.memory)),
            memory: bytes(self.memory),
            // Memory and swap together, so no swap.
            memory_swap: bytes(self.memory),
            ..Default::default()
        }
    }

    pub fn at_creation(self) -> HostConfig {
        let ContainerUpdateBody { cpu_shares, cpu_period, cpu_quota, memory_reservation, memory, memory_swap, .. } =
            self.as_update();
        HostConfig { cpu_shares, cpu_period, cpu_quota, memory_reservation, memory, memory_swap, ..Default::default() }
    }
}
