//! Runs an instance as a container, through the Docker Engine API.

mod definition;
mod engine;
mod instance;
mod limits;
mod scribe;
mod user;
mod wrapper;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use bourse_protocol::{MemberId, Mib, Program, RuntimeKind, RuntimeTerms};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use self::engine::{Engine, Labels, Listed};
use self::instance::Container;
use super::passwd::PASSWD;
use super::{Ending, Instance, Launch, Runtime};

const NODE: &str = "bourse.node";
const APP: &str = "bourse.app";
const INSTANCE: &str = "bourse.instance";
/// The launch's folder, which exists for exactly as long as the container should.
const FOLDER: &str = "bourse.folder";

const PATROL_EVERY: Duration = Duration::from_secs(3);
/// The engine's shim and port proxy.
const OVERHEAD: Mib = Mib(8);

pub struct Containers {
    fleet: Arc<Fleet>,
    unenforced: Option<String>,
    _patrol: AbortOnDropHandle<()>,
}

impl Containers {
    /// Uses the engine at `socket`, or else the one that the `docker` command would. Fails if there is no such socket.
    pub async fn connect(node: MemberId, socket: Option<&Path>) -> Result<Self> {
        let fleet = Arc::new(Fleet { engine: Engine::at(socket).await?, node, answering: AtomicBool::new(true) });
        let (_, unenforced) = tokio::join!(fleet.roll_call(), fleet.engine.unenforced());
        let unenforced = unenforced.unwrap_or_default();
        Ok(Self { fleet: fleet.clone(), unenforced, _patrol: AbortOnDropHandle::new(tokio::spawn(fleet.patrol())) })
    }
}

#[async_trait]
impl Runtime for Containers {
    fn terms(&self) -> RuntimeTerms {
        let unenforced = self.unenforced.clone();
        RuntimeTerms { kind: RuntimeKind::Container, overhead: OVERHEAD, unenforced, weak_isolation: None }
    }

    fn is_answering(&self) -> bool {
        self.fleet.answering.load(Ordering::Relaxed)
    }

    async fn start(&self, launch: &Launch) -> Result<Box<dyn Instance>> {
        let engine = &self.fleet.engine;
        let id = self.fleet.create(launch).await?;
        let attached = if launch.output.is_some() { engine.attach(&id).await.ok() } else { None };
        if let Err(error) = engine.start(&id).await {
            let mut error = error.context("cannot start its container");
            // The engine marks a program that cannot be run, or does not exist, as a shell would.
            if launch.app.spec.job.is_some()
                && let Ok(Some(state)) = engine.state(&id).await
                && let Some(code @ (126 | 127)) = state.exit_code
            {
                error = error.context(Ending::Exited(code as i32));
            }
            // If this fails too, the patrol removes it.
            let _ = engine.remove(&id).await;
            return Err(error);
        }
        Ok(Box::new(Container::new(engine.clone(), id, launch, attached)))
    }

    async fn adopt(&self, launch: &Launch) -> Result<Option<Box<dyn Instance>>> {
        // A silent engine is no sign that the instance has ended, but one that is not running has no containers.
        let containers = loop {
            match self.fleet.own().await {
                Ok(containers) => break containers,
                Err(error) if tokio::net::TcpStream::connect(launch.address).await.is_err() => return Err(error),
                Err(_) => sleep(PATROL_EVERY).await,
            }
        };
        let name = name(launch.app.name.as_str(), &launch.id.to_string());
        let found = containers.into_iter().find(|container| container.name == name);
        Ok(found.map(|found| Box::new(Container::new(self.fleet.engine.clone(), found.id, launch, None)) as _))
    }
}

fn name(app: &str, instance: &str) -> String {
    format!("bourse-{app}-{instance}")
}

/// This node's containers.
struct Fleet {
    engine: Engine,
    node: MemberId,
    answering: AtomicBool,
}

impl Fleet {
    /// Returns the container's id.
    async fn create(&self, launch: &Launch) -> Result<String> {
        let Program::Container(spec) = &launch.app.spec.program else {
            bail!("{} is not a container", launch.app.name)
        };
        let Self { engine, node, .. } = self;
        let (app, instance) = (launch.app.name.to_string(), launch.id.to_string());
        let name = name(&app, &instance);
        let labels =
            [(NODE, node.to_string()), (APP, app), (INSTANCE, instance), (FOLDER, launch.dir.display().to_string())];
        let labels: Labels = labels.map(|(label, value)| (label.to_owned(), value)).into();
        let create = async |definition| engine.create(&name, definition).await.context("cannot create its container");

        let image = engine.image(&spec.image).await?;
        let mut definition = definition::define(launch, spec, &image, labels)?;
        let id = create(definition.clone()).await?;
        // An image's files can only be read through a container, and its mounts cannot be changed afterwards.
        let user = spec.user.as_ref().or(image.user.as_ref()).map_or("", String::as_str);
        let Some(stand_in) = user::stand_in(engine, &id, launch, &definition, user).await.transpose() else {
            return Ok(id);
        };
        engine.remove(&id).await?;
        definition::add_file(&mut definition, &stand_in?, PASSWD);
        create(definition).await
    }

    /// Labels alone would not do: they pass to any image that is committed from a container, and on to its containers.
    async fn own(&self) -> Result<Vec<Listed>> {
        let mut containers = self.engine.list(NODE, &self.node.to_string()).await?;
        containers.retain(|Listed { name: actual, labels, .. }| {
            labels.get(APP).zip(labels.get(INSTANCE)).is_some_and(|(app, instance)| *actual == name(app, instance))
        });
        Ok(containers)
    }

    /// Lists them, and notes whether the engine answered.
    async fn roll_call(&self) -> Vec<Listed> {
        let reply = self.own().await;
        match (self.answering.swap(reply.is_ok(), Ordering::Relaxed), &reply) {
            (true, Err(error)) => warn!("not bidding for containers: {error:#}"),
            (false, Ok(_)) => info!("the container engine answers again"),
            _ => {}
        }
        reply.unwrap_or_default()
    }

    /// Removes containers whose instance was given up while the engine was stuck.
    async fn patrol(self: Arc<Self>) {
        loop {
            sleep(PATROL_EVERY).await;
            for Listed { id, name, labels } in self.roll_call().await {
                if labels.get(FOLDER).is_some_and(|folder| matches!(std::fs::exists(folder), Ok(false))) {
                    match self.engine.remove(&id).await {
                        Ok(()) => info!("removed the leftover container {name}"),
                        Err(error) => warn!("cannot remove the leftover container {name}: {error:#}"),
                    }
                }
            }
        }
    }
}
