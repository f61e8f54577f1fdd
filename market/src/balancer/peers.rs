//! What other dispatchers have in flight to one application's instances.

use std::time::Duration;

use bourse_protocol::{InstanceId, MemberId, Moment, Sequence};

/// A dispatcher repeats its counts well within this time, for as long as they are not zero.
const LIFE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Peers(Vec<Record>);

struct Record {
    peer: MemberId,
    sequence: Sequence,
    heard: Moment,
    counts: Vec<(InstanceId, u32)>,
}

impl Peers {
    pub fn hear(&mut self, now: Moment, peer: MemberId, sequence: Sequence, counts: &[(InstanceId, u32)]) {
        let record = Record { peer, sequence, heard: now, counts: counts.to_vec() };
        match self.0.iter_mut().find(|known| known.peer == peer) {
            Some(known) if known.sequence < sequence => *known = record,
            Some(_) => {}
            None => self.0.push(record),
        }
    }

    /// Forgets those that have gone quiet, and says whether there were any.
    pub fn expire(&mut self, now: Moment) -> bool {
        self.0.extract_if(.., |record| now - record.heard > LIFE).count() > 0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn in_flight(&self, instance: InstanceId) -> u32 {
        let counts = self.0.iter().flat_map(|record| &record.counts).filter(|(id, _)| *id == instance);
        counts.fold(0, |sum, (_, count)| (sum + count.min(&u32::from(u16::MAX))).min(1 << 24))
    }
}
