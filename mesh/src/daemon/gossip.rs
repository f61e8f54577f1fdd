//! Drives the membership state machine.

use std::sync::Arc;
use std::time::Duration;

use bourse_market::membership::{Gossip, TICK};
use bourse_protocol::{MemberId, Roster};
use serde::{Deserialize, Serialize};
use tokio::time::MissedTickBehavior;
use tracing::{debug, info};

use super::{Daemon, update};
use crate::request::Lane;

/// In a burst of news, what arrives within this long is passed on together.
const BATCH: Duration = Duration::from_millis(25);

#[derive(Serialize, Deserialize)]
pub struct Whisper {
    gossip: Gossip,
    /// The checksum of the sender's ledger, so that repairing the catalogue needs no traffic of its own.
    ledger: u64,
}

impl Daemon {
    pub(super) async fn gossip(self: Arc<Self>) {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = ticks.tick() => {
                    self.membership.lock().handle_tick();
                    self.flush_gossip();
                }
                () = self.gossip_due.notified() => {
                    self.flush_gossip();
                    tokio::time::sleep(BATCH).await;
                }
            }
        }
    }

    pub(super) fn hear(self: &Arc<Self>, from: MemberId, Whisper { gossip, ledger }: Whisper) {
        let mut membership = self.membership.lock();
        membership.handle_gossip(from, gossip);
        if membership.has_gossip() {
            self.gossip_due.notify_one();
        }
        drop(membership);
        self.compare_ledger(from, ledger);
    }

    pub(super) fn flush_gossip(self: &Arc<Self>) {
        let ledger = self.replica.checksum();
        let mut membership = self.membership.lock();
        let (outgoing, roster) = (membership.poll_gossip(), membership.roster().clone());
        let before = update(&self.roster, &roster);
        drop(membership);
        if let Some(before) = before {
            self.note_changes(&before, &roster);
        }
        for (to, gossip) in outgoing {
            self.enqueue(to, Lane::Gossip, &Whisper { gossip, ledger });
        }
    }

    fn note_changes(&self, before: &Roster, after: &Roster) {
        for member in before.members().filter(|member| member.up && member.id != self.member.id) {
            if !after.is_up(member.id) {
                info!("{} at {} is down", member.name, member.address);
                // TCP would go on backing off, and be of no use when the member returns.
                self.links.close_if(|link| link.peer.id == member.id);
            }
        }
        for member in after.members().filter(|member| member.up && !before.is_up(member.id)) {
            match before.get(member.id) {
                Some(_) => info!("{} at {} is up again", member.name, member.address),
                None => debug!("{} at {} is up", member.name, member.address),
            }
        }
    }
}
