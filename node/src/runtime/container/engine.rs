//! The Docker Engine API, with a deadline on every call.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bollard::Docker;
use bollard::container::LogOutput;
use bollard::errors::Error;
use bollard::models::{
    ContainerCreateBody, ContainerInspectResponse, ContainerState, ContainerUpdateBody, ImageConfig,
};
use bollard::query_parameters::{
    AttachContainerOptions, CreateContainerOptions, CreateImageOptions, DownloadFromContainerOptions,
    ListContainersOptions, LogsOptions, RemoveContainerOptions,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::time::timeout;

use crate::runtime::GRACE;

pub type Output = BoxStream<'static, Result<LogOutput, Error>>;

/// For a call that only asks.
const PROMPT: Duration = Duration::from_secs(5);
/// For one that makes the engine work, and between two signs of life from a pull.
const PATIENT: Duration = Duration::from_secs(60);

pub type Labels = HashMap<String, String>;

pub struct Listed {
    pub id: String,
    pub name: String,
    pub labels: Labels,
}

#[derive(Clone)]
pub struct Engine(Docker);

impl Engine {
    /// At `socket`, or else where the `docker` command would look. Nothing is sent yet.
    pub async fn at(socket: Option<&Path>) -> Result<Self> {
        Ok(Self(match socket {
            Some(socket) => {
                let docker = Docker::connect_with_unix(&socket.to_string_lossy(), 120, bollard::API_DEFAULT_VERSION)?;
                call(PROMPT, docker.negotiate_version()).await?
            }
            // Requests then name no version, so they go on working when the engine is upgraded.
            None => Docker::connect_with_defaults().map_err(|error| match error {
                Error::UnsupportedURISchemeError { uri } => {
                    anyhow!("DOCKER_HOST or the Docker context names {uri}, but a node needs a local `unix://` socket")
                }
                error => error.into(),
            })?,
        }))
    }

    /// Why limits would have no effect. An engine that cannot set one still starts the container, without it.
    pub async fn unenforced(&self) -> Result<Option<String>> {
        let info = call(PROMPT, self.0.info()).await?;
        let abilities = [
            ("memory limits", info.memory_limit),
            ("CPU quotas", info.cpu_cfs_quota),
            ("CPU weights", info.cpu_shares),
        ];
        let lacking: Vec<_> =
            abilities.iter().filter(|(_, able)| *able == Some(false)).map(|(what, _)| *what).collect();
        Ok((!lacking.is_empty()).then(|| format!("the engine's cgroups have no {}", lacking.join(" or "))))
    }

    /// The containers, running or not, that have `label` set to `value`.
    pub async fn list(&self, label: &str, value: &str) -> Result<Vec<Listed>> {
        let filters = Some([("label".to_owned(), vec![format!("{label}={value}")])].into());
        let options = ListContainersOptions { all: true, filters, ..Default::default() };
        let found = call(PROMPT, self.0.list_containers(Some(options))).await?.into_iter().filter_map(|container| {
            let name = container.names?.first()?.trim_start_matches('/').to_owned();
            Some(Listed { id: container.id?, name, labels: container.labels? })
        });
        Ok(found.collect())
    }

    /// The settings of an image, which is pulled if the engine lacks it.
    pub async fn image(&self, name: &str) -> Result<ImageConfig> {
        let inspect =
            || call(PATIENT, self.0.inspect_image(name, None::<bollard::query_parameters::InspectImageOptions>));
        let image = match found(inspect().await)? {
            Some(image) => image,
            None => {
                self.pull(name).await.with_context(|| format!("cannot pull `{name}`"))?;
                inspect().await?
            }
        };
        Ok(image.config.unwrap_or_default())
    }

    async fn pull(&self, name: &str) -> Result<()> {
        // With neither tag nor digest, the engine would pull every tag.
        let is_exact = name.rsplit('/').next().is_some_and(|last| last.contains(':'));
        let from_image = Some(if is_exact { name.to_owned() } else { format!("{name}:latest") });
        let mut progress =
            self.0.create_image(Some(CreateImageOptions { from_image, ..Default::default() }), None, None);
        while call(PATIENT, async { progress.next().await.transpose() }).await?.is_some() {}
        Ok(())
    }

    /// Returns the container's id.
    pub async fn create(&self, name: &str, body: ContainerCreateBody) -> Result<String> {
        let options = CreateContainerOptions { name: Some(name.to_owned()), ..Default::default() };
        Ok(call(PATIENT, self.0.create_container(Some(options), body)).await?.id)
    }

    /// A file in a container, which is empty if it is not there. `None` if it is a link, or no file at all.
    pub async fn read(&self, id: &str, path: &str) -> Result<Option<Vec<u8>>> {
        let pieces = self.0.download_from_container(id, Some(DownloadFromContainerOptions { path: path.to_owned() }));
        let Some(pieces) = found(call(PATIENT, pieces.try_collect::<Vec<_>>()).await)? else {
            return Ok(Some(Vec::new()));
        };
        let archive = pieces.concat();
        let mut archive = tar::Archive::new(&*archive);
        let mut file = archive.entries()?.next().context("the engine sent an empty archive")??;
        let mut contents = Vec::new();
        file.read_to_end(&mut contents)?;
        Ok(file.header().entry_type().is_file().then_some(contents))
    }

    pub async fn start(&self, id: &str) -> Result<()> {
        call(PATIENT, self.0.start_container(id, None)).await.map(drop)
    }

    pub async fn update(&self, id: &str, limits: ContainerUpdateBody) -> Result<()> {
        call(PROMPT, self.0.update_container(id, limits)).await
    }

    /// `None` once the container has been removed.
    pub async fn state(&self, id: &str) -> Result<Option<ContainerState>> {
        Ok(self.inspect(id).await?.and_then(|container| container.state))
    }

    pub async fn inspect(&self, id: &str) -> Result<Option<ContainerInspectResponse>> {
        found(call(PROMPT, self.0.inspect_container(id, None)).await)
    }

    /// All that the engine has kept of a container's output, and, to `follow` it, the rest until the container ends.
    pub fn output(&self, id: &str, follow: bool) -> Output {
        self.0.logs(id, Some(LogsOptions { follow, stdout: true, stderr: true, ..Default::default() })).boxed()
    }

    /// A container's output from now on, exactly. What the engine keeps can lack the end of a line of 16 KiB or more.
    pub async fn attach(&self, id: &str) -> Result<Output> {
        let options = AttachContainerOptions { stream: true, stdout: true, stderr: true, ..Default::default() };
        Ok(call(PROMPT, self.0.attach_container(id, Some(options))).await?.output)
    }

    pub async fn stop(&self, id: &str) -> Result<()> {
        call(GRACE + PROMPT, self.0.stop_container(id, None)).await.map(drop)
    }

    /// Kills it if need be. Its scratch volumes go with it.
    pub async fn remove(&self, id: &str) -> Result<()> {
        let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
        found(call(PATIENT, self.0.remove_container(id, Some(options))).await).map(drop)
    }
}

async fn call<T>(deadline: Duration, reply: impl Future<Output = Result<T, Error>>) -> Result<T> {
    match timeout(deadline, reply).await {
        Ok(Err(error @ Error::HyperLegacyError { .. })) => {
            bail!("cannot reach the container engine: {}", anyhow::Error::from(error).root_cause())
        }
        Ok(reply) => Ok(reply?),
        Err(_) => bail!("the container engine did not answer within {deadline:?}"),
    }
}

fn found<T>(reply: Result<T>) -> Result<Option<T>> {
    match reply {
        Err(error)
            if matches!(error.downcast_ref(), Some(Error::DockerResponseServerError { status_code: 404, .. })) =>
        {
            Ok(None)
        }
        reply => reply.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::UnixListener;

    use super::*;

    #[tokio::test]
    async fn an_engine_that_would_discard_limits_is_found_out() -> Result<()> {
        const ROOTLESS: &str = r#"{"ApiVersion":"1.41","MemoryLimit":true,"CpuCfsQuota":false,"CPUShares":false}"#;
        let dir = tempfile::tempdir()?;
        let socket = dir.path().join("engine.sock");
        let listener = UnixListener::bind(&socket)?;
        tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let mut head = BufReader::new(&mut client).lines();
                while head.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
                client.write_all(format!("HTTP/1.0 200 OK\r\n\r\n{ROOTLESS}").as_bytes()).await.unwrap();
            }
        });
        let why = Engine::at(Some(&socket)).await?.unenforced().await?;
        assert_eq!(why.as_deref(), Some("the engine's cgroups have no CPU quotas or CPU weights"));
        Ok(())
    }
}
