//! Who is in the cluster, and who has gone silent.
//!
//! Each member exchanges beats with a few neighbours. One that misses them is suspected, the suspicion is flooded, and
//! each member takes it for dead unless it answers with a newer card. Neighbours whose checksums differ compare tables.
//!
//! Time is a count of [`TICK`]s, never a clock. A member that was paused or starved has missed its ticks too, so it
//! does not wake up to blame the others.

mod gossip;
mod lag;
mod rings;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bourse_protocol::{Member, MemberId, Roster, SecretKey};

pub use self::gossip::{Card, Gossip, Health, News, Standing};
use self::lag::Lag;
use self::table::{Entry, Table};

pub const TICK: Duration = Duration::from_millis(250);

type Ticks = u64;

const fn ticks(milliseconds: u64) -> Ticks {
    milliseconds / TICK.as_millis() as u64
}

const BEAT_EVERY: Ticks = ticks(500);
/// How long a neighbour may be silent before it is suspected.
const SILENCE: Ticks = ticks(1_500);
/// The same for a new neighbour, which has yet to be dialled.
const FIRST_SILENCE: Ticks = ticks(2_250);
/// Tables are compared no more often than this, and only once news has stopped arriving or four times this has passed.
const COMPARE_EVERY: Ticks = ticks(750);
const SEARCH_EVERY: Ticks = ticks(1_000);
/// A member that lost neighbours this recently may be in a partition, and watches more widely to find its extent.
const ALARM: Ticks = ticks(4_000);
const MAX_WIDTH: usize = 12;

/// The boot number after `last`. The step is `random`, so that a disk that is rolled back does not repeat a number.
pub fn next_boot(last: u64, random: u16) -> u64 {
    last + 1 + u64::from(random)
}

#[derive(Clone, Copy)]
struct Neighbour {
    /// When it will be suspected, unless it is heard from.
    due: Ticks,
    /// Of its latest beat.
    tick: Ticks,
}

pub struct Membership {
    key: SecretKey,
    me: MemberId,
    card: Card,
    now: Ticks,
    table: Table,
    evicted: BTreeSet<MemberId>,
    roster: Arc<Roster>,
    checksum: u64,
    neighbours: BTreeMap<MemberId, Neighbour>,
    lag: Lag,
    /// This member's own unanswered suspicions.
    accused: BTreeSet<MemberId>,
    alarmed_until: Ticks,
    width: usize,
    /// Members whose news is to be flooded, and who brought it.
    to_flood: BTreeMap<MemberId, MemberId>,
    outgoing: Vec<(MemberId, Gossip)>,
    last_news: Ticks,
    next_comparison: Ticks,
}

impl Membership {
    /// A cluster of one. The id of `member` is that of `key`.
    pub fn new(key: SecretKey, member: &Member) -> Self {
        let Member { ref name, role, address, boot, .. } = *member;
        let mut membership = Self {
            me: key.public().member_id(),
            key,
            card: Card { name: name.clone(), role, address, boot, incarnation: boot << 16, left: false },
            now: 0,
            table: Table::default(),
            evicted: BTreeSet::new(),
            roster: Arc::default(),
            checksum: 0,
            neighbours: BTreeMap::new(),
            lag: Lag::default(),
            accused: BTreeSet::new(),
            alarmed_until: 0,
            width: 1,
            to_flood: BTreeMap::new(),
            outgoing: Vec::new(),
            last_news: 0,
            next_comparison: 0,
        };
        membership.announce(membership.card.incarnation);
        membership.refresh();
        membership
    }

    /// As of the last [`Self::poll_gossip`]. It stays the same `Arc` until it changes.
    pub fn roster(&self) -> &Arc<Roster> {
        &self.roster
    }

    pub fn neighbours(&self) -> impl Iterator<Item = MemberId> {
        self.neighbours.keys().copied()
    }

    pub fn address(&self, id: MemberId) -> Option<SocketAddr> {
        Some(self.table.entries.get(&id)?.card.address)
    }

    /// Joins the cluster of `peer`, who was found at some address.
    pub fn handle_contact(&mut self, peer: MemberId) {
        self.tell(peer, [self.me]);
        self.summarise(peer, true);
    }

