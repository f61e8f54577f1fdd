//! This member's copy of the ledger. News is pushed from neighbour to neighbour; what that misses is pulled.

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bourse_market::ledger::{Ledger, Record, Refusal};
use bourse_protocol::{Catalogue, Digest, Member, MemberId, PublicKey, Signed, Verdict};
use futures::stream::{FuturesUnordered, StreamExt};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, watch};
use tracing::{debug, info, warn};

use super::identity::Identity;
use super::{Daemon, update};
use crate::credentials::Secret;
use crate::disk::{Store, Stored};
use crate::net::within;
use crate::request::{Batch, Reply, Request};
use crate::{Error, JoinToken};

const SECOND_COPY_TIMEOUT: Duration = Duration::from_secs(3);
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(20);
/// A pull waits this long for a push that may be on its way, which also limits how often there is one.
const PULL_DELAY: Duration = Duration::from_millis(200);
const PAGE_BYTES: usize = 4 << 20;
const MAX_PUSHES: usize = 256;

#[derive(Serialize, Deserialize)]
struct Saved {
    root: PublicKey,
    records: Vec<Signed<Record>>,
    refilling: bool,
}

impl Stored for Saved {
    const FILE: &str = "catalogue";
}

struct OnDisk {
    ledger: (u64, bool),
    token: Secret,
}

/// Changes whenever there is something to write.
fn state_of(ledger: &Ledger) -> (u64, bool) {
    (ledger.checksum(), ledger.is_refilling())
}

/// Whether members at these addresses count as having a disk each. A cluster on loopback only stands in for a real one.
fn are_apart(one: IpAddr, other: IpAddr) -> bool {
    if one.is_loopback() || other.is_loopback() { one.is_loopback() && other.is_loopback() } else { one != other }
}

pub struct Replica {
    pub ledger: Mutex<Ledger>,
    pub catalogue: watch::Sender<Arc<Catalogue>>,
    /// The peers that have given it all they had since it began to refill.
    pub refilled_from: Mutex<BTreeSet<MemberId>>,
    /// Held while writing.
    saved: tokio::sync::Mutex<OnDisk>,
    pulling: Arc<Semaphore>,
    pushing: Arc<Semaphore>,
}

impl Replica {
    pub fn load(store: &Store, token: &JoinToken, data_dir: &Path) -> Result<Self, Error> {
        let mut ledger = Ledger::new(token.root);
        match store.load::<Saved>()? {
            Some(saved) if saved.root != token.root => return Err(Error::OtherCluster(data_dir.to_owned())),
            Some(saved) => {
                ledger.merge(saved.records);
                ledger.set_refilling(saved.refilling);
            }
            None => ledger.set_refilling(true),
        }
        Ok(Self {
            catalogue: watch::Sender::new(ledger.catalogue().clone()),
            refilled_from: Mutex::default(),
            saved: tokio::sync::Mutex::new(OnDisk { ledger: state_of(&ledger), token: token.secret }),
            ledger: Mutex::new(ledger),
            pulling: Arc::new(Semaphore::new(1)),
            pushing: Arc::new(Semaphore::new(MAX_PUSHES)),
        })
    }

    pub fn checksum(&self) -> u64 {
        self.ledger.lock().checksum()
    }
}

impl Daemon {
    /// Takes in `batch`, and returns why any of it was refused. What was news is pushed to `forward`.
    pub(super) fn merge(self: &Arc<Self>, batch: Batch, forward: &[MemberId]) -> Option<Refusal> {
        let mut ledger = self.replica.ledger.lock();
        let mut merged = ledger.merge(batch.records);
        update(&self.replica.catalogue, ledger.catalogue());
        drop(ledger);
        if !merged.fresh.is_empty()
            && let Err(evicted) = self.enforce_evictions()
        {
            self.expel(evicted);
        }
        if let Some(secret) = batch.token {
            self.endpoint.gate.write().adopt(secret);
        }
        for &peer in forward.iter().filter(|_| !merged.fresh.is_empty()) {
            // Past the limit, the peer is left to pull.
            let Ok(permit) = self.replica.pushing.clone().try_acquire_owned() else { break };
            let push = self.clone().push(peer, merged.fresh.clone());
            self.spawn(async move { (within(TRANSFER_TIMEOUT, push).await, permit) });
        }
        merged.refused.pop()
    }

