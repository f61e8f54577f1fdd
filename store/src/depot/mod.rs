//! A node's store of parcels.

mod bequest;
mod serve;
mod slot;
mod upkeep;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bourse_mesh::Mesh;
use bourse_protocol::{ContentId, MemberId};
use parking_lot::Mutex;
use rand::seq::SliceRandom;
use tokio::sync::watch;
use tracing::{debug, info};

use self::slot::Slot;
use self::upkeep::Wanted;
use crate::copies::{COPIES, ranking};
use crate::index::SINGLE;
use crate::shelf::{Shelf, make_folder};
use crate::wire::{Meter, Request, SERVICE, Wire};
use crate::{Error, Result};

/// A holder may be restarting, or still receiving.
const RETRIES: [Duration; 3] = [Duration::from_millis(500), Duration::from_secs(2), Duration::from_secs(5)];

pub struct Depot {
    mesh: Mesh,
    folder: PathBuf,
    slots: Mutex<BTreeMap<ContentId, Arc<Slot>>>,
    wanted: Mutex<Arc<Wanted>>,
    stock: watch::Sender<BTreeSet<ContentId>>,
}

/// Keeps a parcel from being collected.
pub struct Lease(Arc<Slot>);

impl Lease {
    /// Where a folder's files are. All may read them, and none may write.
    pub fn folder(&self) -> PathBuf {
        self.0.shelf.files()
    }

    /// Where a single file is.
    pub fn file(&self) -> PathBuf {
        self.folder().join(SINGLE)
    }
}

impl Depot {
    /// Returns the depot, and the work of answering calls, repairing and collecting, which never ends.
    pub fn open(mesh: Mesh, data_dir: &Path) -> Result<(Arc<Self>, impl Future<Output = ()> + use<>)> {
        let folder = data_dir.join("content");
        make_folder(&folder, 0o711)?;
        let calls = mesh.serve(SERVICE);
        let depot = Arc::new(Self {
            mesh,
            folder,
            slots: Mutex::default(),
            wanted: Mutex::default(),
            stock: watch::Sender::default(),
        });
        // This node's catalogue may be behind, and its instances have yet to be adopted.
        Shelf::all(&depot.folder)?.iter().for_each(|shelf| depot.lease(shelf.id).0.spare());
        let working = depot.clone();
        Ok((depot, async move { _ = tokio::join!(working.serve(calls), working.keep_up()) }))
    }

    /// The parcel need not be here yet.
    pub fn lease(&self, id: ContentId) -> Lease {
        let new = || Arc::new(Slot::new(Shelf::new(&self.folder, id)));
        Lease(self.slots.lock().entry(id).or_insert_with(new).clone())
    }

    /// Returns once the parcel is here, and verified.
    pub async fn obtain(&self, lease: &Lease) -> Result<()> {
        let mut pauses = RETRIES.into_iter();
        loop {
            match (self.fetch(&lease.0, None, usize::MAX, &Meter::default()).await, pauses.next()) {
                (Err(error), Some(pause)) if !error.is_full_disk() => tokio::time::sleep(pause).await,
                (outcome, _) => return outcome,
            }
        }
    }

    /// The parcels that are here, whole.
    pub fn stock(&self) -> watch::Receiver<BTreeSet<ContentId>> {
        self.stock.subscribe()
    }

    /// Tries `from`, and then up to `reach` nodes. Each goes on from where the last broke off.
    async fn fetch(&self, slot: &Arc<Slot>, from: Option<MemberId>, reach: usize, meter: &Meter) -> Result<()> {
        let Some(turn) = slot.turn_to_fill().await else { return Ok(()) };
        let id = slot.shelf.id;
        let mut peers = ranking(&self.mesh.roster(), id);
        peers.truncate(reach);
        let keepers = peers.len().min(COPIES);
        peers[..keepers].shuffle(&mut rand::rng());
        peers.retain(|&peer| peer != self.mesh.member().id && Some(peer) != from);

        let mut failure = Error::Missing(id);
        for peer in from.into_iter().chain(peers) {
            let Ok(mut wire) = self.get(peer, id).await.inspect_err(|error| debug!("{peer}: {error}")) else {
                continue;
            };
            match turn.fill(&mut wire, meter).await {
                Ok(()) => {
                    info!("fetched {id}");
                    return Ok(());
                }
                Err(local @ (Error::Full { .. } | Error::File { .. })) => return Err(local),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn get(&self, peer: MemberId, id: ContentId) -> Result<Wire> {
        let mut wire = self.request(peer, &Request::Get { id }).await?;
        wire.ear.hear_done(drop).await.map(|()| wire)
    }

    async fn request(&self, peer: MemberId, request: &Request) -> Result<Wire> {
        Wire::request(self.mesh.call(peer, SERVICE).await?, request).await
    }
}
