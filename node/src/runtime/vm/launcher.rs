//! Starts one guest: by booting it or, where its manifest allows, by resuming a saved one.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bourse_protocol::{Program, VmSpec};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};
use virt::connect::Connect;
use virt::domain::Domain;

use super::cpu::CpuLimits;
use super::domain::{self, Description};
use super::host::Host;
use super::link::Link;
use super::machine::COPY_PATIENCE;
use super::saved;
use super::store::Store;
use crate::health::{self, Health};
use crate::runtime::Launch;

/// For a step that may copy a whole image, or a guest's whole memory, and for a boot.
const PATIENCE: Duration = Duration::from_secs(600);
const POLL: Duration = Duration::from_millis(250);

pub struct Launcher {
    launch: Launch,
    vm: VmSpec,
    host: Host,
    store: Store,
    pub xml: String,
    particulars: [String; 4],
}

impl Launcher {
    pub fn new(launch: &Launch, host: Host, store: &Store) -> Result<Arc<Self>> {
        let spec = &launch.app.spec;
        let Program::Vm(vm) = &spec.program else { bail!("it is not a VM") };
        let SocketAddr::V4(address) = launch.address else { bail!("VMs need a node that listens on an IPv4 address") };
        let limits = CpuLimits::new(host, spec);
        let description = Description {
            host,
            instance: launch.id,
            app: &launch.app.name,
            vm,
            is_machine: spec.machine.is_some(),
            address,
            folder: &store.folder(launch.id),
            log: &launch.log(),
            memory: launch.grant.memory,
            max_memory: spec.max_memory,
            vcpus: limits.vcpus_for(launch.grant.cpu),
            max_vcpus: limits.max_vcpus,
        };
        let (xml, particulars) = (description.xml()?, description.particulars()?);
        Ok(Arc::new(Self { launch: launch.clone(), vm: vm.clone(), host, store: store.clone(), xml, particulars }))
    }

    /// After a failure the caller must remove what was made, through the same link.
    pub async fn start(self: &Arc<Self>, link: &Link) -> Result<()> {
        let key = self.prepare(link).await?;
        if self.vm.resume {
            match self.resume(link, key.clone()).await {
                Ok(()) => return Ok(()),
                Err(error) => warn!(app = %self.launch.app.name, "cannot resume a saved guest, so booting: {error:#}"),
            }
            self.store.forget(&key)?;
            self.step(link, |this, connect| domain::destroy(connect, this.launch.id)).await?;
            self.step(link, Self::furnish).await?;
        }
        self.step(link, Self::boot).await
    }

    pub async fn prepare(self: &Arc<Self>, link: &Link) -> Result<String> {
        let (this, patience) = (self.clone(), if self.launch.disk.is_some() { COPY_PATIENCE } else { PATIENCE });
        link.call_within(patience, move |connect| this.furnish(connect)).await
    }

    /// Returns a key that differs between any two guests that could not stand in for one another.
    fn furnish(&self, connect: &Connect) -> Result<String> {
        let app = &self.launch.app;
        let files = self.store.furnish(&self.launch, &self.vm)?;
        let versions = (connect.get_lib_version()?, connect.get_hyp_version()?);
        let limits = (app.spec.max_memory, app.spec.max_cpu);
        Ok(format!(
            "{:?}",
            (
                &app.name,
                app.revision,
                &self.vm,
                &self.launch.services,
                &self.launch.secret_env.0,
                files,
                limits,
                self.host,
                versions
            )
        ))
    }

    fn boot(&self, connect: &Connect) -> Result<()> {
        Domain::create_xml(connect, &self.xml, 0).context("libvirt cannot start it")?;
        Ok(())
    }

    async fn resume(self: &Arc<Self>, link: &Link, key: String) -> Result<()> {
        let entry = match self.store.cached(&key) {
            Some(entry) => entry,
            // No dispatcher knows of it yet, so what is saved has served nobody.
            None => {
                let began = Instant::now();
                self.step(link, Self::boot).await?;
                let patience = self.launch.app.spec.start_timeout.unwrap_or(PATIENCE);
                tokio::time::timeout(patience, self.healthy(link)).await.context("it never became healthy")??;
                info!(app = %self.launch.app.name, "booted in {:.1?}; saving it to resume from", began.elapsed());
                self.step(link, move |this, connect| this.save(connect, &key)).await?
            }
        };
        self.step(link, move |this, connect| {
            let id = this.launch.id;
            saved::resume(connect, id, &entry, &this.store.folder(id), &this.particulars)
        })
        .await
    }

    async fn healthy(self: &Arc<Self>, link: &Link) -> Result<()> {
        while !matches!(health::check(self.launch.address, &self.launch.app.spec, health::PATIENCE).await, Health::Fit)
        {
            self.step(link, |this, connect| this.domain(connect).map(drop)).await?;
            sleep(POLL).await;
        }
        Ok(())
    }

    fn save(&self, connect: &Connect, key: &str) -> Result<PathBuf> {
        let (domain, folder) = (self.domain(connect)?, self.store.folder(self.launch.id));
        self.store.cache(key, |entry| saved::save(&domain, &folder, &self.particulars, entry))
    }

    fn domain(&self, connect: &Connect) -> Result<Domain> {
        domain::find(connect, self.launch.id)?.context("the guest ended as it started")
    }

    async fn step<T: Send + 'static>(
        self: &Arc<Self>,
        link: &Link,
        step: impl FnOnce(&Self, &Connect) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = self.clone();
        link.call_within(PATIENCE, move |connect| step(&this, connect)).await
    }
}
