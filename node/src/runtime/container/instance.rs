//! One container that this node started.

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use bollard::models::{ContainerState, ContainerStateStatusEnum};
use bourse_protocol::{Grant, Program, Resources};
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::engine::{Engine, Output};
use super::limits::Limits;
use super::scribe::Scribe;
use super::wrapper;
use crate::runtime::cgroup::Cgroup;
use crate::runtime::{Ending, Instance, Launch, Observation, within};

pub struct Container {
    engine: Engine,
    id: String,
    launch: Launch,
    limits: Limits,
    /// Read directly, which costs far less than asking the engine, and works while the engine is stuck.
    cgroup: Option<Cgroup>,
    scribe: Scribe,
}

impl Container {
    /// A job's output is taken from `attached`, if there is that, for as long as it lasts.
    pub fn new(engine: Engine, id: String, launch: &Launch, attached: Option<Output>) -> Self {
        let scribe = Scribe::new(&engine, &id, launch, attached);
        Self { engine, id, launch: launch.clone(), limits: Limits::new(launch), cgroup: None, scribe }
    }

    async fn set(&mut self, limits: Limits) -> Result<()> {
        if limits.as_update() != self.limits.as_update() {
            self.engine.update(&self.id, limits.as_update()).await?;
        }
        self.limits = limits;
        Ok(())
    }

    fn measure(&self) -> Result<Observation> {
        let cgroup = self.cgroup.as_ref().context("its cgroup is not known")?;
        Ok(Observation::Running(cgroup.consumption()?.usage(self.limits.grant.memory)))
    }

    async fn stop_behind_wrapper(&self) -> Option<()> {
        let Program::Container(spec) = &self.launch.app.spec.program else { return None };
        let container = self.engine.inspect(&self.id).await.ok()??;
        let (first, _) = locate(&self.id, &container.state?).ok()?;
        let signal = match container.config?.stop_signal {
            None => Signal::SIGTERM,
            Some(name) => match name.parse::<i32>() {
                Ok(number) => number.try_into().ok()?,
                Err(_) => format!("SIG{}", name.to_uppercase().trim_start_matches("SIG")).parse().ok()?,
            },
        };
        wrapper::stop_behind(first, spec.port, signal).await;
        Some(())
    }

    fn ending(&self, state: &ContainerState) -> Ending {
        match state.exit_code.unwrap_or_default() as i32 {
            // The flag stays up if only a child was killed, long before a clean end.
            1.. if state.oom_killed == Some(true) => Ending::OutOfMemory { limit: self.limits.memory },
            _ if state.status == Some(ContainerStateStatusEnum::CREATED) => {
                Ending::Other("it never started".to_owned())
            }
            code => Ending::of_shell_code(code),
        }
    }
}

#[async_trait]
impl Instance for Container {
    async fn resize(&mut self, grant: Grant) -> Result<()> {
        self.set(Limits { grant, ..self.limits }).await
    }

    async fn cap(&mut self, ceiling: Resources) -> Result<()> {
        let Resources { cpu, memory } = within(&self.launch.app.spec, ceiling);
        self.set(Limits { cpu: Some(cpu), memory, ..self.limits }).await
    }

    async fn observe(&mut self) -> Result<Observation> {
        if let (false, Ok(running)) = (self.scribe.has_stopped(), self.measure()) {
            return Ok(running);
        }
        let Some(state) = self.engine.state(&self.id).await? else {
            return Ok(Observation::Ended(Ending::Other("its container was removed".to_owned())));
        };
        if state.running != Some(true) {
            self.scribe.finish().await;
            return Ok(Observation::Ended(self.ending(&state)));
        }
        self.cgroup = Some(locate(&self.id, &state)?.1);
        self.scribe.resume().await;
        self.measure()
    }

    fn processes(&self) -> Vec<Pid> {
        self.cgroup.as_ref().map(Cgroup::members).unwrap_or_default()
    }

    async fn stop(mut self: Box<Self>) -> Result<()> {
        self.stop_behind_wrapper().await;
        if self.engine.stop(&self.id).await.is_ok() {
            self.scribe.finish().await;
        }
        self.engine.remove(&self.id).await
    }
}

/// The first process of the running container `id`, and its cgroup.
pub fn locate(id: &str, state: &ContainerState) -> Result<(Pid, Cgroup)> {
    let first = state.pid.unwrap_or_default().try_into()?;
    let cgroup = Cgroup::of(first)?;
    ensure!(cgroup.is_named_after(id), "the daemon does not share the engine's process ids and cgroups");
    Ok((Pid::from_raw(first), cgroup))
}
