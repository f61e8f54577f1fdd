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
    /// In order of instance.
    counts: Vec<(InstanceId, u32)>,
}

impl Peers {
    pub fn hear(&mut self, now: Moment, peer: MemberId, sequence: Sequence, counts: &[(InstanceId, u32)]) {
        let mut record = Record { peer, sequence, heard: now, counts: counts.to_vec() };
        record.counts.sort_unstable();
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
        let count = |Record { counts, .. }: &Record| {
            let place = counts.binary_search_by_key(&instance, |(id, _)| *id);
            place.map_or(0, |place| counts[place].1.min(u16::MAX.into()))
        };
        self.0.iter().map(count).sum()
    }
}
