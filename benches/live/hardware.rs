//! How this machine's cores become a cluster.

use std::fmt;

use anyhow::{Result, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

pub const THIS_THREAD: Pid = Pid::from_raw(0);
/// The nodes have this part of their cores, so that quotas are what limits them.
const SOLD: f64 = 0.9;
const FEWEST_NODES: usize = 3;

pub struct Hardware {
    pub nodes: usize,
    /// Instances share these, so that their CPU weights matter.
    pub instance_cores: Vec<usize>,
}

impl Hardware {
    /// Moves this thread, and so the load and all that it starts, to a quarter of its cores. Instances get the rest.
    pub fn divide() -> Result<Self> {
        let allowed = sched_getaffinity(THIS_THREAD)?;
        let mut cores: Vec<usize> = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true)).collect();
        ensure!(cores.len() >= 2, "the instances need a core to themselves, and the load another");
        let instance_cores = cores.split_off(cores.len().div_ceil(4));
        pin(THIS_THREAD, &cores)?;
        // No node is larger than a core, which is all that one of Node's or Python's processes can use.
        Ok(Self { nodes: instance_cores.len().max(FEWEST_NODES), instance_cores })
    }

    /// Of the whole cluster, in cores.
    pub fn cpu(&self) -> f64 {
        SOLD * self.instance_cores.len() as f64
    }

    pub fn node_cpu(&self) -> f64 {
        self.cpu() / self.nodes as f64
    }

    /// The instances' cores, as `taskset` takes them.
    pub fn core_list(&self) -> String {
        self.instance_cores.iter().map(usize::to_string).collect::<Vec<_>>().join(",")
    }
}

impl fmt::Display for Hardware {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} nodes of {:.2} cores, on CPU {}", self.nodes, self.node_cpu(), self.core_list())
    }
}

pub fn pin(thread: Pid, cores: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    for &core in cores {
        set.set(core)?;
    }
    Ok(sched_setaffinity(thread, &set)?)
}
