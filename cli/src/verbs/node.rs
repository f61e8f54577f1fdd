use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bourse_node::runtime::Runtime;
use bourse_node::{HostOptions, Node, NodeConfig, PowerOptions};
use bourse_protocol::{Cores, Mib, Role, is_mount_name};
use tracing::info;

use crate::host::home;
use crate::options::{self, Membership};
use crate::signals::{self, Ending};

/// Time for the dispatchers to let go of an evicted node's instances.
const LAST_REQUESTS: Duration = Duration::from_secs(5);

/// Run a node: trade for this server, and run the instances that it wins
///
/// Ctrl-C hands their work to other nodes, for up to 30 s, and stops the instances. SIGTERM leaves them serving, and the
/// next daemon on the same data folder adopts them.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    membership: Membership,
    /// The cores that it may sell; fractions are allowed [default: the machine's, less a reserve]
    #[arg(long, value_name = "CORES", value_parser = cores)]
    cpu: Option<Cores>,
    /// The memory that it may sell, such as 8GiB [default: what is free, less a reserve]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Mib>,
    #[command(flatten)]
    host: HostOptions,
    /// A label that applications can require; `zone` also spreads their minimums. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    label: Vec<(String, String)>,
    /// Shared storage that is mounted at PATH here, for applications that list NAME in `mounts`. May be repeated
    #[arg(long, value_name = "NAME=PATH", value_parser = mount)]
    mount: Vec<(String, PathBuf)>,
    /// A cgroup that is set aside for process instances, as /proc/PID/cgroup writes it [default: its own]
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// Where Prometheus can read its metrics
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,
    #[cfg(feature = "vm")]
    #[command(flatten)]
    vm: bourse_node::runtime::vm::Options,
    #[command(flatten)]
    power: PowerOptions,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let ending = signals::ending()?;
        let runtimes = Vec::from_iter(self.vm_runtime().await);
        let mut node = Node::start(NodeConfig {
            mesh: self.membership.config(Role::Node).await?,
            cpu: self.cpu,
            memory: self.memory,
            host: self.host,
            power: self.power,
            labels: self.label.into_iter().collect(),
            mounts: self.mount.into_iter().collect(),
            metrics: options::resolve_if_given(self.metrics).await?,
            home: home()?,
            cgroup: self.cgroup,
            runtimes,
        })
        .await?;
        tokio::select! {
            Err(error) = node.trade() => {
                // No daemon will ever adopt an evicted node's instances.
                if matches!(error.downcast_ref(), Some(bourse_mesh::Error::Evicted)) {
                    tokio::time::sleep(LAST_REQUESTS).await;
                    node.close().await;
                }
                return Err(error);
            }
            ending = ending => match ending {
                Ending::Interrupt => {
                    info!("handing over to other nodes; Ctrl-C again stops at once");
                    let impatience = signals::ending()?;
                    tokio::select! {
                        () = node.hand_over() => {}
                        _ = impatience => {}
                    }
                    node.close().await;
                }
                Ending::Terminate => {
                    info!("leaving the instances running, for the next daemon to adopt");
                    node.leave_running().await;
                }
            },
        }
        Ok(())
    }

    #[cfg(feature = "vm")]
    async fn vm_runtime(&self) -> Option<Arc<dyn Runtime>> {
        let libvirt = bourse_node::runtime::vm::Libvirt::connect(&self.vm).await;
        Some(Arc::new(libvirt.inspect_err(|error| info!("not offering VMs: {error:#}")).ok()?))
    }

    #[cfg(not(feature = "vm"))]
    async fn vm_runtime(&self) -> Option<Arc<dyn Runtime>> {
        None
    }
}

fn cores(text: &str) -> Result<Cores> {
    let cores: f64 = text.parse().context("write a number of cores, such as 4 or 0.5")?;
    ensure!((0.05..=100_000.0).contains(&cores), "a node sells from 0.05 to 100,000 cores");
    Ok(Cores(cores))
}

pub fn label(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("write a label as key=value, such as zone=a")?;
    ensure!(!key.trim().is_empty(), "a label needs a key, as in zone=a");
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

fn mount(text: &str) -> Result<(String, PathBuf)> {
    let (name, path) = text.split_once('=').context("write a mount as name=path, such as uploads=/mnt/uploads")?;
    let (name, path) = (name.trim(), path.trim());
    ensure!(is_mount_name(name), "a mount's name has only lower-case letters, digits and `_`");
    let folder = std::fs::canonicalize(path).ok().filter(|folder| folder.is_dir());
    Ok((name.to_owned(), folder.with_context(|| format!("{path} is not a folder"))?))
}
