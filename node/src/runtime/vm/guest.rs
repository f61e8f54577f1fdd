//! A running guest.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use bourse_protocol::{Cores, Grant, InstanceId, Mib, Resources, Usage};
use nix::unistd::Pid;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::warn;
use virt::connect::Connect;
use virt::sys;

use super::balloon::{Balloon, Reading};
use super::cpu::{self, Allowance, CpuLimits};
use super::host::Host;
use super::link::Link;
use super::machine::stall::{self, Stall};
use super::store::Store;
use super::{backlog, domain, machine, qemu};
use crate::runtime::{Ending, GRACE, Instance, Launch, Observation};

/// A database may have much to write out.
const MACHINE_GRACE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(500);

pub struct Guest {
    id: InstanceId,
    qemu: Arc<OnceLock<Pid>>,
    link: Link,
    store: Store,
    overhead: Mib,
    max_memory: Mib,
    is_machine: bool,
    stall: Stall,
    allowance: watch::Sender<Allowance>,
    balloon: Balloon,
}

enum Seen {
    Running { cpu_time: Duration, memory: Reading, stalled: bool },
    Ended(&'static str),
}

impl Guest {
    pub fn new(launch: &Launch, host: Host, store: &Store, link: Link) -> Self {
        let spec = &launch.app.spec;
        let (allowance, allowances) = watch::channel(Allowance { grant: launch.grant, ceiling: Cores(f64::MAX) });
        tokio::spawn(cpu::follow(link.another(), launch.id, CpuLimits::new(host, spec), allowances));
        let (id, address) = (launch.id, launch.address);
        let qemu = Arc::new(OnceLock::new());
        let found = qemu.clone();
        tokio::task::spawn_blocking(move || {
            let pid = qemu::find(id).context("its QEMU is not among this machine's processes");
            if let Err(error) = pid.and_then(|pid| backlog::deepen(*found.get_or_init(|| pid), address)) {
                warn!(instance = %id, "bursts of connections to it may be delayed: {error:#}");
            }
        });
        Self {
            id,
            qemu,
            link,
            store: store.clone(),
            overhead: host.overhead(),
            max_memory: spec.max_memory,
            is_machine: spec.machine.is_some(),
            stall: Stall::default(),
            allowance,
            balloon: Balloon::default(),
        }
    }

    async fn move_balloon(&mut self, target: Mib) -> Result<()> {
        let id = self.id;
        let moved = self.link.call(move |connect| {
            Ok(domain::find(connect, id)?.context("it has ended")?.set_memory(target.bytes() / 1024)?)
        });
        moved.await.context("cannot move its balloon")?;
        self.balloon.moved_to(target);
        Ok(())
    }
}

#[async_trait]
impl Instance for Guest {
    /// The balloon follows at the next `observe`, which knows how far it can safely go.
    async fn resize(&mut self, grant: Grant) -> Result<()> {
        self.allowance.send_modify(|allowance| allowance.grant = grant);
        Ok(())
    }

    /// Only CPU is capped: a guest takes memory past its grant only when it would otherwise kill something.
    async fn cap(&mut self, ceiling: Resources) -> Result<()> {
        self.allowance.send_modify(|allowance| allowance.ceiling = ceiling.cpu);
        Ok(())
    }

    async fn observe(&mut self) -> Result<Observation> {
        let (id, overhead, is_machine) = (self.id, self.overhead, self.is_machine);
        let (cpu_time, memory) = match self.link.call(move |connect| look(connect, id, overhead, is_machine)).await? {
            Seen::Running { cpu_time, memory, stalled } => {
                if stalled {
                    self.stall.retry(&self.link, id).await?;
                }
                (cpu_time, memory)
            }
            Seen::Ended(how) => return Ok(Observation::Ended(Ending::Other(how.to_owned()))),
        };
        let granted = self.allowance.borrow().grant.memory.min(self.max_memory);
        let estimate = self.balloon.estimate(memory, granted);
        if let Some(target) = estimate.target {
            self.move_balloon(target).await?;
        }
        let (working_set, memory_held) = (estimate.working_set, estimate.held);
        Ok(Observation::Running(Usage { cpu_time, working_set, memory_held, ..Usage::default() }))
    }

    fn processes(&self) -> Vec<Pid> {
        self.qemu.get().copied().filter(|pid| qemu::runs(*pid, self.id)).into_iter().collect()
    }

    async fn stop(self: Box<Self>) -> Result<()> {
        let Self { id, link, store, allowance, is_machine, .. } = *self;
        drop(allowance);
        // A guest that is still booting misses the power button, so press it until it goes.
        let press = move |connect: &Connect| {
            let Some(domain) = domain::find(connect, id)? else { return Ok(false) };
            // One that is arriving has no job to abort, and is paused.
            _ = machine::abort_job(&domain);
            // There may be room again in time for it to shut down.
            if is_machine && stall::is_stalled(&domain)? {
                stall::resume_if_stalled(&domain)?;
                _ = domain.shutdown_flags(sys::VIR_DOMAIN_SHUTDOWN_ACPI_POWER_BTN);
                return Ok(true);
            }
            Ok(!machine::is_paused(&domain)?
                && domain.shutdown_flags(sys::VIR_DOMAIN_SHUTDOWN_ACPI_POWER_BTN).map(|_| true)?)
        };
        let _ = timeout(if is_machine { MACHINE_GRACE } else { GRACE }, async {
            // A machine is worth waiting for libvirt to come back.
            while link.call(press).await.unwrap_or(is_machine) {
                sleep(POLL).await;
            }
        })
        .await;
        // A QEMU that hangs holds up this link, but can still be destroyed through another.
        remove(&link.another(), &store, id).await
    }
}

/// Destroys a domain and its files. It waits for as long as libvirt is away, since the guest holds its memory till then.
pub async fn remove(link: &Link, store: &Store, instance: InstanceId) -> Result<()> {
    let mut failures = 0;
    while let Err(error) = link.call(move |connect| domain::destroy(connect, instance)).await {
        failures += 1;
        // The first may only mean that the guest was already on its way out.
        if failures == 2 {
            warn!(%instance, "waiting to remove its guest: {error:#}");
        }
        sleep(POLL).await;
    }
    let store = store.clone();
    tokio::task::spawn_blocking(move || store.clear(instance)).await?
}

fn look(connect: &Connect, instance: InstanceId, overhead: Mib, is_machine: bool) -> Result<Seen> {
    let Some(domain) = domain::find(connect, instance)? else {
        return Ok(Seen::Ended("the guest powered off, rebooted or crashed"));
    };
    let stalled = stall::is_stalled(&domain)?;
    if stalled && !is_machine {
        return Ok(Seen::Ended("the guest cannot write to its disk; the node's may be full"));
    }
    let memory = Reading::take(&domain, overhead)?;
    // Last, so that it is fresh: the other calls may wait for a busy QEMU.
    let cpu_time = Duration::from_nanos(domain.get_info()?.cpu_time);
    Ok(Seen::Running { cpu_time, memory, stalled })
}
