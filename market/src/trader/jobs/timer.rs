//! One node's watch on one schedule. Every node keeps one, so that a run which its home cannot tell of is missed.

use std::time::Duration;

use bourse_protocol::{MemberId, MissCause, MissedRun, Moment, Schedule};
use jiff::Timestamp;

use crate::context::Context;
use crate::pacing::Backoff;

/// Longer than it takes to notice that a node has gone.
const NOTICE_TIME: Duration = Duration::from_secs(5);
/// A run that no node has stood in for by then is given up.
const LATEST_START: Duration = Duration::from_secs(60);

pub struct Timer {
    pub schedule: Schedule,
    next: Option<Timestamp>,
    pub awaited: Option<Awaited>,
    pub missed: Option<MissedRun>,
    /// As the schedule's steward: the latest time for which it chose a stand-in, and which.
    pub appointed: Option<(Timestamp, MemberId)>,
}

/// The latest time, on a node that is not the home, until it is clear whether that had its run.
pub struct Awaited {
    pub due: Timestamp,
    since: Moment,
    pub home_was_down: bool,
    /// Between offers to stand in.
    pub pause: Backoff,
}

impl Timer {
    pub fn new(schedule: Schedule, after: Timestamp) -> Self {
        Self { next: schedule.after(after), schedule, awaited: None, missed: None, appointed: None }
    }

    /// The time that has come, if one has.
    pub fn poll_due(&mut self, context: &mut Context) -> Option<Timestamp> {
        let wall = context.wall();
        let due = self.next.filter(|due| *due <= wall);
        if due.is_some() {
            self.next = self.schedule.after(wall);
        }
        if let Some(next) = self.next {
            context.wake_at(context.now + next.duration_since(wall).unsigned_abs());
        }
        due
    }

    pub fn miss(&mut self, at: Timestamp, cause: MissCause) {
        self.missed = Some(MissedRun { at, cause });
    }

    /// Notes that the latest time has had its run.
    pub fn settle(&mut self) {
        (self.awaited, self.missed) = (None, None);
    }

    /// Follows another node's keeping of the schedule. `due` is a time that has just come.
    pub fn observe(&mut self, context: &mut Context, home: MemberId, due: Option<Timestamp>) {
        if let Some(awaited) = &mut self.awaited {
            let noticed = context.reached(awaited.since + NOTICE_TIME) || due.is_some();
            awaited.home_was_down |= !context.roster.is_up(home);
            let (at, expired) = (awaited.due, context.now >= awaited.since + LATEST_START);
            match (noticed, awaited.home_was_down) {
                (true, true) => self.miss(at, MissCause::HomeDown),
                (true, false) => self.settle(),
                (false, _) => {}
            }
            self.awaited.take_if(|_| expired);
        }
        if let Some(due) = due {
            let home_was_down = !context.roster.is_up(home);
            self.awaited = Some(Awaited { due, since: context.now, home_was_down, pause: Backoff::default() });
            context.wake_at(context.now + NOTICE_TIME);
        }
    }
}
