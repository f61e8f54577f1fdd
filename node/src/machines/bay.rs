//! The slow work on machines: copying them out and in, waking them, and taking snapshots.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bourse_mesh::{Channel, Mesh, bulk, within};
use bourse_protocol::{AppName, DiskId, InstanceId, Lane, MACHINES_SERVICE, MachineRequest, MemberId, Passage};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, mpsc};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::disks::Disks;
use crate::runtime::{Hypervisor, Inbound, Launch, Outbound};

const ANSWER_TIME: Duration = Duration::from_secs(30);
/// For the other node to write out what it has been sent.
const SYNC_TIME: Duration = Duration::from_secs(120);
const RETRY: Duration = Duration::from_secs(1);
const PENDING_LANES: usize = 8;

/// Held by the one piece of work that may be done on a machine at a time.
pub type Turn = OwnedMutexGuard<()>;
type Lanes = mpsc::Sender<(Lane, Channel)>;

pub struct Bay {
    pub mesh: Mesh,
    pub hypervisor: Arc<dyn Hypervisor>,
    pub disks: Disks,
    turns: Mutex<BTreeMap<AppName, Arc<tokio::sync::Mutex<()>>>>,
    /// Held while a snapshot is written, so that no two count on the same free space.
    spare_room: tokio::sync::Mutex<()>,
    /// The guests that are arriving, and from where.
    tunnels: Mutex<BTreeMap<InstanceId, (MemberId, Lanes)>>,
}

/// A guest that the trader has admitted.
pub struct Reception {
    bay: Arc<Bay>,
    disk: DiskId,
    wire: Inbound,
    _turn: Turn,
}

impl Bay {
    pub fn open(mesh: Mesh, hypervisor: Arc<dyn Hypervisor>) -> Result<Self> {
        let disks = Disks::open(hypervisor.folder(), mesh.member().id)?;
        Ok(Self {
            mesh,
            hypervisor,
            disks,
            turns: Mutex::default(),
            spare_room: Default::default(),
            tunnels: Mutex::default(),
        })
    }

    pub fn turns(&self, machine: &AppName) -> Arc<tokio::sync::Mutex<()>> {
        let mut turns = self.turns.lock();
        turns.retain(|_, turn| Arc::strong_count(turn) > 1);
        turns.entry(machine.clone()).or_default().clone()
    }

