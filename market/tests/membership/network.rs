//! Members on a virtual clock, joined by a network that can be cut or made to lose things.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use bourse_market::membership::{Gossip, Membership, TICK};
use bourse_protocol::{Member, MemberId, Role, SecretKey};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

/// Gossip crosses one link in a fifth of a tick, which is slower than a real network.
const HOPS_PER_TICK: usize = 5;

pub struct Network {
    pub members: BTreeMap<MemberId, Membership>,
    /// These take no ticks and hear nothing.
    pub paused: BTreeSet<MemberId>,
    /// These hear only each other.
    pub deaf: BTreeSet<MemberId>,
    /// These are heard only by each other.
    pub mute: BTreeSet<MemberId>,
    pub loss: f64,
    pub sent: usize,
    /// The work that all the members together can do in one hop, if they share one machine.
    pub budget: Option<usize>,
    work: usize,
    /// For how many more ticks each idle connection stays open.
    connected: BTreeMap<[MemberId; 2], u32>,
    rng: StdRng,
    in_flight: VecDeque<(MemberId, MemberId, Gossip)>,
}

impl Network {
    /// Members that have joined at once, through one of them, and agree.
    pub fn of(size: usize, seed: u64) -> Self {
        let mut network = Self {
            members: BTreeMap::new(),
            paused: BTreeSet::new(),
            deaf: BTreeSet::new(),
            mute: BTreeSet::new(),
            loss: 0.0,
            sent: 0,
            budget: None,
            work: 0,
            connected: BTreeMap::new(),
            rng: StdRng::seed_from_u64(seed),
            in_flight: VecDeque::new(),
        };
        for number in 0..size {
            let key = network.new_key();
            network.start(&key, number as u16, 1);
        }
        network.until(Duration::from_secs(5), |network| network.all_count(size));
        network.run(Duration::from_secs(3));
        network
    }

    pub fn new_key(&mut self) -> SecretKey {
        SecretKey::from_seed(self.rng.random())
    }

    /// Starts a member, in place of any other with its key. Its name and address follow from `number`.
    pub fn start(&mut self, key: &SecretKey, number: u16, boot: u64) -> MemberId {
        let (id, address) = (key.public().member_id(), SocketAddr::from(([10, 0, 0, 1], number)));
        let member = Member { id, name: format!("n{number}"), role: Role::Node, address, boot, up: true };
        let mut membership = Membership::new(key.clone(), &member);
        if let Some(&seed) = self.members.keys().find(|&&other| other != id) {
            membership.handle_contact(seed);
        }
        self.members.insert(id, membership);
        id
    }

    pub fn some(&self, count: usize) -> BTreeSet<MemberId> {
        self.members.keys().copied().take(count).collect()
    }

    pub fn split_off(&mut self, side: BTreeSet<MemberId>) {
        (self.deaf, self.mute) = (side.clone(), side);
    }

    pub fn heal(&mut self) {
        self.split_off(BTreeSet::new());
    }

    /// Whether every running member takes exactly this many to be up.
    pub fn all_count(&self, up: usize) -> bool {
        self.running().all(|(_, member)| member.roster().nodes().len() == up)
    }

    pub fn running(&self) -> impl Iterator<Item = (&MemberId, &Membership)> {
        self.members.iter().filter(|(id, _)| !self.paused.contains(id))
    }

    pub fn run(&mut self, time: Duration) {
        self.throughout(time, |_| true);
    }

    #[track_caller]
    pub fn throughout(&mut self, time: Duration, invariant: impl Fn(&Self) -> bool) {
        for tick in 1..=time.div_duration_f64(TICK) as u32 {
            self.tick();
            assert!(invariant(self), "broken after {:?}", TICK * tick);
        }
    }

    #[track_caller]
    pub fn until(&mut self, deadline: Duration, condition: impl Fn(&Self) -> bool) {
        let mut waited = Duration::ZERO;
        while !condition(self) {
            assert!(waited < deadline * 4, "it has not happened in {waited:?}");
            self.tick();
            waited += TICK;
        }
        assert!(waited <= deadline, "it took {waited:?}");
    }

    pub fn backlog(&self) -> usize {
        self.in_flight.len()
    }

    /// In beats: a handshake is worth about twenty, and a card whose signature may need checking two.
    fn cost(&mut self, from: MemberId, to: MemberId, gossip: &Gossip) -> usize {
        let handshake = usize::from(self.connected.insert([from.min(to), from.max(to)], 24).is_none()) * 20;
        handshake + if let Gossip::News { news } = gossip { 1 + 2 * news.len() } else { 1 }
    }

    fn tick(&mut self) {
        self.connected.values_mut().for_each(|left| *left -= 1);
        self.connected.retain(|_, left| *left > 0);
        let running = self.members.iter_mut().filter(|(id, _)| !self.paused.contains(id));
        running.for_each(|(_, member)| member.handle_tick());
        for _ in 0..HOPS_PER_TICK {
            let limit = self.budget.map_or(usize::MAX, |budget| self.work + budget);
            while self.work < limit
                && let Some((from, to, gossip)) = self.in_flight.pop_front()
            {
                self.work += self.cost(from, to, &gossip);
                let cut = (self.deaf.contains(&to) && !self.deaf.contains(&from))
                    || (self.mute.contains(&from) && !self.mute.contains(&to));
                let lost = cut || self.paused.contains(&to) || self.rng.random_bool(self.loss);
                if let Some(member) = self.members.get_mut(&to).filter(|_| !lost) {
                    member.handle_gossip(from, gossip);
                }
            }
            let waiting = self.in_flight.len();
            for (&from, member) in &mut self.members {
                self.in_flight.extend(member.poll_gossip().into_iter().map(|(to, gossip)| (from, to, gossip)));
            }
            self.sent += self.in_flight.len() - waiting;
        }
    }
}
