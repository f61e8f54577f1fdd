//! Telling when a ledger that began empty has become whole. Until then, nothing is deleted for being absent from it.

use std::sync::Arc;

use bourse_protocol::MemberId;

use super::{Daemon, update};

impl Daemon {
    /// An empty ledger is not worth asking about, since a peer that has more says so in its beats.
    pub(super) fn awaits_refill_from(&self, peer: MemberId) -> bool {
        self.is_partly_filled() && !self.replica.refilled_from.lock().contains(&peer)
    }

    /// Notes that `peer` had no more to give.
    pub(super) fn note_pulled(&self, peer: MemberId) {
        if self.is_partly_filled() {
            self.replica.refilled_from.lock().insert(peer);
        }
    }

    /// It takes the word of every neighbour, since any one of them may be refilling too.
    pub(super) fn review_refill(self: &Arc<Self>) {
        if !self.is_partly_filled() {
            return;
        }
        let neighbours = self.neighbours();
        if !neighbours.is_empty() && !neighbours.into_iter().any(|peer| self.awaits_refill_from(peer)) {
            self.end_refill();
            let daemon = self.clone();
            self.spawn(async move { daemon.persist().await });
        }
    }

    /// A member that is given a change, and has nobody to ask for others, has all that there is.
    pub(super) fn end_refill_if_founder(&self) {
        if self.is_partly_filled() && self.has_met_nobody() {
            self.end_refill();
        }
    }

    fn is_partly_filled(&self) -> bool {
        let ledger = self.replica.ledger.lock();
        ledger.is_refilling() && ledger.checksum() != 0
    }

    fn end_refill(&self) {
        let mut ledger = self.replica.ledger.lock();
        ledger.set_refilling(false);
        update(&self.replica.catalogue, ledger.catalogue());
    }
}
