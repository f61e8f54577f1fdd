//! The administrator's end.

use std::path::Path;

use bourse_mesh::{AdminKey, Client};
use bourse_protocol::{ContentId, FEWEST_COPIES, MemberId, Roster, Signed};
use parking_lot::Mutex;

use crate::copies::{CANDIDATES, COPIES, blame, ranking, spread};
use crate::shelf::Shelf;
use crate::wire::{Meter, Permit, Request, SERVICE, Wire};
use crate::{Error, Parcel, Result, transfer};

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub enum Progress {
    Reading {
        done: u64,
        total: u64,
    },
    Sending {
        done: u64,
        total: u64,
    },
    /// From node to node; `done` is of the copy that is furthest on.
    Copying {
        done: u64,
        total: u64,
    },
}

#[derive(Debug)]
pub struct Receipt {
    /// The bytes of the files that the cluster lacked.
    pub sent: u64,
    pub copies: usize,
    /// Why there are fewer copies than there should be, if there are.
    pub troubles: Vec<String>,
}

pub struct Shipper<'a> {
    pub client: &'a Client,
    pub key: &'a AdminKey,
    pub roster: &'a Roster,
}

impl Shipper<'_> {
    /// Returns once `id` is durable on enough nodes. Without a `parcel`, some node must have it already.
    pub async fn ship(
        &self,
        id: ContentId,
        parcel: Option<&Parcel>,
        progress: &(impl Fn(Progress) + Sync),
    ) -> Result<Receipt> {
        let permit = self.key.sign(&Permit { id });
        let (first, sent) = self.land(id, &permit, parcel, progress).await?;
        let (total, furthest) = (parcel.map_or(0, Parcel::size), Mutex::new(0));
        let copying = |done: u64| {
            let mut furthest = furthest.lock();
            *furthest = done.max(*furthest);
            progress(Progress::Copying { done: *furthest, total });
        };
        let mut copies = spread(self.roster, id, |node| self.keep(node, id, &permit, Some(first), copying)).await;
        if copies.keepers.len() >= COPIES {
            copies.troubles.clear();
        } else if copies.keepers.len() < FEWEST_COPIES.min(self.roster.nodes().len()) {
            return Err(Error::TooFewCopies(copies.troubles));
        }
        Ok(Receipt { sent, copies: copies.keepers.len(), troubles: copies.troubles })
    }

    /// Copies `id` from the cluster into `folder`, where [`Parcel::downloaded`] finds it.
    pub async fn download(&self, id: ContentId, folder: &Path) -> Result<()> {
        let mut outcome = Err(Error::Missing(id));
        for node in self.nearest_first(id).await? {
            let Ok(mut wire) = self.request(node, &Request::Get { id }).await else { continue };
            if wire.ear.hear_done(drop).await.is_ok() {
                outcome = transfer::receive(&mut wire, &Shelf::new(folder, id), &Meter::default(), ()).await;
                wire.conclude(&outcome).await;
            }
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// Gets the first copy onto a node. Returns which, and how many bytes it had to be sent.
    async fn land(
        &self,
        id: ContentId,
        permit: &Signed<Permit>,
        parcel: Option<&Parcel>,
        progress: &impl Fn(Progress),
    ) -> Result<(MemberId, u64)> {
        let mut troubles = Vec::new();
        for node in self.nearest_first(id).await?.into_iter().take(CANDIDATES) {
            let put = async {
                match (self.keep(node, id, permit, None, drop).await, parcel) {
                    (Err(Error::Remote(_) | Error::Mismatch(_)), Some(parcel)) => {
                        let mut wire = self.request(node, &Request::Put { id, permit: permit.clone() }).await?;
                        transfer::send(&mut wire, parcel, |done, total| progress(Progress::Sending { done, total }))
                            .await
                    }
                    (kept, _) => kept.map(|()| 0),
                }
            };
            match put.await {
                Ok(sent) => return Ok((node, sent)),
                Err(local @ (Error::File { .. } | Error::Mismatch(_))) => return Err(local),
                Err(error) => troubles.push(blame(self.roster, node, &error)),
            }
        }
        Err(if troubles.is_empty() { Error::NoNodes } else { Error::TooFewCopies(troubles) })
    }

    /// The entry node needs no relay, and most likely has the last version's files.
    async fn nearest_first(&self, id: ContentId) -> Result<Vec<MemberId>> {
        let (entry, mut nodes) = (self.client.entry().await?, ranking(self.roster, id));
        nodes.sort_by_key(|&node| node != entry);
        Ok(nodes)
    }

    async fn keep(
        &self,
        node: MemberId,
        id: ContentId,
        permit: &Signed<Permit>,
        from: Option<MemberId>,
        progress: impl FnMut(u64),
    ) -> Result<()> {
        let request = Request::Keep { id, permit: Some(permit.clone()), from };
        self.request(node, &request).await?.ear.hear_done(progress).await
    }

    async fn request(&self, node: MemberId, request: &Request) -> Result<Wire> {
        Wire::request(self.client.call(node, SERVICE).await?, request).await
    }
}
