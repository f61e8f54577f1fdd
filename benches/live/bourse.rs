//! Bourse's side: a real cluster with default settings.

use std::net::SocketAddr;
use std::num::NonZero;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bourse_lab::{Browser, Cluster, Libvirtd, engine_socket, wait_for};
use tempfile::TempDir;
use tokio::task::JoinSet;

use crate::guests::keep_pinned;
use crate::hardware::Hardware;
use crate::programs::{MEMORY_MIB, Programs, Runtime};
use crate::workload::Workload;

#[derive(clap::Args)]
pub struct Options {
    /// Any build of Bourse [default: this one]
    #[arg(long, value_name = "PATH")]
    bourse: Option<PathBuf>,
    /// The clients spread their requests over this many. The replicas keep one HAProxy
    #[arg(long, default_value = "1")]
    dispatchers: NonZero<usize>,
}

/// Dropping it stops the cluster, and then what its guests ran under.
pub struct Bourse {
    pub dispatchers: Vec<SocketAddr>,
    cluster: Cluster,
    libvirtds: Vec<Libvirtd>,
    pinner: JoinSet<()>,
    libvirt_dir: TempDir,
}

impl Bourse {
    /// Returns once each application answers through each dispatcher.
    pub async fn start(
        options: &Options,
        hardware: &Hardware,
        programs: &Programs,
        workload: &Workload,
    ) -> Result<Self> {
        let binary = options.bourse.as_deref().unwrap_or(crate::BOURSE.as_ref());
        let mut bourse = Self {
            dispatchers: Vec::new(),
            cluster: Cluster::new(binary).await.with_context(|| format!("cannot run {}", binary.display()))?,
            libvirtds: Vec::new(),
            pinner: JoinSet::new(),
            libvirt_dir: programs.subfolder()?,
        };
        if programs.runtime == Runtime::Vm {
            bourse.pinner.spawn(keep_pinned(bourse.libvirt_dir.path().to_owned(), hardware.instance_cores.clone()));
        }
        for number in 1..=hardware.nodes {
            bourse.add_node(&format!("n{number}"), hardware, programs.runtime, workload.slots).await?;
        }
        for number in 1..=options.dispatchers.get() {
            bourse.dispatchers.push(bourse.cluster.dispatcher(&format!("d{number}"), "127.0.0.1:0").await?);
        }
        bourse.cluster.apply(&manifest(programs, workload), &[]).await?;
        for &dispatcher in &bourse.dispatchers {
            for app in &workload.apps {
                until_it_answers(dispatcher, &app.host()).await?;
            }
        }
        Ok(bourse)
    }

    async fn add_node(&mut self, name: &str, hardware: &Hardware, runtime: Runtime, slots: usize) -> Result<()> {
        let mut args =
            vec![format!("--cpu={:.3}", hardware.node_cpu()), format!("--memory={}MiB", slots * runtime.slot_mib())];
        if runtime == Runtime::Vm {
            let libvirtd = Libvirtd::start(&self.libvirt_dir.path().join(name)).await?;
            args.push(format!("--libvirt={}", libvirtd.uri()));
            args.push(format!("--vm-dir={}", libvirtd.vm_dir().display()));
            args.push("--accelerator=tcg".to_owned());
            self.libvirtds.push(libvirtd);
        }
        if runtime == Runtime::Container {
            self.cluster.use_engine(&engine_socket().await?);
        }
        let args: Vec<&str> = args.iter().map(String::as_str).collect();
        self.cluster.start(&[], "node", name, &args).await?;
        self.cluster.until(&format!("{name} to join"), |status| status.is_up(name)).await?;
        Ok(())
    }
}

/// It says nothing of workers, costs or load.
fn manifest(programs: &Programs, workload: &Workload) -> String {
    let mut text = String::new();
    for app in &workload.apps {
        let (name, host, priority, program) = (&app.name, app.host(), app.priority, programs.manifest(app));
        text += &format!(
            "[app.{name}]\nhosts = ['{host}']\npriority = {priority}\nmemory = '{MEMORY_MIB}MiB'\n{program}\n"
        );
    }
    text
}

async fn until_it_answers(dispatcher: SocketAddr, host: &str) -> Result<()> {
    wait_for(&format!("{host} to answer"), async || {
        let reply = Browser::new(dispatcher).get(host, "/").await?;
        ensure!(reply.status.is_success(), "it answers {}", reply.status);
        Ok(())
    })
    .await
}