    /// To be called every [`TICK`]. Ticks that were missed must not be made up.
    pub fn handle_tick(&mut self) {
        self.now += 1;
        let patience = self.lag.patience();
        self.table.expire(self.now, patience);
        let silent = self.neighbours.iter().filter(|(_, neighbour)| neighbour.due + patience <= self.now);
        let silent: Vec<_> = silent.map(|(&id, _)| id).collect();
        silent.into_iter().for_each(|id| self.handle_unreachable(id));
        self.accused.retain(|id| {
            self.now < self.alarmed_until && self.table.entries.get(id).is_some_and(Entry::is_in_question)
        });
        self.refresh();
        let (checksum, tick) = (self.checksum, self.now);
        let beat = |echo| Gossip::Beat { checksum, answer: true, tick, echo };
        if self.now.is_multiple_of(BEAT_EVERY) {
            self.outgoing.extend(self.neighbours.iter().map(|(&id, neighbour)| (id, beat(neighbour.tick))));
        }
        if self.now.is_multiple_of(SEARCH_EVERY) {
            self.outgoing.extend(self.someone_missing().map(|id| (id, beat(0))));
        }
    }

    /// Nothing listens at the address of `peer` any more, so there is no need to wait for its silence.
    pub fn handle_unreachable(&mut self, peer: MemberId) {
        let Some(entry) = self.table.entries.get(&peer).filter(|_| self.neighbours.contains_key(&peer)) else { return };
        let mut news = entry.news(self.now);
        news.standing.health = Health::Suspect;
        if self.table.learn(peer, &news, self.now) {
            self.accused.insert(peer);
            self.alarmed_until = self.now + ALARM;
            self.to_flood.insert(peer, self.me);
        }
    }

    pub fn handle_gossip(&mut self, from: MemberId, gossip: Gossip) {
        self.lag.hear(self.now);
        if let Some(neighbour) = self.neighbours.get_mut(&from) {
            neighbour.due = self.now + SILENCE;
        }
        match gossip {
            Gossip::Beat { checksum, answer, tick, echo } => {
                self.lag.hear_echo(echo);
                self.handle_beat(from, checksum, answer, tick);
            }
            Gossip::News { news } => self.handle_news(from, &news),
            Gossip::Summary { standings, answer } => self.handle_summary(from, standings.into_iter().collect(), answer),
            Gossip::Unknown => {}
        }
    }

    /// Forgets these members, and ignores all news of them.
    pub fn handle_evicted(&mut self, evicted: BTreeSet<MemberId>) {
        self.table.entries.retain(|id, _| *id == self.me || !evicted.contains(id));
        self.table.changed = true;
        self.evicted = evicted;
    }

    pub fn handle_leave(&mut self) {
        self.card.left = true;
        self.announce(self.card.incarnation);
    }

    /// Whether a poll would yield anything.
    pub fn has_gossip(&self) -> bool {
        !(self.outgoing.is_empty() && self.to_flood.is_empty())
    }

    /// What to send, and to whom. News that arrives between two polls is passed on in one batch.
    pub fn poll_gossip(&mut self) -> Vec<(MemberId, Gossip)> {
        self.refresh();
        let to_flood = mem::take(&mut self.to_flood);
        let nearest = if to_flood.is_empty() { BTreeSet::new() } else { self.nearest_undoubted() };
        for neighbour in self.neighbours().collect::<Vec<_>>() {
            let concerns = |id| nearest.contains(&neighbour) || id == neighbour || id == self.me;
            let news = to_flood.iter().filter(|&(&id, &source)| source != neighbour && concerns(id));
            self.tell(neighbour, news.map(|(&id, _)| id).collect::<Vec<_>>());
        }
        mem::take(&mut self.outgoing)
    }

    /// Those that news is flooded to. They stay few, however many are watched.
    fn nearest_undoubted(&self) -> BTreeSet<MemberId> {
        let undoubted = |id: &MemberId| self.table.entries.get(id).is_some_and(|entry| !entry.is_in_question());
        rings::neighbours(self.me, &self.neighbours().filter(undoubted).collect::<Vec<_>>(), 1)
    }

    fn handle_beat(&mut self, from: MemberId, checksum: u64, answer: bool, tick: Ticks) {
        if let Some(neighbour) = self.neighbours.get_mut(&from) {
            neighbour.tick = tick;
        } else if answer {
            let beat = Gossip::Beat { checksum: self.checksum, answer: false, tick: self.now, echo: tick };
            self.outgoing.push((from, beat));
        }
        let patience = self.lag.patience();
        if patience == 0 && self.table.entries.get(&from).is_some_and(Entry::is_in_question) {
            self.tell(from, [from]);
        }
        let settled = self.now >= self.last_news + BEAT_EVERY || self.now >= self.next_comparison + 3 * COMPARE_EVERY;
        let due = self.now >= self.next_comparison + patience;
        if checksum != self.checksum && due && (settled || !self.roster.is_up(from)) {
            self.next_comparison = self.now + COMPARE_EVERY;
            self.summarise(from, true);
        }
    }