    /// Keeps at it for as long as the hypervisor is away.
    pub async fn wake(&self, machine: &AppName, guest: InstanceId) {
        let _turn = self.turns(machine).lock_owned().await;
        for failures in 1.. {
            match self.hypervisor.wake(guest).await {
                Ok(()) => return,
                Err(error) if failures == 3 => warn!(%machine, "it may be paused, and cannot be woken yet: {error:#}"),
                Err(_) => {}
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    /// Returns once `to` has said that it has the whole disk safely.
    pub async fn send(
        &self,
        to: MemberId,
        passage: Passage,
        guest: Option<Launch>,
        recall: CancellationToken,
    ) -> Result<()> {
        let running = passage.guest;
        let recalled = async {
            recall.cancelled().await;
            // Only the hypervisor knows whether the guest can still carry on here, so the copy is left to fail by itself.
            while let Some(guest) = running {
                _ = self.hypervisor.abort(guest).await;
                tokio::time::sleep(RETRY).await;
            }
        };
        let outcome = tokio::select! {
            outcome = self.copy(to, passage, guest) => Some(outcome),
            () = recalled => None,
        };
        outcome.filter(|outcome| outcome.is_ok() || !recall.is_cancelled()).context("it was called off")?
    }

    async fn copy(&self, to: MemberId, passage: Passage, guest: Option<Launch>) -> Result<()> {
        let _turn = self.turns(&passage.disk.machine).lock_owned().await;
        let (file, _) = self.disks.find(&DiskId { epoch: passage.disk.epoch - 1, ..passage.disk.clone() })?;
        let mut control = request(&self.mesh, to, MachineRequest::Take(Box::new(passage))).await?;
        match guest {
            None => bulk::send(&mut control, &file).await.context("cannot send its disk")?,
            Some(launch) => {
                let (mesh, guest) = (self.mesh.clone(), launch.id);
                let dial = move |lane| {
                    let mesh = mesh.clone();
                    async move { request(&mesh, to, MachineRequest::Tunnel { guest, lane }).await }.boxed()
                };
                let mut wire = Outbound { control, dial: Box::new(dial) };
                self.hypervisor.send(&launch, &mut wire).await?;
                control = wire.control;
            }
        }
        answer(&mut control, SYNC_TIME).await
    }

    /// Takes in the disk of a machine that is not running.
    pub async fn receive(&self, disk: &DiskId, control: &mut Channel) -> Result<()> {
        accept(control).await?;
        let draft = self.disks.draft()?;
        bulk::receive(control, &draft).await?;
        self.disks.keep(&draft, disk)?;
        accept(control).await
    }

    pub fn expect(
        self: &Arc<Self>,
        from: MemberId,
        guest: InstanceId,
        disk: DiskId,
        call: (Channel, Turn),
    ) -> Reception {
        let (sender, lanes) = mpsc::channel(PENDING_LANES);
        let mut tunnels = self.tunnels.lock();
        tunnels.retain(|_, (_, lanes)| !lanes.is_closed());
        tunnels.insert(guest, (from, sender));
        Reception { bay: self.clone(), disk, wire: Inbound { control: call.0, lanes }, _turn: call.1 }
    }

    /// Only the node whose guest has been admitted has a way to the hypervisor, and only while that is arriving.
    pub fn lanes(&self, from: Option<MemberId>, guest: InstanceId) -> Result<Lanes> {
        let tunnels = self.tunnels.lock();
        let expected = tunnels.get(&guest).filter(|(seller, lanes)| Some(*seller) == from && !lanes.is_closed());
        Ok(expected.context("it expects no such guest")?.1.clone())
    }

    pub async fn snapshot(&self, disk: &DiskId, guest: Option<InstanceId>, to: &Path) -> Result<()> {
        let turn = tokio::time::timeout(ANSWER_TIME, self.turns(&disk.machine).lock_owned()).await;
        let _turn = turn.ok().context("it is being moved or backed up; try again later")?;
        let (file, length) = self.disks.find(disk)?;
        anyhow::ensure!(length > 0, "its disk has not been made yet");
        let _room = self.spare_room.lock().await;
        self.disks.check_room_to_copy(&file)?;
        self.hypervisor.snapshot(&file, guest, to).await
    }
}

impl Reception {
    /// Returns once the guest is here, paused, and its disk is safe. `delivery` brings all else that it needs.
    pub async fn complete(mut self, launch: &Launch, delivery: impl Future<Output = Result<()>>) -> Result<()> {
        let receive = async {
            accept(&mut self.wire.control).await?;
            delivery.await?;
            let file = self.bay.hypervisor.receive(launch, &mut self.wire).await?;
            self.bay.disks.keep(&file, &self.disk)?;
            accept(&mut self.wire.control).await
        };
        let outcome = receive.await;
        refuse_if_failed(&mut self.wire.control, &outcome).await;
        outcome.context("it did not arrive")
    }
}

async fn request(mesh: &Mesh, to: MemberId, request: MachineRequest) -> Result<Channel> {
    let mut channel = mesh.call(to, MACHINES_SERVICE).await?;
    channel.send(&request).await?;
    answer::<()>(&mut channel, ANSWER_TIME).await?;
    Ok(channel)
}

/// The other node's answer, or its reason for having none.
pub async fn answer<T: serde::de::DeserializeOwned>(channel: &mut Channel, patience: Duration) -> Result<T> {
    let answer = within(patience, channel.receive::<Result<T, String>>()).await;
    answer.context("the other node did not answer")?.map_err(|why| anyhow!(why))
}

pub async fn accept(channel: &mut Channel) -> Result<()> {
    Ok(channel.send(&Ok::<(), String>(())).await?)
}

pub async fn refuse_if_failed<T: Sync>(channel: &mut Channel, outcome: &Result<T>) {
    if let Err(error) = outcome {
        _ = within(ANSWER_TIME, channel.send(&Err::<(), _>(format!("{error:#}")))).await;
    }
}
