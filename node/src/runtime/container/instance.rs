//! One container that this node started.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use bollard::container::LogOutput;
use bollard::models::{ContainerState, ContainerStateStatusEnum};
use bourse_protocol::{Grant, Resources};
use futures::StreamExt;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::engine::Engine;
use super::limits::Limits;
use crate::jobs::output::Recorder;
use crate::runtime::cgroup::Cgroup;
use crate::runtime::log::Log;
use crate::runtime::{Ending, Instance, Launch, Observation, within};

const SILENCE: Duration = Duration::from_secs(60);
/// How long an ended container's last lines may take to arrive.
const LAST_WORDS: Duration = Duration::from_secs(5);

pub struct Container {
    engine: Engine,
    id: String,
    launch: Launch,
    limits: Limits,
    /// Read directly, which costs far less than asking the engine, and works while the engine is stuck.
    cgroup: Option<Cgroup>,
    scribe: AbortOnDropHandle<()>,
    /// Whether all of a job's output has been.
    copied: bool,
}

impl Container {
    pub fn new(engine: Engine, id: String, launch: &Launch) -> Self {
        let scribe = follow_output(&engine, &id, launch);
        Self { engine, id, launch: launch.clone(), limits: Limits::new(launch), cgroup: None, scribe, copied: false }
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

    fn locate(&mut self, state: &ContainerState) -> Result<()> {
        let cgroup = Cgroup::of(state.pid.unwrap_or_default().try_into()?)?;
        ensure!(cgroup.is_named_after(&self.id), "the daemon does not share the engine's process ids and cgroups");
        self.cgroup = Some(cgroup);
        Ok(())
    }

    /// A followed log can end before the engine has written the last lines.
    async fn finish_log(&mut self) {
        self.scribe.abort();
        let copy = copy_output(self.engine.clone(), self.id.clone(), self.launch.clone(), false);
        match &self.launch.output {
            None => _ = timeout(LAST_WORDS, copy).await,
            Some(_) if std::mem::replace(&mut self.copied, true) => {}
            Some(_) => copy.await,
        }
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
        if let (false, Ok(running)) = (self.scribe.is_finished(), self.measure()) {
            return Ok(running);
        }
        let Some(state) = self.engine.state(&self.id).await? else {
            return Ok(Observation::Ended(Ending::Other("its container was removed".to_owned())));
        };
        if state.running != Some(true) {
            self.finish_log().await;
            return Ok(Observation::Ended(self.ending(&state)));
        }
        self.locate(&state)?;
        if self.scribe.is_finished() {
            // The engine was restarted under it.
            self.scribe = follow_output(&self.engine, &self.id, &self.launch);
        }
        self.measure()
    }

    async fn stop(mut self: Box<Self>) -> Result<()> {
        if self.engine.stop(&self.id).await.is_ok() {
            self.finish_log().await;
        }
        self.engine.remove(&self.id).await
    }
}

fn follow_output(engine: &Engine, id: &str, launch: &Launch) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(copy_output(engine.clone(), id.to_owned(), launch.clone(), true)))
}

/// The engine holds the output while no daemon runs, so the copy is made anew from what it has.
async fn copy_output(engine: Engine, id: String, launch: Launch, follow: bool) {
    if launch.output.is_some() {
        return copy_job_output(&engine, &id, &launch, follow).await;
    }
    let mut output = pin!(engine.output(&id, follow));
    let mut log = None;
    while let Some(Ok(piece)) = output.next().await {
        log.get_or_insert_with(|| Log::anew(&launch.log(), launch.secret_env.mask())).append(piece.as_ref());
    }
}

/// The last copy, which does not `follow`, must be whole.
async fn copy_job_output(engine: &Engine, id: &str, launch: &Launch, follow: bool) {
    let (Ok(Some([mut stdout, mut stderr])), Some(folder)) = (Recorder::pair(launch), &launch.output) else { return };
    let mut output = pin!(engine.output(id, follow));
    loop {
        let kept = match timeout(SILENCE, output.next()).await {
            Ok(Some(Ok(LogOutput::StdErr { message }))) => stderr.append(&message),
            Ok(Some(Ok(piece))) => stdout.append(piece.as_ref()),
            Err(_) if follow => true,
            _ if follow => false,
            Ok(None) => return [stdout, stderr].into_iter().for_each(Recorder::finish),
            Ok(Some(Err(error))) => return folder.complain(&error.to_string()),
            Err(_) => return folder.complain("the container engine stopped answering"),
        };
        if !kept {
            return;
        }
    }
}
