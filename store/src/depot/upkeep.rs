//! Repair and collection. Every node that has a parcel sees to its copies, so one survivor is enough.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use bourse_market::ledger::{Ledger, contents_in};
use bourse_protocol::{ContentId, Member, MemberId, Roster};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::Depot;
use super::slot::Slot;
use crate::Error;
use crate::copies::{CANDIDATES, COPIES, spread};
use crate::wire::{Meter, Request};
use bourse_mesh::aside;

const ROUND: Duration = Duration::from_secs(1);
/// Catches a copy that was lost while its node stayed up, and moves copies to nodes that have joined.
const RECOUNT_EVERY: Duration = Duration::from_secs(600);
const RETRY_AFTER: Duration = Duration::from_secs(10);
const TRASH: &str = "trash";

/// What the catalogue names.
#[derive(Default)]
pub struct Wanted {
    /// Of the ledger that this was read from.
    checksum: u64,
    /// Unless that ledger was whole, it may name more than this.
    whole: bool,
    /// By the manifests in force.
    current: BTreeSet<ContentId>,
    /// By those, and by their history.
    pub kept: BTreeSet<ContentId>,
}

/// Who had a parcel when they were last asked.
struct Count {
    keepers: Vec<Member>,
    nodes: usize,
    good_until: Instant,
}

impl Count {
    fn holds(&self, roster: &Roster) -> bool {
        // A node that has restarted is a different `Member`, and may have lost its disk.
        self.keepers.iter().all(|keeper| roster.get(keeper.id) == Some(keeper))
            && (self.keepers.len() >= COPIES || self.nodes == roster.nodes().len())
            && Instant::now() < self.good_until
    }
}

impl Depot {
    pub(super) async fn keep_up(&self) {
        // Apart, so that a long copy holds up neither collection nor the news of what is here.
        tokio::join!(self.keep_tidy(), self.keep_copies());
    }

    pub(super) async fn wanted(&self) -> Arc<Wanted> {
        let known = self.wanted.lock().clone();
        let read = |ledger: &Ledger| {
            let state = (ledger.checksum(), !ledger.is_refilling());
            (state != (known.checksum, known.whole)).then(|| (state, ledger.catalogue().clone(), ledger.records()))
        };
        let Some(((checksum, whole), catalogue, records)) = self.mesh.consult(read) else { return known };
        let wanted = aside(move || {
            let current = catalogue.apps.values().flat_map(|app| app.spec.contents()).collect();
            Arc::new(Wanted { checksum, whole, current, kept: contents_in(&records, &catalogue) })
        });
        let wanted = wanted.await;
        self.wanted.lock().clone_from(&wanted);
        wanted
    }

    fn ids(&self) -> Vec<ContentId> {
        self.slots.lock().keys().copied().collect()
    }

    pub(super) fn slot(&self, id: ContentId) -> Option<Arc<Slot>> {
        self.slots.lock().get(&id).cloned()
    }

    async fn keep_tidy(&self) {
        self.empty_trash().await;
        loop {
            let mut stock = BTreeSet::new();
            for id in self.ids() {
                let wanted = self.wanted().await;
                let Some(slot) = self.slot(id) else { continue };
                if wanted.kept.contains(&id) {
                    slot.stop_sparing();
                    stock.extend(slot.is_whole().await.then_some(id));
                } else if wanted.whole {
                    drop(slot);
                    self.collect(id).await;
                }
            }
            self.stock.send_if_modified(|known| std::mem::replace(known, stock) != *known);
            sleep(ROUND).await;
        }
    }

    async fn keep_copies(&self) {
        let mut counts = BTreeMap::<ContentId, Count>::new();
        loop {
            let ids = self.ids();
            counts.retain(|id, _| ids.binary_search(id).is_ok());
            for id in ids {
                let (wanted, roster) = (self.wanted().await, self.mesh.roster());
                if !wanted.kept.contains(&id) || counts.get(&id).is_some_and(|count| count.holds(&roster)) {
                    continue;
                }
                let count = self.recount(id, &roster).await;
                // One that is about to sleep may be counting on this copy.
                let catalogue = self.mesh.consult(|ledger| ledger.catalogue().clone());
                let stays = |node: MemberId| node != self.mesh.member().id && !catalogue.sleepers.contains_key(&node);
                let elsewhere = count.keepers.iter().filter(|keeper| stays(keeper.id)).count();
                counts.insert(id, count);
                if elsewhere >= COPIES && !wanted.current.contains(&id) {
                    self.collect(id).await;
                }
            }
            sleep(ROUND).await;
        }
    }

    async fn recount(&self, id: ContentId, roster: &Roster) -> Count {
        let (lease, here) = (self.lease(id), self.mesh.member().id);
        let request = Request::Keep { id, permit: None, from: Some(here) };
        let keep = async |node| {
            if node == here {
                self.fetch(&lease.0, None, CANDIDATES, &Meter::default()).await
            } else {
                self.request(node, &request).await?.ear.hear_done(drop).await
            }
        };
        let copies = spread(roster, id, &keep).await;
        let nodes = roster.nodes().len();
        let short = copies.keepers.len() < COPIES.min(nodes);
        if short {
            warn!("{id} is on only {} of {nodes} nodes: {}", copies.keepers.len(), copies.troubles.join("; "));
        }
        let keepers = copies.keepers.iter().filter_map(|&keeper| roster.get(keeper).cloned()).collect();
        Count { keepers, nodes, good_until: Instant::now() + if short { RETRY_AFTER } else { RECOUNT_EVERY } }
    }

    /// Removes a parcel, unless it is in use or newly shipped.
    async fn collect(&self, id: ContentId) {
        {
            let mut slots = self.slots.lock();
            let idle = slots.get(&id).is_some_and(|slot| Arc::strong_count(slot) == 1 && !slot.is_spared());
            let Some(slot) = idle.then(|| slots.remove(&id)).flatten() else { return };
            // Out of the way in one step, before anyone can take a new lease.
            let trash = self.folder.join(format!("{TRASH}-{:x}", rand::random::<u64>()));
            if fs::rename(&slot.shelf.dir, trash).is_err() {
                return;
            }
        }
        self.empty_trash().await;
        info!("collected {id}");
    }

    async fn empty_trash(&self) {
        let folder = self.folder.clone();
        let emptied = aside(move || {
            let items = fs::read_dir(&folder).map_err(Error::file(&folder))?.flatten();
            let mut trash = items.filter(|item| item.file_name().to_string_lossy().starts_with(TRASH));
            trash.try_for_each(|item| fs::remove_dir_all(item.path()).map_err(Error::file(&item.path())))
        });
        if let Err(error) = emptied.await {
            warn!("cannot remove unused files: {error}");
        }
    }
}
