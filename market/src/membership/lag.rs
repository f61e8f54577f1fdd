//! Telling a slow cluster from a broken one.
//!
//! Beats echo each other's ticks. A member that still hears gossip, though nobody has echoed its recent beats, is behind
//! a queue. Accusing others then would only lengthen that queue, until it never drained.

use super::{Ticks, ticks};

/// The age that the newest echo may have when nothing is wrong.
const USUAL: Ticks = ticks(1_250);
/// News takes about this many round trips to reach a suspect and bring its answer back.
const ROUND_TRIPS: u64 = 4;
const MOST_PATIENCE: Ticks = ticks(120_000);

#[derive(Default)]
pub(super) struct Lag {
    last_heard: Ticks,
    newest_echo: Ticks,
}

impl Lag {
    pub fn hear(&mut self, now: Ticks) {
        self.last_heard = now;
    }

    pub fn hear_echo(&mut self, echo: Ticks) {
        // A later one is of a beat from before this member restarted.
        if echo <= self.last_heard {
            self.newest_echo = self.newest_echo.max(echo);
        }
    }

    /// What to add to every wait. It is none while any one peer answers promptly, and does not grow in silence.
    pub fn patience(&self) -> Ticks {
        (ROUND_TRIPS * (self.last_heard - self.newest_echo).saturating_sub(USUAL)).min(MOST_PATIENCE)
    }
}
