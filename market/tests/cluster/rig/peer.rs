//! A member's end of the mesh: the real failure detector and ledger, driven as a daemon drives them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bourse_market::ledger::{Ledger, Presumed, Record};
use bourse_market::membership::{Gossip, Membership, TICK};
use bourse_protocol::{Catalogue, Digest, Member, MemberId, Moment, PublicKey, Role, Roster, SecretKey, Signed};

/// How long a daemon looks for its peers before it goes on alone.
const JOINING: Duration = Duration::from_secs(3);
const SEARCH_PAUSE: Duration = Duration::from_secs(2);
const PULL_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub enum Packet {
    Gossip { gossip: Gossip, ledger: u64 },
    Pull { have: BTreeSet<Digest> },
    Records(Vec<Signed<Record>>),
}

/// What outlasts a daemon.
#[derive(Clone)]
pub struct Disk {
    pub key: SecretKey,
    pub boot: u64,
    pub records: Vec<Signed<Record>>,
    /// How often it has been damaged or rolled back.
    pub lapses: u32,
}

pub struct Peer {
    pub disk: Disk,
    pub membership: Membership,
    pub ledger: Ledger,
    pub presumed: Presumed,
    /// Whether it has run before, and so knows the others' addresses.
    pub remembers: bool,
    /// What its trader or router was last told; nothing until it has joined.
    pub told: Option<(Arc<Roster>, Arc<Catalogue>)>,
    started: Moment,
    next_tick: Moment,
    next_pull: Moment,
    /// The member that it last asked to let it in. It announces itself once it has that one's catalogue.
    asked: Option<MemberId>,
    next_search: Moment,
    outgoing: Vec<(MemberId, Packet)>,
}

impl Disk {
    pub fn blank(seed: [u8; 32]) -> Self {
        Self { key: SecretKey::from_seed(seed), boot: 0, records: Vec::new(), lapses: 0 }
    }
}

impl Peer {
    pub fn start(now: Moment, disk: Disk, root: PublicKey, role: Role, number: usize) -> Self {
        let (id, address) = (disk.key.public().member_id(), ([127, 0, 0, 1], number as u16).into());
        let member = Member { id, name: number.to_string(), role, address, boot: disk.boot, up: true };
        let mut ledger = Ledger::new(root);
        ledger.merge(disk.records.clone());
        Self {
            membership: Membership::new(disk.key.clone(), &member),
            disk,
            ledger,
            presumed: Presumed::default(),
            remembers: false,
            told: None,
            started: now,
            next_tick: now,
            next_pull: now,
            asked: None,
            next_search: now,
            outgoing: Vec::new(),
        }
    }

    /// Takes a tick if one is due. Now and then it tries the address of `lead`, unless that member is known to be up.
    pub fn advance(&mut self, now: Moment, lead: MemberId) {
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.membership.handle_tick();
        }
        if now >= self.next_search {
            self.next_search = now + if self.membership.neighbours().next().is_none() { TICK } else { SEARCH_PAUSE };
            self.asked = Some(lead).filter(|lead| !self.membership.roster().is_up(*lead));
            self.outgoing.extend(self.asked.map(|lead| (lead, Packet::Pull { have: self.ledger.digests() })));
        }
    }

    pub fn receive(&mut self, now: Moment, from: MemberId, packet: Packet) {
        match packet {
            Packet::Gossip { gossip, ledger } => {
                self.membership.handle_gossip(from, gossip);
                if ledger != self.ledger.checksum() && now >= self.next_pull {
                    self.next_pull = now + PULL_PAUSE;
                    self.outgoing.push((from, Packet::Pull { have: self.ledger.digests() }));
                }
            }
            Packet::Pull { have } => {
                let mut records = self.ledger.records();
                records.retain(|record| !have.contains(&record.digest()));
                self.outgoing.push((from, Packet::Records(records)));
            }
            Packet::Records(records) => {
                self.store(records);
                if self.asked.take_if(|asked| *asked == from).is_some() {
                    self.membership.handle_contact(from);
                }
            }
        }
    }

    /// Writes down whichever records are news, and pushes them to its neighbours.
    pub fn store(&mut self, records: Vec<Signed<Record>>) {
        let fresh = self.ledger.merge(records).fresh;
        if !fresh.is_empty() {
            self.disk.records = self.ledger.records();
            self.outgoing.extend(self.membership.neighbours().map(|to| (to, Packet::Records(fresh.clone()))));
        }
    }

    pub fn poll_packets(&mut self) -> Vec<(MemberId, Packet)> {
        let ledger = self.ledger.checksum();
        let gossip = self.membership.poll_gossip().into_iter();
        self.outgoing.extend(gossip.map(|(to, gossip)| (to, Packet::Gossip { gossip, ledger })));
        std::mem::take(&mut self.outgoing)
    }

    /// The roster and the catalogue, each if it has changed.
    pub fn poll_news(&mut self, now: Moment) -> (Option<Arc<Roster>>, Option<Arc<Catalogue>>) {
        let (roster, catalogue) = (self.membership.roster(), self.ledger.catalogue());
        let news = match &self.told {
            None if roster.members().count() == 1 && now < self.started + JOINING => return (None, None),
            None => (true, true),
            Some(told) => (!Arc::ptr_eq(&told.0, roster), !Arc::ptr_eq(&told.1, catalogue)),
        };
        self.told = Some((roster.clone(), catalogue.clone()));
        (news.0.then(|| roster.clone()), news.1.then(|| self.presumed.complete(&self.ledger)))
    }
}
