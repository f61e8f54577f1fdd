//! Machines' disks in a backup: a qcow2 file for each, which QEMU's own tools can read too.

use std::fs;
use std::path::{Path, PathBuf};

use bourse_mesh::{Channel, bulk, disk};
use bourse_protocol::{
    AppName, AppSpec, Change, ContentId, MACHINES_SERVICE, MachineRequest, MemberId, Program, SnapshotPermit,
};
use bourse_store::Parcel;
use serde::{Deserialize, Serialize};

use crate::{Connection, Error, Result, Transfer, View};

pub(crate) const MACHINES: &str = "machines";

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    /// The hash of its file.
    content: ContentId,
}

fn file(folder: &Path, machine: &AppName) -> PathBuf {
    folder.join(MACHINES).join(format!("{machine}.qcow2"))
}

async fn read(file: &Path) -> Result<Parcel> {
    let file = file.to_owned();
    Ok(bourse_mesh::aside(move || Parcel::file(&file, |_, _| ())).await?)
}

/// An older node hangs up when it is asked for a challenge, and takes a permit that has none.
async fn challenged_call(cluster: &Connection, node: MemberId) -> Result<(Channel, Option<u64>)> {
    let mut channel = cluster.client.call(node, MACHINES_SERVICE).await?;
    if channel.send(&MachineRequest::Challenge).await.is_ok()
        && let Ok(Ok(challenge)) = channel.receive::<std::result::Result<u64, String>>().await
    {
        return Ok((channel, Some(challenge)));
    }
    Ok((cluster.client.call(node, MACHINES_SERVICE).await?, None))
}

impl Snapshot {
    pub(crate) fn content(&self) -> ContentId {
        self.content
    }

    /// Also returns the change that tells the cluster of it.
    pub(crate) async fn take(
        cluster: &Connection,
        view: &View,
        machine: &AppName,
        folder: &Path,
    ) -> std::result::Result<(Self, Change), String> {
        let (disk, node) = view.whereabouts(machine).ok_or("it has no disk yet")?;
        if !view.holds(node, machine) {
            return Err(format!("its disk is on {}, which does not answer", view.name_of(node)));
        }
        let (path, at, charter) = (file(folder, machine), jiff::Timestamp::now(), disk.charter);
        let fetch = async || -> std::result::Result<_, Box<dyn std::error::Error + Send + Sync>> {
            let (mut channel, challenge) = challenged_call(cluster, node).await?;
            let permit = cluster.key.as_ref().ok_or(Error::ReadOnly)?.sign(&SnapshotPermit { disk, challenge });
            channel.send(&MachineRequest::Snapshot { permit }).await?;
            channel.receive::<std::result::Result<(), String>>().await??;
            disk::create_dir(&folder.join(MACHINES))?;
            disk::replace(&path, &[])?;
            bulk::receive(&mut channel, &path).await?;
            Ok(read(&path).await?.id())
        };
        let content = fetch().await.inspect_err(|_| _ = fs::remove_file(&path)).map_err(|error| error.to_string())?;
        Ok((Self { content }, Change::NoteBackup { app: machine.clone(), charter, at }))
    }

    /// Ships it to the cluster, and makes it the image of `spec`.
    pub(crate) async fn ship(
        &self,
        cluster: &Connection,
        view: &View,
        (machine, spec): (&AppName, &mut AppSpec),
        folder: &Path,
        progress: &(impl Fn(&Path, Transfer) + Sync),
    ) -> Result<()> {
        let path = file(folder, machine);
        let parcel = read(&path).await?;
        if parcel.id() != self.content {
            return Err(Error::Backup { folder: path, why: "it is damaged, or was changed after the backup".into() });
        }
        let shipped =
            cluster.shipper(&view.survey.roster)?.ship(self.content, Some(&parcel), &|it| progress(&path, it)).await;
        shipped.map_err(|cause| Error::Unshipped { what: path.clone(), cause })?;
        set_image(spec, Some(self.content));
        Ok(())
    }
}

pub(crate) fn image(spec: &AppSpec) -> Option<ContentId> {
    let Program::Vm(vm) = &spec.program else { return None };
    ContentId::of(vm.image.as_ref()?)
}

pub(crate) fn set_image(spec: &mut AppSpec, image: Option<ContentId>) {
    if let (Some(_), Program::Vm(vm)) = (&spec.machine, &mut spec.program) {
        vm.image = image.map(ContentId::to_source);
    }
}
