//! Runs an instance as a process tree, under a shim that outlives the daemon.

mod sandbox;
pub mod shim;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use bourse_protocol::{App, Cores, Grant, MemberId, Mib, Resources, RuntimeKind, RuntimeTerms};
use nix::unistd::Pid;

use self::sandbox::Sandbox;
use self::shim::{Brief, Shim};
use super::cgroup::Cgroup;
use super::tree::Tree;
use super::{Ending, GRACE, Instance, Launch, Observation, Runtime, within};

pub struct Processes {
    /// Holds every instance's group and caps their total; or why there is none.
    cgroup: Result<Cgroup, String>,
    /// Where shims go, if the daemon's own cgroup may not outlive it.
    shims: Option<Cgroup>,
    capacity: Resources,
    sandbox: Sandbox,
    bourse: PathBuf,
}

impl Processes {
    /// Of `data_dir` and the `private` folders, an instance sees only what its launch names.
    ///
    /// Instances run beneath the cgroup `parent`, or else the daemon's own.
    pub fn new(
        node: MemberId,
        capacity: Resources,
        data_dir: &Path,
        private: &[PathBuf],
        parent: Option<&Path>,
    ) -> Result<Self> {
        let sandbox = Sandbox::probe(data_dir, private).context("cannot prepare to confine processes")?;
        let cgroup =
            Cgroup::for_node(&format!("bourse-{node}"), capacity, parent).map_err(|error| format!("{error:#}"));
        let shims = parent.map(Cgroup::for_shims).transpose()?;
        Ok(Self { cgroup, shims, capacity, sandbox, bourse: shim::OWN_BINARY.into() })
    }

    /// For a caller that is not the `bourse` binary itself.
    pub fn with_shim(mut self, bourse: &Path) -> Self {
        self.bourse = bourse.to_owned();
        self
    }

    fn process(&self, launch: &Launch) -> Process {
        let name = format!("{}-{}", launch.app.name, launch.id);
        Process {
            shim: Shim::new(&launch.dir),
            cgroup: self.cgroup.as_ref().ok().map(|node| node.child(&name)),
            tree: Tree::default(),
            granted: launch.grant.memory,
            app: launch.app.clone(),
            node_cpu: self.capacity.cpu,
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
        let cgroups = process.cgroup.iter().flat_map(Cgroup::member_lists).collect();
        let shim =
            process.shim.spawn(&self.bourse, &Brief { cgroups, sandbox: self.sandbox.clone() }, &launch.secret_env)?;
        self.shims.as_ref().map_or(Ok(()), |group| group.admit(shim))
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
            weak_isolation: self.sandbox.weakness(),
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
        let is_left = process.shim.was_spawned() || process.cgroup.is_some();
        Ok(is_left.then(|| Box::new(process) as _))
    }
}

struct Process {
    shim: Shim,
    cgroup: Option<Cgroup>,
    tree: Tree,
    granted: Mib,
    app: Arc<App>,
    node_cpu: Cores,
    max_memory: Mib,
}

#[async_trait]
impl Instance for Process {
    async fn resize(&mut self, grant: Grant) -> Result<()> {
        self.granted = grant.memory;
        self.cgroup.as_ref().map_or(Ok(()), |cgroup| cgroup.grant(grant))
    }

    async fn cap(&mut self, ceiling: Resources) -> Result<()> {
        let Some(cgroup) = &self.cgroup else { return Ok(()) };
        let Resources { cpu, memory } = within(&self.app.spec, ceiling);
        cgroup.limit((cpu < self.node_cpu).then_some(cpu), memory)?;
        self.max_memory = memory;
        Ok(())
    }

    async fn observe(&mut self) -> Result<Observation> {
        if !self.shim.is_running() {
            let starved = self.cgroup.as_ref().is_some_and(Cgroup::ran_out_of_memory);
            return Ok(Observation::Ended(match self.shim.ending() {
                ending if starved && ending != Ending::Exited(0) => Ending::OutOfMemory { limit: self.max_memory },
                ending => ending,
            }));
        }
        let consumption = match &self.cgroup {
            Some(cgroup) => cgroup.consumption()?,
            None => self.shim.pid().map(|shim| self.tree.consumption(shim)).unwrap_or_default(),
        };
        Ok(Observation::Running(consumption.usage(self.granted)))
    }

    fn processes(&self) -> Vec<Pid> {
        self.cgroup.as_ref().map_or_else(|| self.tree.members().to_vec(), Cgroup::members)
    }

    async fn stop(self: Box<Self>) -> Result<()> {
        if let Some(cgroup) = &self.cgroup {
            // A shim may never catch up with a tree that keeps forking.
            let _ = tokio::time::timeout(3 * GRACE, self.shim.stop()).await;
            cgroup.destroy().await?;
        }
        self.shim.stop().await;
        Ok(())
    }
}
