//! Finding the cluster: through the addresses that were given, and those that were members before a restart.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bourse_protocol::Member;
use futures::stream::{self, StreamExt};
use rand::seq::{IndexedRandom, SliceRandom};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, info, warn};

use super::Daemon;
use crate::Error;
use crate::disk::Stored;
use crate::net::resolve;

/// How long a daemon's start waits for the cluster's roster and catalogue.
const PATIENCE: Duration = Duration::from_secs(3);
const PARALLEL_DIALS: usize = 4;
/// A member that has started alone tries again quickly at first.
const FIRST_RETRY: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(2);
/// How long addresses from before a restart are kept without an answer.
const INHERIT_FOR: Duration = Duration::from_secs(3 * 86_400);
const MAX_REMEMBERED: usize = 256;
/// Writing down a changed roster waits this long for more changes.
const REMEMBER_AFTER: Duration = Duration::from_secs(1);

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Remembered {
    addresses: BTreeSet<SocketAddr>,
}

impl Stored for Remembered {
    const FILE: &str = "peers";
}

/// An address at which there may be a member.
struct Lead {
    peer: String,
    /// Only an address that the user gave speaks for the cluster: a remembered one may be a stranger's by now.
    given: bool,
}

impl Daemon {
    /// Makes one attempt, and leaves tasks to go on trying.
    pub(super) async fn join(self: &Arc<Self>, peers: Vec<String>) -> Result<(), Error> {
        let remembered = self.store.load::<Remembered>()?.unwrap_or_default().addresses;
        let mut others: Vec<_> = remembered.iter().map(|it| Lead { peer: it.to_string(), given: false }).collect();
        others.shuffle(&mut rand::rng());
        let leads: Vec<_> = peers.into_iter().map(|peer| Lead { peer, given: true }).chain(others).collect();
        let first_attempt = async {
            let mut attempts =
                stream::iter(0..leads.len()).map(|it| self.follow(&leads[it])).buffer_unordered(PARALLEL_DIALS);
            while let Some(outcome) = attempts.next().await {
                if outcome? {
                    _ = self.roster.subscribe().wait_for(|roster| roster.members().nth(1).is_some()).await;
                    break;
                }
            }
            Ok(())
        };
        timeout(PATIENCE, first_attempt).await.unwrap_or(Ok(()))?;
        if self.is_alone() && leads.iter().any(|lead| lead.given) {
            info!("no peer has answered yet; still trying");
        }
        self.save(self.worth_remembering(&remembered)).await?;
        self.spawn(self.clone().keep_searching(leads));
        self.spawn(self.clone().remember(remembered));
        Ok(())
    }

    /// Goes on trying leads that are not known members: they may be the other side of a partition.
    async fn keep_searching(self: Arc<Self>, leads: Vec<Lead>) {
        let began = Instant::now();
        let (given, mut remembered): (Vec<_>, Vec<_>) = leads.into_iter().partition(|lead| lead.given);
        while !(given.is_empty() && remembered.is_empty()) {
            sleep(if self.is_alone() { (began.elapsed() / 20).clamp(FIRST_RETRY, RETRY) } else { RETRY }).await;
            remembered.retain(|_| began.elapsed() < INHERIT_FOR);
            let known: BTreeSet<_> = self.addresses().iter().map(ToString::to_string).collect();
            let unknown: Vec<_> = remembered.iter().filter(|lead| !known.contains(&lead.peer)).collect();
            let mut round: Vec<&Lead> = unknown.sample(&mut rand::rng(), PARALLEL_DIALS).copied().collect();
            round.extend(&given);
            let outcomes = futures::future::join_all(round.into_iter().map(|lead| self.follow(lead))).await;
            if let Some(error) = outcomes.into_iter().find_map(Result::err) {
                return self.expel(error);
            }
        }
    }

    /// Returns whether it found a member, or an error that trying again will not cure.
    async fn follow(self: &Arc<Self>, lead: &Lead) -> Result<bool, Error> {
        match self.contact(&lead.peer).await {
            Err(error @ Error::Unreachable { .. }) => debug!("{error}"),
            Err(error) if !lead.given || self.welcomed.get().is_some() && !matches!(error, Error::Loopback { .. }) => {
                debug!("{error}");
            }
            outcome => return outcome,
        }
        Ok(false)
    }

    async fn contact(self: &Arc<Self>, peer: &str) -> Result<bool, Error> {
        let host = resolve(peer).await?;
        // Even a peer that found this member first is asked at the start, for its catalogue.
        let known = |member: &Member| member.up && self.started.is_cancelled() && host.contains(&member.address);
        if host.contains(&self.member.address) || self.roster.borrow().members().any(known) {
            return Ok(false);
        }
        let (address, link) = self.dial(&host).await;
        let link = link.map_err(|rejection| rejection.into_error(address))?;
        if self.member.address.ip().is_loopback() && !address.ip().is_loopback() && link.here != address.ip() {
            return Err(Error::Loopback { peer: address, here: link.here, port: self.member.address.port() });
        }
        if link.peer.id == self.member.id {
            warn!("{address} has this member's identity; a data folder must not be copied to a second daemon");
            return Ok(false);
        }
        if self.started.is_cancelled() && self.roster.borrow().is_up(link.peer.id) {
            return Ok(false);
        }
        // The catalogue comes first, so that a member is never seen without it.
        self.pull(link.peer.id).await;
        self.membership.lock().handle_contact(link.peer.id);
        self.flush_gossip();
        Ok(true)
    }

    async fn remember(self: Arc<Self>, mut inherited: BTreeSet<SocketAddr>) {
        let began = Instant::now();
        let (mut roster, mut saved) = (self.roster.subscribe(), BTreeSet::new());
        loop {
            inherited.retain(|_| began.elapsed() < INHERIT_FOR);
            let latest = self.worth_remembering(&inherited);
            if latest.addresses != saved {
                saved.clone_from(&latest.addresses);
                if let Err(error) = self.save(latest).await {
                    warn!("cannot remember the other members: {error}");
                }
                sleep(REMEMBER_AFTER).await;
            }
            _ = roster.changed().await;
        }
    }

    /// The other members, and as many of those from before the restart as there is room for.
    fn worth_remembering(&self, inherited: &BTreeSet<SocketAddr>) -> Remembered {
        let mut remembered = Remembered::default();
        for address in self.addresses().into_iter().chain(inherited.iter().copied()) {
            if address != self.member.address && remembered.addresses.len() < MAX_REMEMBERED {
                remembered.addresses.insert(address);
            }
        }
        remembered
    }

    pub(super) fn has_met_nobody(&self) -> bool {
        let remembers_none =
            || self.store.load::<Remembered>().is_ok_and(|it| it.unwrap_or_default().addresses.is_empty());
        self.addresses().len() <= 1 && remembers_none()
    }

    fn addresses(&self) -> Vec<SocketAddr> {
        self.roster.borrow().members().map(|member| member.address).collect()
    }

    fn is_alone(&self) -> bool {
        self.roster.borrow().members().filter(|member| member.up).nth(1).is_none()
    }
}
