//! Answering other nodes and administrators about machines.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bourse_mesh::{Call, Channel, bulk, within};
use bourse_protocol::{DiskId, MachineRequest, MemberId, Passage, Role};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::bay::{Bay, Reception, accept, refuse_if_failed};
use super::{Guests, MachineEvent};

const REQUEST_TIME: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Desk {
    pub bay: Arc<Bay>,
    pub guests: Guests,
    pub events: mpsc::Sender<MachineEvent>,
}

/// The trader's answer to a passage. With a guest, the reception that is sent back becomes its instance.
pub type Admission = Result<Option<oneshot::Sender<Reception>>, String>;

impl Desk {
    pub async fn serve(self, mut calls: mpsc::Receiver<Call>) {
        let mut answers = JoinSet::new();
        while let Some(call) = calls.recv().await {
            while answers.try_join_next().is_some() {}
            answers.spawn(self.clone().answer(call));
        }
    }

    async fn answer(self, Call { from, mut channel }: Call) -> Result<()> {
        let outcome = match within(REQUEST_TIME, channel.receive()).await? {
            MachineRequest::Take(passage) => return self.take(from, *passage, channel).await,
            MachineRequest::Tunnel { guest, lane } => match self.bay.lanes(from, guest) {
                Ok(lanes) => {
                    accept(&mut channel).await?;
                    return lanes.send((lane, channel)).await.ok().context("the move is over");
                }
                Err(refusal) => Err(refusal),
            },
            MachineRequest::Challenge => match self.permitted_disk(&mut channel).await {
                Ok(disk) => return self.snapshot(&disk, channel).await,
                Err(refusal) => Err(refusal),
            },
            MachineRequest::Snapshot { .. } => {
                Err(anyhow!("the permit is not for this call; if this command is older than the node, upgrade it"))
            }
        };
        refuse_if_failed(&mut channel, &outcome).await;
        outcome
    }

    async fn take(&self, from: Option<MemberId>, passage: Passage, mut channel: Channel) -> Result<()> {
        let admit = async {
            let is_node = |id: &MemberId| self.bay.mesh.roster().get(*id).is_some_and(|it| it.role == Role::Node);
            let from = from.filter(is_node).context("only a node can send a machine")?;
            let turn = self.bay.turns(&passage.disk.machine).try_lock_owned();
            let turn = turn.ok().context("it is still busy with the last attempt")?;
            // Clearing up after a failure would then end the guest itself.
            if let Some(guest) = passage.guest.filter(|guest| !self.guests.has(*guest)) {
                let shared = self.bay.hypervisor.has(guest).await?;
                ensure!(!shared, "the two nodes share a libvirtd or a --vm-dir, so it can only move with --offline");
            }
            let (reply, admission) = oneshot::channel();
            _ = self.events.send(MachineEvent::Knock { from, passage: Box::new(passage.clone()), reply }).await;
            Ok((from, turn, admission.await?.map_err(|why| anyhow!(why))?))
        };
        let outcome = match admit.await {
            Ok((from, turn, keeper)) => match keeper.zip(passage.guest) {
                Some((keeper, guest)) => {
                    _ = keeper.send(self.bay.expect(from, guest, passage.disk, (channel, turn)));
                    return Ok(());
                }
                None => {
                    let received = self.bay.receive(&passage.disk, &mut channel).await;
                    _ = self.events.send(MachineEvent::Received(passage.disk.machine)).await;
                    received
                }
            },
            Err(refusal) => Err(refusal),
        };
        refuse_if_failed(&mut channel, &outcome).await;
        outcome
    }

    async fn permitted_disk(&self, channel: &mut Channel) -> Result<DiskId> {
        let challenge: u64 = rand::random();
        channel.send(&Ok::<_, String>(challenge)).await?;
        let MachineRequest::Snapshot { permit } = within(REQUEST_TIME, channel.receive()).await? else {
            bail!("a permit must follow a challenge");
        };
        let permit = self.bay.mesh.consult(|ledger| ledger.admin_statement(&permit));
        let permit = permit.context("only an administrator may read a disk")?;
        ensure!(permit.challenge == Some(challenge), "the permit is not for this call");
        Ok(permit.disk)
    }

    async fn snapshot(&self, disk: &DiskId, mut channel: Channel) -> Result<()> {
        let take = async {
            let copy = self.bay.disks.draft()?;
            self.bay.snapshot(disk, self.guests.using(disk), &copy).await.map(|()| copy)
        };
        let copy = take.await;
        refuse_if_failed(&mut channel, &copy).await;
        let copy = copy?;
        accept(&mut channel).await?;
        Ok(bulk::send(&mut channel, &copy).await?)
    }
}
