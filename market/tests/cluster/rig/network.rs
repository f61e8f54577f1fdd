//! What becomes of the things that members send.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bourse_protocol::{MemberId, Message};
use rand::{Rng, RngExt};

#[derive(Default)]
pub struct Network {
    pub loss: f64,
    pub repeats: f64,
    pub jitter: Duration,
    /// Members that hear everything late, and by how much.
    pub late: BTreeMap<MemberId, Duration>,
    /// Members that are cut off from the rest.
    pub island: BTreeSet<MemberId>,
    /// Senders, and receivers that do not hear them.
    pub cuts: BTreeSet<(MemberId, MemberId)>,
    /// Rewrites each message, or drops it.
    pub garbler: Option<Box<dyn FnMut(Message) -> Option<Message>>>,
}

impl Network {
    /// How long each copy that arrives will take.
    pub fn delays(&self, from: MemberId, to: MemberId, rng: &mut impl Rng) -> Vec<Duration> {
        let open = self.island.contains(&from) == self.island.contains(&to) && !self.cuts.contains(&(from, to));
        let late = self.late.get(&to).copied().unwrap_or_default();
        let copies = 0..=u32::from(rng.random_bool(self.repeats));
        let delay = |_| (open && !rng.random_bool(self.loss)).then(|| self.jitter.mul_f64(rng.random()) + late);
        copies.filter_map(delay).collect()
    }

    pub fn garble(&mut self, message: Message) -> Option<Message> {
        match &mut self.garbler {
            Some(garbler) => garbler(message),
            None => Some(message),
        }
    }
}
