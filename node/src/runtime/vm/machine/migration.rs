//! A live move: libvirt's migration, with the disk, through a tunnel.
//!
//! The leaving side tells the size of the disk, and the arriving side makes an empty one. The leaving side then drives both
//! libvirtds, and says when they have finished.

use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bourse_protocol::{InstanceId, Lane};
use tokio::time::timeout;
use virt::connect::Connect;
use virt::domain::MigrateParameters;

use super::gate::{FLAGS, Gate};
use super::tunnel::{Tunnel, qemu_user};
use super::{COPY_PATIENCE, disk, is_paused, running};
use crate::machines::{accept, answer, virtual_size};
use crate::runtime::vm::launcher::Launcher;
use crate::runtime::vm::link::Connection;
use crate::runtime::vm::store::DISK;
use crate::runtime::vm::{Libvirt, domain};
use crate::runtime::{Hypervisor, Inbound, Launch, Outbound};

/// For the arriving side to fetch a kernel.
const PREPARATION: Duration = Duration::from_secs(300);
/// For libvirt to notice that its connections have been cut.
const UNWINDING: Duration = Duration::from_secs(30);
/// For the arriving side to say why it gave up.
const LAST_WORD: Duration = Duration::from_millis(200);

impl Libvirt {
    pub(super) async fn migrate_out(&self, launch: &Launch, wire: &mut Outbound) -> Result<()> {
        let (link, guest) = (self.link.another(), launch.id);
        let mut tunnel = Tunnel::open(link.uri(), guest, link.call(qemu_user).await?)?;
        let listeners = tunnel.listen()?;
        wire.control.send(&Ok::<_, String>(virtual_size(&self.store.folder(guest).join(DISK))?)).await?;
        answer::<()>(&mut wire.control, PREPARATION).await?;

        let uris = [Lane::Libvirt, Lane::Memory, Lane::Disk].map(|lane| tunnel.uri(lane));
        let mut migration = pin!(link.call_within(COPY_PATIENCE, move |connect| migrate(connect, guest, uris)));
        let outcome = tokio::select! {
            migrated = &mut migration => migrated,
            Err(error) = tunnel.carry_out(listeners, &wire.dial) => {
                drop(tunnel);
                _ = self.abort(guest).await;
                // It may have finished just then.
                timeout(UNWINDING, migration).await.ok().and_then(Result::ok).ok_or(error)
            }
        };
        if let Err(error) = outcome {
            let theirs = timeout(LAST_WORD, wire.control.receive::<Result<(), String>>()).await;
            return Err(if let Ok(Ok(Err(why))) = theirs { anyhow!(why) } else { error });
        }
        accept(&mut wire.control).await
    }

    pub(super) async fn migrate_in(&self, launch: &Launch, wire: &mut Inbound) -> Result<PathBuf> {
        let (link, guest) = (self.link.another(), launch.id);
        let size: u64 = answer(&mut wire.control, PREPARATION).await?;
        let mut tunnel = Tunnel::open(link.uri(), guest, link.call(qemu_user).await?)?;
        let file = self.store.folder(guest).join(DISK);
        let launcher = Launcher::new(launch, self.host, &self.store)?;
        launcher.prepare(&link).await?;
        blocking(&file, move |file| disk::create(&file, size)).await?;
        let gate = Gate {
            name: domain::name(&launch.app.name, guest),
            xml: launcher.xml.clone(),
            memory_uri: tunnel.uri(Lane::Memory),
            disk_uri: tunnel.uri(Lane::Disk),
        };
        accept(&mut wire.control).await?;

        tokio::select! {
            finished = answer::<()>(&mut wire.control, COPY_PATIENCE) => finished?,
            Err(error) = tunnel.carry_in(&mut wire.lanes, gate) => return Err(error),
        }
        ensure!(link.call(move |connect| is_paused(&running(connect, guest)?)).await?, "its guest is not paused");
        blocking(&file, |file| Ok(std::fs::File::open(file)?.sync_all()?)).await?;
        Ok(file)
    }
}

fn migrate(connect: &Connect, guest: InstanceId, uris: [String; 3]) -> Result<()> {
    let (domain, [libvirt, memory, disk]) = (running(connect, guest)?, uris);
    let parameters = MigrateParameters { uri: Some(memory), disks_uri: Some(disk), ..MigrateParameters::default() };
    let other = Connection::open(&libvirt).ok().context("cannot reach its libvirt")?;
    Ok(domain.migrate3(&other.0, parameters, FLAGS).map(drop)?)
}

async fn blocking(file: &std::path::Path, work: impl FnOnce(PathBuf) -> Result<()> + Send + 'static) -> Result<()> {
    let file = file.to_owned();
    tokio::task::spawn_blocking(move || work(file)).await?
}
