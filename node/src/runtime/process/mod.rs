//! Runs an instance as a process tree, under a shim that outlives the daemon.

mod cgroup;
mod log;
pub mod shim;
mod tree;

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use bourse_protocol::{Grant, MemberId, Mib, Resources, RuntimeKind, RuntimeTerms, Usage};

use self::cgroup::Cgroup;
use self::shim::Shim;
use self::tree::Tree;
use super::{Ending, Instance, Launch, Observation, Runtime};

pub struct Processes {
    /// Holds every instance's group and caps their total; or why there is none.
    cgroup: Result<Cgroup, String>,
    capacity: Resources,
}

impl Processes {
    pub fn new(node: MemberId, capacity: Resources) -> Self {
        let cgroup = Cgroup::for_node(&format!("bourse-{node}"), capacity);
        Self { cgroup: cgroup.map_err(|error| format!("{error:#}")), capacity }
    }

    fn process(&self, launch: &Launch) -> Process {
        let name = format!("{}-{}", launch.app.name, launch.id);
        Process {
            shim: Shim::new(&launch.dir),
            cgroup: self.cgroup.as_ref().ok().map(|node| node.child(&name)),
            tree: Tree::default(),
            granted: launch.grant.memory,
            max_memory: launch.app.spec.max_memory,
        }
    }

    fn spawn(&self, process: &Process, launch: &Launch) -> Result<()> {
        let spec = &launch.app.spec;
        if let Some(cgroup) = &process.cgroup {
            // The hard limit is the ceiling, not the grant: a working set can grow faster than a trader follows it.
            cgroup.create(spec.max_cpu.filter(|&cap| cap < self.capacity.cpu), spec.max_memory)?;
            cgroup.grant(launch.grant)?;
        }
        process.shim.spawn(process.cgroup.iter().flat_map(Cgroup::member_lists))
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        if let Ok(cgroup) = &self.cgroup {
            // This fails, as it should, while instances are left in it.
            let _ = cgroup.remove();
        }
    }
}

#[async_trait]
impl Runtime for Processes {
    fn terms(&self) -> RuntimeTerms {
        RuntimeTerms {
            kind: RuntimeKind::Process,
            overhead: Mib(0),
            unenforced: self.cgroup.as_ref().err().cloned(),
            weak_isolation: None,
        }
    }

    async fn start(&self, launch: &Launch) -> Result<Box<dyn Instance>> {
        let process = Box::new(self.process(launch));
        match self.spawn(&process, launch) {
            Ok(()) => Ok(process),
            Err(error) => process.stop().await.and(Err(error)),
        }
    }

    async fn adopt(&self, launch: &Launch) -> Result<Option<Box<dyn Instance>>> {
        let mut process = self.process(launch);
        // A daemon that was started by hand may sit in another cgroup than the last one did.
        process.cgroup.take_if(|cgroup| !cgroup.exists());
        Ok(Some(Box::new(process)))
    }
}

struct Process {
    shim: Shim,
    cgroup: Option<Cgroup>,
    tree: Tree,
    granted: Mib,
    max_memory: Mib,
}

/// What a process tree has taken.
#[derive(Default)]
struct Consumption {
    cpu_time: Duration,
    /// Anonymous and shared memory: what the kernel cannot drop.
    bytes: u64,
}

#[async_trait]
impl Instance for Process {
    async fn resize(&mut self, grant: Grant) -> Result<()> {
        self.granted = grant.memory;
        self.cgroup.as_ref().map_or(Ok(()), |cgroup| cgroup.grant(grant))
    }

    async fn observe(&mut self) -> Result<Observation> {
        if !self.shim.is_running() {
            return Ok(Observation::Ended(if self.cgroup.as_ref().is_some_and(Cgroup::ran_out_of_memory) {
                Ending::OutOfMemory { limit: self.max_memory }
            } else {
                self.shim.ending()
            }));
        }
        let Consumption { cpu_time, bytes } = match &self.cgroup {
            Some(cgroup) => cgroup.consumption()?,
            None => self.shim.pid().map(|shim| self.tree.consumption(shim)).unwrap_or_default(),
        };
        let working_set = Mib::from_bytes(bytes);
        Ok(Observation::Running(Usage { cpu_time, working_set, memory_held: working_set.max(self.granted) }))
    }

    async fn stop(self: Box<Self>) -> Result<()> {
        self.shim.stop().await;
        match &self.cgroup {
            Some(cgroup) => cgroup.destroy().await,
            None => Ok(()),
        }
    }
}
