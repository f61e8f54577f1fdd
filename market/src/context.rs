//! What a node's trader and steward both know, and how they act.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bourse_protocol::{App, Catalogue, MemberId, Message, Moment, Roster, Sequence, Verdict};
use jiff::Timestamp;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;

use crate::tuning::RESEND_PAUSE;
use crate::{Action, Minimum, TraderConfig};

pub struct Context {
    pub id: MemberId,
    pub now: Moment,
    pub roster: Arc<Roster>,
    pub catalogue: Arc<Catalogue>,
    pub rng: Xoshiro256PlusPlus,
    pub actions: VecDeque<Action>,
    /// When the next decision is due.
    pub alarm: Moment,
    /// The time of day at a known moment.
    pub clock: (Moment, Timestamp),
    pub forecasts: bool,
    /// While the cluster packs, the nodes that are not resting.
    pub trading: Option<Vec<MemberId>>,
    /// Until then, work that has no room may yet get some from a node that was called for it.
    pub room_expected: Moment,
    sequence: Sequence,
}

impl Context {
    pub fn new(now: Moment, config: &TraderConfig) -> Self {
        Self {
            id: config.id,
            now,
            roster: Arc::default(),
            catalogue: Arc::default(),
            rng: Xoshiro256PlusPlus::seed_from_u64(config.seed),
            actions: VecDeque::new(),
            alarm: now,
            clock: (now, Timestamp::UNIX_EPOCH),
            forecasts: true,
            trading: None,
            room_expected: Moment::default(),
            sequence: Sequence { boot: config.boot, count: 0 },
        }
    }

    pub fn send(&mut self, to: MemberId, message: Message) {
        self.actions.push_back(Action::Send { to, message });
    }

    /// Gives a verdict, and again each time that `repeat` comes round.
    pub fn pronounce(&mut self, verdict: Verdict, repeat: &mut Moment) {
        if self.reached(*repeat) {
            self.actions.push_back(Action::Pronounce(verdict));
            *repeat = self.now + RESEND_PAUSE.0;
            self.wake_at(*repeat);
        }
    }

    pub fn next_sequence(&mut self) -> Sequence {
        self.sequence.count += 1;
        self.sequence
    }

    /// Takes up the boot number that the roster has for this node, and says whether that is higher: peers remember
    /// a later life than its disk does.
    pub fn catch_up_on_boots(&mut self) -> bool {
        let boot = self.boot_of(self.id).max(self.sequence.boot);
        std::mem::replace(&mut self.sequence.boot, boot) < boot
    }

    pub fn wake_at(&mut self, at: Moment) {
        self.alarm = self.alarm.min(at);
    }

    /// Whether `deadline` has come. If not, there will be a decision when it does.
    pub fn reached(&mut self, deadline: Moment) -> bool {
        if self.now < deadline {
            self.wake_at(deadline);
        }
        self.now >= deadline
    }

    pub fn wall(&self) -> Timestamp {
        let (then, wall) = self.clock;
        wall.checked_add(self.now - then).unwrap_or(wall)
    }

    /// The guarantees in force now. An application with reservations is looked at again each second.
    pub fn minimum(&mut self, app: &App) -> Minimum {
        if app.reservations.is_empty() {
            return Minimum::of(app, Timestamp::UNIX_EPOCH);
        }
        if app.reservations.iter().any(|reservation| reservation.until > self.wall()) {
            self.wake_at(self.now + Duration::from_secs(1));
        }
        Minimum::of(app, self.wall())
    }

    /// Up to `count` live nodes at random, of those that are not resting.
    pub fn sample_nodes(&mut self, count: usize) -> Vec<MemberId> {
        self.trading.as_deref().unwrap_or(self.roster.nodes()).sample(&mut self.rng, count).copied().collect()
    }

    pub fn boot_of(&self, member: MemberId) -> u64 {
        self.roster.get(member).map_or(0, |member| member.boot)
    }
}
