//! Making room for a busy application, by having quiet minimums move to other nodes first.

use std::time::Duration;

use bourse_protocol::{Mib, Moment, Standing};

use super::Trader;
use super::position::Position;
use crate::tuning::{RELIEF_WAIT, ROOM_PAUSE};

/// A minimum is quiet if its work is worth less than this part of what the room is for.
const QUIET: f64 = 0.25;

/// An offer to move, which the application's steward takes up by tendering for another node.
#[derive(Clone, Copy)]
pub struct Yielding {
    /// The most value that may be lost where it goes.
    pub most_loss: f64,
    pub until: Moment,
}

impl Trader {
    /// Tries to free memory for an instance of `footprint`, which would `gain` this much.
    pub(super) fn make_room_by_moving(&mut self, footprint: Mib, gain: f64) {
        let needed = (self.booked_memory() + footprint).saturating_sub(self.config.capacity.memory);
        let now = self.context.now;
        if needed == Mib(0) || now < self.room_pause.due() || self.held().any(|position| position.yielding.is_some()) {
            return;
        }
        let worth = |position: &Position| position.line().load * position.quote.priority.0;
        let mut quiet: Vec<_> = self.held().filter(|it| it.could_move() && worth(it) < QUIET * gain).collect();
        quiet.sort_by(|a, b| {
            (worth(a) / a.app.spec.memory.0 as f64).total_cmp(&(worth(b) / b.app.spec.memory.0 as f64))
        });
        let (mut movers, mut freed) = (Vec::new(), Mib(0));
        for position in quiet {
            if freed < needed {
                freed += position.memory(&self.config);
                movers.push(position.app.name.clone());
            }
        }
        if freed < needed {
            return;
        }
        let yielding = Yielding { most_loss: QUIET * gain / movers.len() as f64, until: now + RELIEF_WAIT };
        for position in self.positions.values_mut().filter(|position| movers.contains(&position.app.name)) {
            position.yielding = Some(yielding);
        }
        if now - self.room_pause.due() > ROOM_PAUSE.1 {
            self.room_pause.reset(now);
        }
        self.room_pause.pause(now, ROOM_PAUSE);
        self.note_change(now);
    }

    /// Withdraws the offers to move that no node has taken up.
    pub(super) fn follow_yielding(&mut self) {
        for position in self.positions.values_mut() {
            let Some(yielding) = &mut position.yielding else { continue };
            if position.brief.relief {
                yielding.until = self.context.now + RELIEF_WAIT + position.start_time.unwrap_or(Duration::ZERO);
            }
            if self.context.reached(yielding.until) {
                position.yielding = None;
            }
        }
    }
}

impl Position {
    fn could_move(&self) -> bool {
        let spec = &self.app.spec;
        self.brief.standing == Standing::Minimum
            && self.is_serving()
            && !(spec.singleton || spec.sticky || self.frozen || self.unfit || self.app.trial.is_some())
            && !self.has_long_connections()
    }
}