    fn handle_news(&mut self, from: MemberId, news: &[News]) {
        let mut corrections = Vec::new();
        for news in news {
            let id = news.card.signer().member_id();
            if id == self.me {
                self.defend(news);
            } else if !self.evicted.contains(&id) && self.table.learn(id, news, self.now) {
                self.to_flood.insert(id, from);
                self.last_news = self.now;
            }
            let outdated = |entry: &Entry| entry.card.incarnation > news.standing.incarnation;
            if self.lag.patience() == 0 && self.table.entries.get(&id).is_some_and(outdated) {
                corrections.push(id);
            }
        }
        self.tell(from, corrections);
    }

    fn handle_summary(&mut self, from: MemberId, theirs: BTreeMap<MemberId, Standing>, answer: bool) {
        let ours = |id| self.table.entries.get(id).map(Entry::standing);
        let behind = theirs.iter().any(|(id, standing)| ours(id) < Some(*standing));
        let ahead: Vec<_> =
            self.table.entries.keys().filter(|id| ours(id) > theirs.get(id).copied()).copied().collect();
        self.tell(from, ahead);
        if answer && behind {
            self.summarise(from, false);
        }
    }

    /// Answers a doubt about this member, or a card from a life that its disk has forgotten.
    fn defend(&mut self, news: &News) {
        if news.standing > (Standing { incarnation: self.card.incarnation, health: Health::Alive })
            && let Some(card) = news.card.open().filter(|card| card.incarnation >= self.card.incarnation)
            && !self.card.left
        {
            // Peers would take the records of a lower boot for old ones.
            if card.boot > self.card.boot {
                self.card.boot = next_boot(card.boot, self.card.boot as u16);
            }
            self.announce(card.incarnation);
        }
    }

    fn announce(&mut self, above: u64) {
        self.card.incarnation = above.saturating_add(1);
        let standing = Standing { incarnation: self.card.incarnation, health: Health::Alive };
        self.table.learn(self.me, &News { card: self.key.sign(&self.card), standing, down_for: 0 }, self.now);
        self.to_flood.insert(self.me, self.me);
    }

    fn tell(&mut self, to: MemberId, about: impl IntoIterator<Item = MemberId>) {
        let news: Vec<_> =
            about.into_iter().filter_map(|id| Some(self.table.entries.get(&id)?.news(self.now))).collect();
        if !news.is_empty() {
            self.outgoing.push((to, Gossip::News { news }));
        }
    }

    fn summarise(&mut self, to: MemberId, answer: bool) {
        let standings = self.table.entries.iter().map(|(&id, entry)| (id, entry.standing())).collect();
        self.outgoing.push((to, Gossip::Summary { standings, answer }));
    }

    /// A dead member to try, in case it is only on the other side of a partition.
    fn someone_missing(&self) -> Option<MemberId> {
        // Those that the roster takes for ghosts get one turn in four: two live members may have the same name.
        let ghosts_too = self.now.is_multiple_of(4 * SEARCH_EVERY);
        let missing = self.table.entries.iter().filter(|(_, entry)| !entry.is_up() && !entry.card.left);
        let salt = rings::scatter(self.me, self.now);
        let candidates = missing.map(|(&id, _)| id).filter(|&id| ghosts_too || self.roster.get(id).is_some());
        candidates.min_by_key(|&id| rings::scatter(id, salt))
    }

    /// Brings what is derived from the table up to date.
    fn refresh(&mut self) {
        let width = if self.lag.patience() == 0 { (1 + self.accused.len() / 2).min(MAX_WIDTH) } else { 1 };
        if !mem::take(&mut self.table.changed) && width == self.width {
            return;
        }
        self.width = width;
        self.checksum = self.table.checksum();
        let roster = self.table.roster();
        if roster != *self.roster {
            self.roster = Arc::new(roster);
        }
        let others: Vec<_> = self.table.up().map(|(id, _)| id).filter(|&id| id != self.me).collect();
        let new = Neighbour { due: self.now + FIRST_SILENCE, tick: 0 };
        let watch = |id| (id, self.neighbours.get(&id).copied().unwrap_or(new));
        self.neighbours = rings::neighbours(self.me, &others, width).into_iter().map(watch).collect();
    }
}
