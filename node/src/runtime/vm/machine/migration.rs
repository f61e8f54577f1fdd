//! A live move: libvirt's migration, with the disk, through a tunnel.
//!
//! The leaving side tells the size of the disk. The arriving side makes an empty one, and tells what differs in its
//! description of the guest. The leaving side then drives both libvirtds, and says when they have finished.

use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bourse_protocol::{InstanceId, Lane};
use virt::connect::Connect;
use virt::domain::MigrateParameters;
use virt::sys;

use super::tunnel::{Tunnel, qemu_user};
use super::{COPY_PATIENCE, disk, is_paused, running};
use crate::machines::{answer, virtual_size};
use crate::runtime::vm::launcher::Launcher;
use crate::runtime::vm::link::Connection;
use crate::runtime::vm::store::DISK;
use crate::runtime::vm::{Libvirt, domain};
use crate::runtime::{Inbound, Launch, Outbound};

/// For the arriving side to fetch a kernel.
const PREPARATION: Duration = Duration::from_secs(300);
/// For libvirt to notice that its connections have been cut.
const UNWINDING: Duration = Duration::from_secs(30);
/// The copy stays paused. A guest that writes to its memory or disk faster than they can be copied is slowed.
const FLAGS: u32 = sys::VIR_MIGRATE_LIVE
    | sys::VIR_MIGRATE_PAUSED
    | sys::VIR_MIGRATE_NON_SHARED_DISK
    | sys::VIR_MIGRATE_NON_SHARED_SYNCHRONOUS_WRITES
    | sys::VIR_MIGRATE_AUTO_CONVERGE
    | sys::VIR_MIGRATE_ABORT_ON_ERROR;

impl Libvirt {
    pub(super) async fn migrate_out(&self, launch: &Launch, wire: &mut Outbound) -> Result<()> {
        let (link, guest) = (self.link.another(), launch.id);
        let mut tunnel = Tunnel::open(link.uri(), guest, link.call(qemu_user).await?)?;
        let listeners = tunnel.listen()?;
        wire.control.send(&Ok::<_, String>(virtual_size(&self.store.folder(guest).join(DISK))?)).await?;
        let theirs: Vec<String> = answer(&mut wire.control, PREPARATION).await?;

        let edits = self.surroundings(launch)?.into_iter().zip(theirs).collect();
        let uris = [Lane::Libvirt, Lane::Memory, Lane::Disk].map(|lane| tunnel.uri(lane));
        let mut migration = pin!(link.call_within(COPY_PATIENCE, move |connect| migrate(connect, guest, edits, uris)));
        tokio::select! {
            migrated = &mut migration => migrated?,
            Err(error) = tunnel.carry_out(listeners, &wire.dial) => {
                drop(tunnel);
                // It may have finished just then.
                tokio::time::timeout(UNWINDING, migration).await.ok().and_then(Result::ok).ok_or(error)?;
            }
        }
        Ok(wire.control.send(&Ok::<(), String>(())).await?)
    }

    pub(super) async fn migrate_in(&self, launch: &Launch, wire: &mut Inbound) -> Result<PathBuf> {
        let (link, guest) = (self.link.another(), launch.id);
        let size: u64 = answer(&mut wire.control, PREPARATION).await?;
        let mut tunnel = Tunnel::open(link.uri(), guest, link.call(qemu_user).await?)?;
        let file = self.store.folder(guest).join(DISK);
        Launcher::new(launch, self.host, &self.store)?.prepare(&link).await?;
        blocking(&file, move |file| disk::create(&file, size)).await?;
        wire.control.send(&Ok::<_, String>(self.surroundings(launch)?)).await?;

        tokio::select! {
            finished = answer::<()>(&mut wire.control, COPY_PATIENCE) => finished?,
            Err(error) = tunnel.carry_in(&mut wire.lanes) => return Err(error),
        }
        ensure!(link.call(move |connect| is_paused(&running(connect, guest)?)).await?, "its guest is not paused");
        blocking(&file, |file| Ok(std::fs::File::open(file)?.sync_all()?)).await?;
        Ok(file)
    }

    /// The pieces of a guest's description that depend on its node.
    fn surroundings(&self, launch: &Launch) -> Result<Vec<String>> {
        let [log, network, ..] = Launcher::new(launch, self.host, &self.store)?.particulars.clone();
        Ok(vec![log, network, domain::path(&self.store.folder(launch.id))?])
    }
}

fn migrate(connect: &Connect, guest: InstanceId, edits: Vec<(String, String)>, uris: [String; 3]) -> Result<()> {
    let (domain, [libvirt, memory, disk]) = (running(connect, guest)?, uris);
    let xml = domain.get_xml_desc(sys::VIR_DOMAIN_XML_MIGRATABLE | sys::VIR_DOMAIN_XML_SECURE)?;
    let parameters = MigrateParameters {
        dest_xml: Some(edits.iter().fold(xml, |xml, (ours, theirs)| xml.replace(ours, theirs))),
        uri: Some(memory),
        disks_uri: Some(disk),
        ..MigrateParameters::default()
    };
    let other = Connection::open(&libvirt).ok().context("cannot reach its libvirt")?;
    Ok(domain.migrate3(&other.0, parameters, FLAGS).map(drop)?)
}

async fn blocking(file: &std::path::Path, work: impl FnOnce(PathBuf) -> Result<()> + Send + 'static) -> Result<()> {
    let file = file.to_owned();
    tokio::task::spawn_blocking(move || work(file)).await?
}
