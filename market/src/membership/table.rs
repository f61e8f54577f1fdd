//! One member's beliefs about all of them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use bourse_protocol::{Member, MemberId, Role, Roster, Signed};

use super::gossip::{Card, Health, News, Standing};
use super::rings::scatter;
use super::{Ticks, ticks};

/// Time to answer a neighbour's suspicion.
const GRACE: Ticks = ticks(1_250);
/// Time to answer another member's verdict, which may date from a partition that has just healed.
const HEARSAY_GRACE: Ticks = ticks(6_000);
/// A member that has come back from the dead twice is slow, and gets more grace until it goes undoubted for this long.
const RELAPSE: Ticks = ticks(60_000);
const MAX_GRACES: u64 = 4;
const FORGET_AFTER: Ticks = ticks(3 * 86_400_000);
const MAX_DOWN: usize = 2_048;
const MAX_MEMBERS: usize = 16_384;
const MAX_CARD_BYTES: usize = 1_024;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Alive,
    /// Up, unless it stays silent until the deadline. Nobody is taken for dead on another's word alone.
    Doubted {
        said: Health,
        deadline: Ticks,
    },
    Down {
        forget_at: Ticks,
    },
}

pub(super) struct Entry {
    pub card: Card,
    signed: Signed<Card>,
    state: State,
    comebacks: u64,
    last_doubted: Ticks,
}

impl Entry {
    pub fn is_up(&self) -> bool {
        !matches!(self.state, State::Down { .. })
    }

    pub fn is_in_question(&self) -> bool {
        self.state != State::Alive
    }

    pub fn standing(&self) -> Standing {
        let health = match self.state {
            State::Alive => Health::Alive,
            State::Doubted { said, .. } => said,
            State::Down { .. } => Health::Down,
        };
        Standing { incarnation: self.card.incarnation, health }
    }

    pub fn news(&self, now: Ticks) -> News {
        let down_for = (now + FORGET_AFTER).saturating_sub(self.forget_at());
        News { card: self.signed.clone(), standing: self.standing(), down_for }
    }

    fn forget_at(&self) -> Ticks {
        match self.state {
            State::Down { forget_at } => forget_at,
            _ => Ticks::MAX,
        }
    }

    fn recent_comebacks(&self, now: Ticks) -> u64 {
        if now < self.last_doubted + RELAPSE { self.comebacks } else { 0 }
    }

    fn doubt(&mut self, said: Health, now: Ticks) {
        let grace = match said {
            Health::Alive => return,
            Health::Suspect => GRACE * self.recent_comebacks(now).clamp(1, MAX_GRACES),
            Health::Down => HEARSAY_GRACE,
        };
        self.state = match self.state {
            State::Alive => State::Doubted { said, deadline: now + grace },
            State::Doubted { said: before, deadline } => {
                State::Doubted { said: said.max(before), deadline: deadline.min(now + grace) }
            }
            down => down,
        };
    }
}

#[derive(Default)]
pub(super) struct Table {
    pub entries: BTreeMap<MemberId, Entry>,
    /// Whether the roster may have changed since this was last cleared.
    pub changed: bool,
}

impl Table {
    /// Returns whether it was news.
    pub fn learn(&mut self, id: MemberId, news: &News, now: Ticks) -> bool {
        let Standing { incarnation, health } = news.standing;
        match self.entries.get_mut(&id) {
            Some(entry) if entry.card.incarnation > incarnation => false,
            Some(entry) if entry.card.incarnation == incarnation => {
                let before = entry.state;
                entry.doubt(health, now);
                entry.state != before
            }
            _ => self.replace(id, news, now),
        }
    }

    fn replace(&mut self, id: MemberId, news: &News, now: Ticks) -> bool {
        let known = self.entries.get(&id);
        let unwanted = known.is_none() && (self.entries.len() >= MAX_MEMBERS || news.down_for >= FORGET_AFTER);
        if unwanted || news.card.size() > MAX_CARD_BYTES {
            return false;
        }
        let sound =
            |card: &Card| card.incarnation == news.standing.incarnation && !card.name.contains(char::is_control);
        let Some(card) = news.card.open().filter(sound) else { return false };
        let down = card.left || (news.standing.health == Health::Down && !known.is_some_and(Entry::is_up));
        let (comebacks, last_doubted) = match known.filter(|known| known.card.boot == card.boot) {
            Some(known) => (known.recent_comebacks(now) + u64::from(!known.is_up() && !down), now),
            None => (0, now),
        };
        let forget_at = now + FORGET_AFTER.saturating_sub(news.down_for);
        let state = if down { State::Down { forget_at } } else { State::Alive };
        let mut entry = Entry { card, signed: news.card.clone(), state, comebacks, last_doubted };
        entry.doubt(news.standing.health, now);
        self.entries.insert(id, entry);
        self.changed = true;
        true
    }

    /// Carries out the deadlines that have come, giving the doubted `patience` more.
    pub fn expire(&mut self, now: Ticks, patience: Ticks) {
        let before = self.entries.len();
        for entry in self.entries.values_mut() {
            if matches!(entry.state, State::Doubted { deadline, .. } if deadline + patience < now) {
                entry.state = State::Down { forget_at: now + FORGET_AFTER };
                self.changed = true;
            }
        }
        let mut down: Vec<_> = self.entries.values().filter(|entry| !entry.is_up()).map(Entry::forget_at).collect();
        let horizon = match down.len().checked_sub(MAX_DOWN + 1) {
            Some(excess) => *down.select_nth_unstable(excess).1,
            None => now,
        };
        self.entries.retain(|_, entry| entry.forget_at() > horizon);
        self.changed |= self.entries.len() < before;
    }

    pub fn up(&self) -> impl Iterator<Item = (MemberId, &Entry)> {
        self.entries.iter().filter(|(_, entry)| entry.is_up()).map(|(&id, entry)| (id, entry))
    }

    pub fn checksum(&self) -> u64 {
        self.up().fold(0, |sum, (id, entry)| sum ^ scatter(id, entry.card.incarnation))
    }

    /// Leaves out ghosts: dead members whose address or name has passed to another, and dispatchers and consoles that
    /// left of their own accord.
    pub fn roster(&self) -> Roster {
        let mut newest_first: Vec<_> = self.entries.iter().collect();
        newest_first.sort_by_key(|(_, entry)| Reverse(entry.forget_at()));
        let (mut addresses, mut names) = (HashSet::new(), HashSet::new());
        let members = newest_first.into_iter().filter_map(|(&id, entry)| {
            let Card { ref name, role, address, boot, left, .. } = entry.card;
            let unreplaced = addresses.insert(address) & names.insert((name, role as u8));
            let missed = unreplaced && (role == Role::Node || !left);
            (entry.is_up() || missed).then(|| Member { id, name: name.clone(), role, address, boot, up: entry.is_up() })
        });
        members.collect()
    }
}
