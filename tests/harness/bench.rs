//! A runtime on its own, with no daemon or market around it.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bourse_lab::{Browser, Image, engine_socket, wait_for};
use bourse_node::launches::{self, Launches};
use bourse_node::runtime::container::Containers;
use bourse_node::runtime::process::Processes;
use bourse_node::runtime::{Ending, Instance, Launch, Observation, Runtime};
use bourse_protocol::{App, Cores, Grant, InstanceId, Manifest, MemberId, Mib, Resources, Revision, Usage};
use serde_json::json;
use tempfile::TempDir;

use super::BOURSE;

pub const BUSYBOX: &str = "/bin/busybox";
const CAPACITY: Resources = Resources { cpu: Cores(2.0), memory: Mib(2048) };

pub fn grant(cpu: f64, memory: u64) -> Grant {
    Grant { cpu: Cores(cpu), cpu_weight: 100, memory: Mib(memory) }
}

/// Records the launch of the one application in `manifest`, as a node would before it starts it.
pub fn launch(data_dir: &Path, manifest: &str, prepare: impl FnOnce(&mut Launch)) -> Result<Launch> {
    let (name, spec) = Manifest::parse(manifest, data_dir)?.apps.pop_first().context("no application")?;
    let (id, grant) = (InstanceId(rand::random()), grant(0.1, spec.memory.0));
    // A host of its own on loopback, so that nothing else takes the port.
    let address =
        TcpListener::bind(format!("127.77.{}.{}:0", rand::random::<u8>(), rand::random_range(1..255)))?.local_addr()?;
    let mut launch =
        Launch::new(id, Arc::new(App::new(name, Revision(1), spec)), grant, address, Launches::open(data_dir)?.dir(id));
    prepare(&mut launch);
    launches::save(&launch)?;
    Ok(launch)
}

/// For processes or containers. Dropping it stops whatever is left of its instances.
pub struct Bench {
    pub runtime: Arc<dyn Runtime>,
    pub node: MemberId,
    /// With it, instances are containers.
    pub image: Option<Image>,
    /// Closed to other users, as root's home is.
    home: TempDir,
}

impl Bench {
    pub async fn processes() -> Result<Self> {
        Self::new(None).await
    }

    pub async fn containers() -> Result<Self> {
        Self::new(Some(Image::of(Path::new(BUSYBOX), "").await?)).await
    }

    pub async fn new(image: Option<Image>) -> Result<Self> {
        let home = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()?;
        let (node, data_dir) = (MemberId(rand::random()), home.path().join("node"));
        fs::create_dir(&data_dir)?;
        let probe = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/probe");
        ensure!(Command::new("cp").args(["--recursive", probe]).arg(data_dir.join("files")).status()?.success());
        Ok(Self { runtime: connect(node, &data_dir, image.is_some()).await?, node, image, home })
    }

    pub fn data_dir(&self) -> PathBuf {
        self.home.path().join("node")
    }

    /// The runtime as the next daemon would have it.
    pub async fn reconnect(&self) -> Result<Arc<dyn Runtime>> {
        connect(self.node, &self.data_dir(), self.image.is_some()).await
    }

    /// A manifest that runs `command`. In `settings`, `run.` stands for the runtime's table.
    pub fn manifest(&self, command: &[&str], settings: &str) -> String {
        let (table, image) = match &self.image {
            Some(image) => ("container.", format!("run.image = '{}'\nrun.port = 8080", image.name)),
            None => ("process.", String::new()),
        };
        let lines = format!("\n{settings}\n{image}").replace("\nrun.", &format!("\n{table}"));
        format!("[app.shop]\nhosts = ['shop']\nmemory = '128MiB'\n{table}command = {}{lines}", json!(command))
    }

    pub fn script(&self, script: &str, settings: &str, prepare: impl FnOnce(&mut Launch)) -> Result<Launch> {
        launch(&self.data_dir(), &self.manifest(&[BUSYBOX, "sh", "-c", script], settings), prepare)
    }

