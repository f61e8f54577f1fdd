//! The `vm` runtime: a transient libvirt domain for each instance, resized while it runs.

mod backlog;
mod balloon;
mod cpu;
mod domain;
mod guest;
mod host;
mod launcher;
mod link;
mod machine;
mod options;
mod overlay;
mod qemu;
mod saved;
mod seed;
mod store;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use bourse_protocol::RuntimeTerms;
use futures::TryFutureExt;
pub use options::{Accelerator, Options};
use tracing::{info, warn};
use virt::connect::Connect;

use self::guest::Guest;
use self::host::Host;
use self::launcher::Launcher;
use self::link::Link;
use self::store::Store;
use super::{Hypervisor, Instance, Launch, Runtime};

/// A new libvirtd first asks every QEMU on the machine what it can do.
const PROBE_PATIENCE: Duration = Duration::from_secs(60);
const CHECK_EVERY: Duration = Duration::from_secs(2);

pub struct Libvirt {
    link: Link,
    host: Host,
    store: Store,
    answering: Arc<AtomicBool>,
}

impl Libvirt {
    /// Fails, with the reason, if this machine cannot run guests.
    pub async fn connect(options: &Options) -> Result<Self> {
        let (link, accelerator) = (Link::new(options.uri()), options.accelerator);
        let host = link.call_within(PROBE_PATIENCE, move |connect| Host::probe(connect, accelerator)).await?;
        let store = Store::open(options.dir()?)?;
        info!("VMs run through {} with {}", options.uri(), if host.kvm { "KVM" } else { "software emulation" });
        let answering = Arc::new(AtomicBool::new(true));
        tokio::spawn(watch_over(link.another(), Arc::downgrade(&answering)));
        Ok(Self { link, host, store, answering })
    }
}

async fn check(link: &Link) -> Result<()> {
    // A connection to a libvirtd that has since restarted only shows it by failing.
    let answers = |connect: &Connect| Ok(connect.num_of_domains().map(drop)?);
    link.call(answers).or_else(|_| link.call(answers)).await
}

/// Keeps `answering` true to life, until the runtime is dropped.
async fn watch_over(link: Link, answering: Weak<AtomicBool>) {
    loop {
        let outcome = check(&link).await;
        let Some(was) = answering.upgrade().map(|answering| answering.swap(outcome.is_ok(), Ordering::Relaxed)) else {
            return;
        };
        match outcome {
            Ok(()) if !was => info!("libvirt answers again"),
            Err(error) if was => warn!("taking on no more VMs for now: {error:#}"),
            _ => {}
        }
        tokio::time::sleep(CHECK_EVERY).await;
    }
}

#[async_trait]
impl Runtime for Libvirt {
    fn terms(&self) -> RuntimeTerms {
        self.host.terms()
    }

    fn is_answering(&self) -> bool {
        self.answering.load(Ordering::Relaxed)
    }

    fn hypervisor(self: Arc<Self>) -> Option<Arc<dyn Hypervisor>> {
        Some(self)
    }

    async fn start(&self, launch: &Launch) -> Result<Box<dyn Instance>> {
        let launcher = Launcher::new(launch, self.host, &self.store)?;
        // Until something has been asked of libvirt, a failure need not wait for it to come back.
        check(&self.link).await?;
        let link = self.link.another();
        if let Err(error) = launcher.start(&link).await {
            guest::remove(&link, &self.store, launch.id).await?;
            return Err(error);
        }
        Ok(Box::new(Guest::new(launch, self.host, &self.store, link)))
    }

    async fn adopt(&self, launch: &Launch) -> Result<Option<Box<dyn Instance>>> {
        let (link, id) = (self.link.another(), launch.id);
        // If libvirt does not answer, the guest may well be running.
        if let Ok(None) = link.call(move |connect| Ok(domain::find(connect, id)?.map(drop))).await {
            self.store.clear(id)?;
            return Ok(None);
        }
        Ok(Some(Box::new(Guest::new(launch, self.host, &self.store, link))))
    }
}
