//! What machines need of libvirt beyond what any guest does.

pub mod disk;
mod gate;
mod hardware;
mod migration;
mod snapshot;
pub mod stall;
mod tunnel;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use bourse_protocol::InstanceId;
use virt::connect::Connect;
use virt::domain::Domain;
use virt::sys;

use super::{Libvirt, domain, overlay};
use crate::runtime::{Hypervisor, Inbound, Launch, Outbound};

/// For a step that copies a whole disk.
pub const COPY_PATIENCE: Duration = Duration::from_secs(24 * 3600);

#[async_trait]
impl Hypervisor for Libvirt {
    fn folder(&self) -> &Path {
        self.store.root()
    }

    async fn has(&self, guest: InstanceId) -> Result<bool> {
        let runs = self.link.another().call(move |connect| Ok(domain::find(connect, guest)?.is_some())).await?;
        Ok(runs || self.store.folder(guest).exists())
    }

    async fn send(&self, launch: &Launch, wire: &mut Outbound) -> Result<()> {
        self.migrate_out(launch, wire).await
    }

    async fn receive(&self, launch: &Launch, wire: &mut Inbound) -> Result<PathBuf> {
        self.migrate_in(launch, wire).await
    }

    async fn abort(&self, guest: InstanceId) -> Result<()> {
        self.link.another().call(move |connect| abort_job(&running(connect, guest)?)).await
    }

    async fn wake(&self, guest: InstanceId) -> Result<()> {
        let wake = move |connect: &Connect| {
            let Some(domain) = domain::find(connect, guest)? else { return Ok(()) };
            abort_job(&domain)?;
            if is_paused(&domain)? {
                domain.resume()?;
            } else {
                snapshot::thaw(&domain);
            }
            Ok(())
        };
        self.link.another().call(wake).await
    }

    async fn snapshot(&self, disk: &Path, guest: Option<InstanceId>, copy: &Path) -> Result<()> {
        let (disk, copy) = (disk.to_owned(), copy.to_owned());
        let take = move |connect: &Connect| match guest.map(|id| domain::find(connect, id)).transpose()?.flatten() {
            Some(domain) => snapshot::take(&domain, &copy),
            // This takes QEMU's lock on the disk, so it neither reads one that is in use nor lets a guest start.
            None => overlay::check_base(&disk).and_then(|()| disk::convert(&disk, "qcow2", &copy)),
        };
        self.link.another().call_within(COPY_PATIENCE, take).await
    }

    async fn disk_traffic(&self, guest: InstanceId) -> Result<u64> {
        let read = move |connect: &Connect| Ok(running(connect, guest)?.get_block_stats("vda")?);
        let counts = self.link.another().call(read).await?;
        Ok((counts.rd_bytes + counts.wr_bytes).try_into()?)
    }
}

fn running(connect: &Connect, guest: InstanceId) -> Result<Domain> {
    domain::find(connect, guest)?.context("its guest has ended")
}

pub fn is_paused(domain: &Domain) -> Result<bool> {
    Ok(domain.get_state()?.0 == sys::VIR_DOMAIN_PAUSED)
}

fn has_job(domain: &Domain) -> Result<bool> {
    Ok(domain.get_job_info()?.r#type.cast_unsigned() != sys::VIR_DOMAIN_JOB_NONE)
}

/// Ends a move or a snapshot, if one is under way.
pub fn abort_job(domain: &Domain) -> Result<()> {
    if has_job(domain)? {
        // SAFETY: the pointer is valid while `domain` is. The `virt` crate has no wrapper for it.
        #[expect(unsafe_code)]
        checked(unsafe { sys::virDomainAbortJob(domain.as_ptr()) })?;
    }
    Ok(())
}

fn checked(status: std::ffi::c_int) -> Result<()> {
    if status < 0 { Err(virt::error::Error::last_error().into()) } else { Ok(()) }
}