    /// A server of `tests/probe`, which it has as its shipped files.
    pub fn probe(&self, settings: &str) -> Result<Launch> {
        let script = "trap exit TERM; echo starting; httpd -f -p $HOST:$PORT & wait";
        self.script(script, settings, |launch| launch.files = Some(self.data_dir().join("files")))
    }

    /// Runs `launch` to its end, and returns that and its output.
    pub async fn finish(&self, launch: Launch) -> Result<(Ending, String)> {
        let mut running = Running { instance: self.runtime.start(&launch).await?, launch };
        let ending = running.ending().await?;
        let log = running.log();
        running.instance.stop().await?;
        Ok((ending, log))
    }

    /// The output of `launch`, which must succeed.
    pub async fn output(&self, launch: Launch) -> Result<String> {
        let (ending, log) = self.finish(launch).await?;
        ensure!(ending == Ending::Exited(0), "{ending}:\n{log}");
        Ok(log)
    }
}

async fn connect(node: MemberId, data_dir: &Path, containers: bool) -> Result<Arc<dyn Runtime>> {
    Ok(match containers {
        true => Arc::new(Containers::connect(node, Some(&engine_socket().await?)).await?),
        false => Arc::new(Processes::new(node, CAPACITY, data_dir, &[], None)?.with_shim(Path::new(BOURSE))),
    })
}

impl Drop for Bench {
    fn drop(&mut self) {
        let clear = async {
            let runtime = self.reconnect().await?;
            for launch in Launches::open(&self.data_dir())?.recover()? {
                if let Some(instance) = runtime.adopt(&launch).await? {
                    instance.stop().await?;
                }
            }
            anyhow::Ok(())
        };
        // The test's own executor is blocked in this call.
        let executor = || tokio::runtime::Builder::new_current_thread().enable_all().build();
        let _ = std::thread::scope(|scope| scope.spawn(|| executor()?.block_on(clear)).join());
    }
}

pub struct Running {
    pub launch: Launch,
    pub instance: Box<dyn Instance>,
}

impl Running {
    /// Returns once the instance answers HTTP.
    pub async fn serving(runtime: &dyn Runtime, launch: Launch) -> Result<Self> {
        let mut running = Self { instance: runtime.start(&launch).await?, launch };
        let browser = Browser::new(running.launch.address);
        let first_reply = wait_for("a first reply", async || {
            if let Observation::Ended(how) = running.instance.observe().await? {
                return Ok(Err(anyhow::anyhow!(how)));
            }
            // QEMU accepts a connection at once, but then offers it to a booting guest only every few seconds.
            Ok(Ok(tokio::time::timeout(Duration::from_secs(2), browser.get("shop", "/up")).await??))
        });
        first_reply.await.flatten().with_context(|| running.log())?;
        Ok(running)
    }

    pub async fn get(&self, path: &str) -> Result<String> {
        let reply = Browser::new(self.launch.address).get("shop", path).await?;
        ensure!(reply.status.is_success(), "{reply:?}");
        Ok(reply.body)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.launch.log()).unwrap_or_default()
    }

    pub async fn usage(&mut self) -> Result<Usage> {
        match self.instance.observe().await? {
            Observation::Running(usage) => Ok(usage),
            Observation::Ended(how) => bail!(how),
        }
    }

    pub async fn until(&mut self, what: &str, condition: impl Fn(Usage) -> bool) -> Result<Usage> {
        wait_for(what, async || {
            let usage = self.usage().await?;
            ensure!(condition(usage), "{usage:?}");
            Ok(usage)
        })
        .await
    }

    pub async fn ending(&mut self) -> Result<Ending> {
        wait_for("its end", async || match self.instance.observe().await? {
            Observation::Running(_) => bail!("it is running"),
            Observation::Ended(how) => Ok(how),
        })
        .await
    }
}