    /// Stores what an administrator sent, and returns the number of hosts that have it on disk once there are two.
    pub(super) async fn publish(self: &Arc<Self>, batch: Batch) -> Result<usize, Error> {
        let records = batch.records.clone();
        if let Some(refusal) = self.merge(batch, &[]) {
            return Err(Error::Refused(refusal.to_string()));
        }
        self.end_refill_if_founder();
        let push = |(peer, counts)| {
            let push = within(TRANSFER_TIMEOUT, self.clone().push(peer, records.clone()));
            let pushed = self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(push));
            Some(pushed).filter(|_| counts)
        };
        let pushes: FuturesUnordered<_> = self.recipients().into_iter().filter_map(push).collect();
        let second_copy = pushes.any(async |pushed| matches!(pushed, Ok(Some(Ok(())))));
        self.persist()
            .await
            .map_err(|error| Error::Refused(format!("the change was made, but may not last: {error}")))?;
        Ok(1 + usize::from(tokio::time::timeout(SECOND_COPY_TIMEOUT, second_copy).await == Ok(true)))
    }

    /// The neighbours, each with whether it is on another host, and one more member if none of them is.
    fn recipients(&self) -> Vec<(MemberId, bool)> {
        let (neighbours, roster) = (self.neighbours(), self.roster.borrow().clone());
        let elsewhere =
            |peer: &Member| peer.id != self.member.id && are_apart(self.member.address.ip(), peer.address.ip());
        let with_place = |peer| (peer, roster.get(peer).is_some_and(elsewhere));
        let mut recipients: Vec<_> = neighbours.into_iter().map(with_place).collect();
        if !recipients.iter().any(|(_, elsewhere)| *elsewhere) {
            recipients.extend(roster.members().find(|peer| peer.up && elsewhere(peer)).map(|peer| (peer.id, true)));
        }
        recipients
    }

    pub(crate) fn pronounce(self: &Arc<Self>, verdict: Verdict) {
        let Some(record) = self.replica.ledger.lock().verdict_record(verdict, Timestamp::now()) else { return };
        let (daemon, records) = (self.clone(), vec![self.key.sign(&record)]);
        if let Some(refusal) = self.merge(Batch { records, token: None }, &self.neighbours()) {
            warn!("cannot record a verdict: {refusal}");
        }
        self.spawn(async move { daemon.persist().await });
    }

    /// Stores what a neighbour pushed.
    pub(super) async fn keep(self: &Arc<Self>, batch: Batch) -> Result<usize, Error> {
        let refusal = self.merge(batch, &self.neighbours());
        self.persist().await?;
        refusal.map_or(Ok(1), |refusal| Err(Error::Refused(refusal.to_string())))
    }

    /// One page of what a peer lacks.
    pub(super) fn records_beyond(&self, have: &BTreeSet<Digest>) -> Batch {
        let mut records = self.replica.ledger.lock().records();
        let mut bytes = 0;
        records.retain(|record| {
            let wanted = bytes < PAGE_BYTES && !have.contains(&record.digest());
            bytes += if wanted { record.size() } else { 0 };
            wanted
        });
        Batch { records, token: self.endpoint.gate.read().replacement() }
    }

    pub(super) fn compare_ledger(self: &Arc<Self>, peer: MemberId, checksum: u64) {
        self.review_refill();
        let differs = move |daemon: &Self| {
            daemon.replica.checksum() != checksum
                || daemon.awaits_refill_from(peer)
                || daemon.endpoint.gate.read().lacks_replacement()
        };
        if differs(self)
            && let Ok(permit) = self.replica.pulling.clone().try_acquire_owned()
        {
            let daemon = self.clone();
            self.spawn(async move {
                tokio::time::sleep(PULL_DELAY).await;
                if differs(&daemon) {
                    daemon.pull(peer).await;
                }
                drop(permit);
            });
        }
    }

    pub(super) async fn pull(self: &Arc<Self>, peer: MemberId) {
        loop {
            let have = self.replica.ledger.lock().digests();
            let pulled = within(TRANSFER_TIMEOUT, self.ask(peer, Request::Pull { have })).await;
            let Ok(Reply::Records(batch)) = pulled else { break debug!("cannot pull the catalogue from {peer}") };
            let before = self.replica.checksum();
            self.merge(batch, &[]);
            if self.replica.checksum() == before {
                break self.note_pulled(peer);
            }
        }
        _ = self.persist().await;
    }

    /// Shuts out those whom the ledger has evicted, or fails if this member is one of them.
    pub(super) fn enforce_evictions(&self) -> Result<(), Error> {
        let ledger = self.replica.ledger.lock();
        let mut gate = self.endpoint.gate.write();
        if !gate.follow(&ledger) {
            return Ok(());
        }
        // A client's link stays, for the reply to the eviction itself; its further requests are refused.
        self.links.close_if(|link| link.peer.is_member && gate.check(&link.peer).is_err());
        self.calls.cut_if(|caller| gate.check(caller).is_err());
        self.membership.lock().handle_evicted(gate.evicted());
        self.gossip_due.notify_one();
        if gate.evicted().contains(&self.member.id) { Err(Error::Evicted) } else { Ok(()) }
    }

    pub(super) fn neighbours(&self) -> Vec<MemberId> {
        self.membership.lock().neighbours().collect()
    }

    /// Succeeds once `peer` has the whole ledger on disk.
    pub(super) async fn push_all(self: &Arc<Self>, peer: MemberId) -> io::Result<()> {
        let mut sent = BTreeSet::new();
        loop {
            let page = self.records_beyond(&sent).records;
            if page.is_empty() {
                return Ok(());
            }
            sent.extend(page.iter().map(Signed::digest));
            within(TRANSFER_TIMEOUT, self.clone().push(peer, page)).await?;
        }
    }

    /// Succeeds once `peer` has the records on disk.
    async fn push(self: Arc<Self>, peer: MemberId, records: Vec<Signed<Record>>) -> io::Result<()> {
        let link = self.link(peer).await?;
        let token = {
            let gate = self.endpoint.gate.read();
            gate.check(&link.peer).map_err(|_| io::ErrorKind::PermissionDenied)?;
            gate.replacement()
        };
        match Request::Store(Batch { records, token }).send(&link).await? {
            Reply::Stored { .. } => Ok(()),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    /// Returns once all that has been merged is on disk. Callers that wait together share one write.
    pub(super) async fn persist(self: &Arc<Self>) -> Result<(), Error> {
        // In a task of its own: if the caller gave up midway, an older write could land after a newer one.
        let written = self.tasks.spawn(self.clone().write()).await.expect("writing does not panic");
        written.inspect_err(|error| warn!("cannot store the catalogue: {error}"))
    }

    async fn write(self: Arc<Self>) -> Result<(), Error> {
        let mut saved = self.replica.saved.lock().await;
        let token = self.token();
        if token.secret != saved.token {
            let tokens = self.endpoint.gate.read().secrets().to_vec();
            self.save(Identity { seed: self.key.seed(), boot: self.member.boot, root: token.root, tokens }).await?;
            saved.token = token.secret;
            match token.save() {
                Ok(()) => info!("the join token has been replaced, in {} too", token.path.display()),
                Err(error) => warn!("this daemon has the new join token, but commands here will not: {error}"),
            }
        }
        let unsaved = {
            let ledger = self.replica.ledger.lock();
            (state_of(&ledger) != saved.ledger).then(|| (state_of(&ledger), ledger.records()))
        };
        if let Some((state @ (_, refilling), records)) = unsaved {
            self.save(Saved { root: token.root, records, refilling }).await?;
            saved.ledger = state;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_on_the_same_host_is_no_second_copy() {
        let apart = |one: &str, other: &str| are_apart(one.parse().unwrap(), other.parse().unwrap());
        assert!(apart("10.0.0.1", "10.0.0.2") && apart("127.0.0.1", "127.0.0.1"));
        assert!(!apart("10.0.0.1", "10.0.0.1") && !apart("10.0.0.1", "127.0.0.1"));
    }
}
