//! Answering calls.

use std::sync::Arc;

use bourse_mesh::{Call, Channel, within};
use bourse_protocol::{ContentId, Signed};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::{debug, info, warn};

use super::{Depot, Lease};
use crate::copies::CANDIDATES;
use crate::wire::{Meter, PATIENCE, Permit, Request, Wire};
use crate::{Error, Parcel, Result, transfer};
use bourse_mesh::aside;

impl Depot {
    pub(super) async fn serve(self: &Arc<Self>, mut calls: mpsc::Receiver<Call>) {
        let mut answers = JoinSet::new();
        loop {
            tokio::select! {
                Some(call) = calls.recv() => drop(answers.spawn(self.clone().answer(call.channel))),
                Some(answered) = answers.join_next() => match answered {
                    Ok(Err(error)) if error.is_full_disk() => warn!("cannot store files: {error}"),
                    Ok(Err(error)) => debug!("{error}"),
                    _ => {}
                },
                else => return,
            }
        }
    }

    async fn answer(self: Arc<Self>, mut channel: Channel) -> Result<()> {
        let request = within(PATIENCE, channel.receive()).await?;
        let (mut wire, meter) = (Wire::new(channel), Meter::default());
        let outcome = match request {
            Request::Put { id, permit } => match self.admit(id, Some(permit)).await {
                Ok(lease) => match wire.mouth.during(&meter, lease.0.turn_to_fill()).await {
                    Some(turn) => return turn.fill(&mut wire, &meter).await.inspect(|()| info!("received {id}")),
                    None => Ok(()),
                },
                Err(refusal) => Err(refusal),
            },
            Request::Keep { id, permit, from } => {
                let keep = async { self.fetch(&self.admit(id, permit).await?.0, from, CANDIDATES, &meter).await };
                wire.mouth.during(&meter, keep).await
            }
            Request::Get { id } => match wire.mouth.during(&meter, self.take_down(id)).await {
                Ok((lease, parcel)) => return hand_over(wire, &lease, &parcel).await,
                Err(missing) => Err(missing),
            },
        };
        wire.conclude(&outcome).await;
        outcome
    }

    /// Only what an administrator has signed for, in a permit or a manifest, takes up room.
    async fn admit(&self, id: ContentId, permit: Option<Signed<Permit>>) -> Result<Lease> {
        let Some(permit) = permit else {
            let known = self.slot(id).is_some() || self.wanted().await.kept.contains(&id);
            return known.then(|| self.lease(id)).ok_or(Error::NotPermitted);
        };
        if self.mesh.consult(|ledger| ledger.admin_statement(&permit)).is_none_or(|permit| permit.id != id) {
            return Err(Error::NotPermitted);
        }
        let lease = self.lease(id);
        lease.0.spare();
        Ok(lease)
    }

    async fn take_down(&self, id: ContentId) -> Result<(Lease, Parcel)> {
        let slot = self.slot(id).ok_or(Error::Missing(id))?;
        if !slot.is_whole().await {
            return Err(Error::Missing(id));
        }
        let folder = self.folder.clone();
        match aside(move || Parcel::downloaded(&folder, id)).await {
            Ok(parcel) => Ok((Lease(slot), parcel)),
            Err(error) => {
                slot.doubt().await;
                Err(error)
            }
        }
    }
}

async fn hand_over(mut wire: Wire, lease: &Lease, parcel: &Parcel) -> Result<()> {
    wire.conclude(&Ok(())).await;
    let outcome = transfer::send(&mut wire, parcel, |_, _| ()).await;
    if outcome.as_ref().is_err_and(Error::suggests_damage) {
        lease.0.doubt().await;
    }
    outcome.map(drop)
}
