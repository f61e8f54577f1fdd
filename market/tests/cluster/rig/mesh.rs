//! Whole members, which learn of each other and of the catalogue only through the network.
//!
//! They are numbered with the nodes first, then the dispatchers.

use std::collections::BTreeMap;
use std::time::Duration;

use bourse_market::Router;
use bourse_market::ledger::{Draft, Presumed};
use bourse_market::membership::next_boot;
use bourse_protocol::{Change, MemberId, Moment, Role, SecretKey, Verdict};
use rand::RngExt;

use super::peer::{Disk, Packet, Peer};
use super::{Clock, Daemon, Machine, Rig};

#[derive(Default)]
pub struct Mesh {
    /// Empty in a rig whose members are simply told the roster and the catalogue.
    pub peers: Vec<Peer>,
    in_flight: BTreeMap<(Moment, u64), (MemberId, MemberId, Packet)>,
    sent: u64,
}

fn administrator() -> SecretKey {
    SecretKey::from_seed([1; 32])
}

impl Rig {
    /// Makes every member start afresh with a blank disk, and find the others.
    pub fn with_mesh(mut self) -> Self {
        for member in 0..self.members() {
            let disk = Disk::blank(self.rng.random());
            self.mesh.peers.push(Peer::start(self.now, disk, administrator().public(), Role::Unknown, member));
            self.boot(member);
        }
        self
    }

    pub fn members(&self) -> usize {
        self.nodes.len() + self.dispatchers.len()
    }

    pub fn id(&self, member: usize) -> MemberId {
        self.nodes.get(member).map_or_else(|| self.dispatchers[member - self.nodes.len()].id, |node| node.config.id)
    }

    pub fn daemon(&self, member: usize) -> Daemon {
        self.nodes.get(member).map_or_else(|| self.dispatchers[member - self.nodes.len()].daemon, |node| node.daemon)
    }

    pub fn set_daemon(&mut self, member: usize, daemon: Daemon) {
        match member.checked_sub(self.nodes.len()) {
            None => self.nodes[member].daemon = daemon,
            Some(dispatcher) => self.dispatchers[dispatcher].daemon = daemon,
        }
    }

    pub fn clock(&mut self, member: usize) -> &mut Clock {
        match member.checked_sub(self.nodes.len()) {
            None => &mut self.nodes[member].clock,
            Some(dispatcher) => &mut self.dispatchers[dispatcher].clock,
        }
    }

    /// Replaces the disk of a member whose machine is down.
    pub fn wipe(&mut self, member: usize) {
        self.mesh.peers[member].disk = Disk::blank(self.rng.random());
        match member.checked_sub(self.nodes.len()) {
            None => self.nodes[member].deeds.clear(),
            Some(dispatcher) => self.dispatchers[dispatcher].routes.clear(),
        }
    }

    /// Loses the catalogue of a member whose daemon is down.
    pub fn damage(&mut self, member: usize) {
        let disk = &self.mesh.peers[member].disk;
        self.roll_back(member, Disk { records: Vec::new(), ..disk.clone() });
    }

    /// Puts an earlier copy of its disk into a member whose daemon is down.
    pub fn roll_back(&mut self, member: usize, snapshot: Disk) {
        let disk = &mut self.mesh.peers[member].disk;
        *disk = Disk { lapses: disk.lapses + 1, ..snapshot };
    }

    /// Starts a member's daemon from what is on its disk.
    pub fn boot(&mut self, member: usize) {
        let (now, dispatcher) = (self.now, member.checked_sub(self.nodes.len()));
        *self.clock(member) = Clock { started: now, skew: self.clock(member).skew, ..Clock::default() };
        let peer = &mut self.mesh.peers[member];
        let role = if dispatcher.is_some() { Role::Dispatcher } else { Role::Node };
        let disk = Disk { boot: next_boot(peer.disk.boot, self.rng.random()), ..peer.disk.clone() };
        let remembers = peer.disk.boot > 0;
        *peer = Peer::start(now, disk, administrator().public(), role, member);
        peer.remembers = remembers;
        let (id, boot) = (peer.disk.key.public().member_id(), peer.disk.boot);
        if let Some(dispatcher) = dispatcher.map(|at| &mut self.dispatchers[at]) {
            peer.presumed = Presumed::new(dispatcher.routes.values().map(|route| route.app.clone()));
            let last_routes = std::mem::take(&mut dispatcher.routes).into_values().collect();
            (dispatcher.id, dispatcher.daemon) = (id, Daemon::Running);
            dispatcher.router = Router::new(Moment::default(), id, boot, last_routes);
        } else {
            let node = &mut self.nodes[member];
            (node.config.id, node.config.boot) = (id, boot - 1);
            node.restart(now);
            peer.presumed = Presumed::new(node.guests.values().map(|guest| guest.app.clone()));
        }
    }

    /// Cuts a member's power, which ends its instances too.
    pub fn crash(&mut self, member: usize) {
        self.set_daemon(member, Daemon::Gone);
        self.nodes.get_mut(member).into_iter().for_each(Machine::kill);
    }

    pub fn pause(&mut self, member: usize, seconds: f64) {
        self.set_daemon(member, Daemon::Paused { until: self.now + Duration::from_secs_f64(seconds) });
    }

    /// Whether all members take exactly each other to be up, and have the same ledger.
    pub fn has_one_view(&self) -> bool {
        self.mesh.peers.iter().all(|peer| {
            let roster = peer.membership.roster();
            roster.nodes().len() + roster.dispatchers().len() == self.members()
                && (0..self.members()).all(|member| roster.is_up(self.id(member)))
                && peer.ledger.checksum() == self.mesh.peers[0].ledger.checksum()
        })
    }

    pub fn publish(&mut self, member: usize, change: Change) {
        self.publish_all(member, vec![change]);
    }

    /// Makes changes through one member, by that member's clock. An update goes on trial.
    pub fn publish_all(&mut self, member: usize, changes: Vec<Change>) {
        let mut fallbacks = Vec::new();
        for change in &changes {
            let Change::Apply { app, spec } = change else { continue };
            self.workloads.entry(app.clone()).or_default();
            let proven = self.mesh.peers[member].ledger.catalogue().apps.get(app).map(|app| &app.proven().spec);
            let replaced = proven.filter(|proven| proven.program != spec.program);
            fallbacks
                .extend(replaced.map(|spec| Change::SetFallback { app: app.clone(), spec: Box::new(spec.clone()) }));
        }
        let (now, draft) = (self.now, Draft::new(fallbacks.into_iter().chain(changes)));
        let at = self.clock(member).wall(now);
        let peer = &mut self.mesh.peers[member];
        let basis = peer.ledger.basis(draft.subjects());
        peer.store(vec![administrator().sign(&draft.record(&basis, at))]);
    }

    pub(super) fn pronounce(&mut self, judge: MemberId, verdict: Verdict) {
        let Some(peer) = self.mesh.peers.iter_mut().find(|peer| peer.disk.key.public().member_id() == judge) else {
            return self.record(verdict);
        };
        let record = peer.ledger.verdict_record(verdict, Clock::default().wall(self.now));
        peer.store(record.iter().map(|record| peer.disk.key.sign(record)).collect());
    }

    pub(super) fn gossip(&mut self) {
        if self.mesh.peers.is_empty() {
            return;
        }
        let ids: Vec<_> = (0..self.members()).map(|member| self.id(member)).collect();
        for member in 0..ids.len() {
            if matches!(self.daemon(member), Daemon::Paused { until } if until <= self.now) {
                self.set_daemon(member, Daemon::Running);
            }
        }
        while let Some(next) = self.mesh.in_flight.first_entry().filter(|next| next.key().0 <= self.now) {
            let ((_, number), (from, to, packet)) = next.remove_entry();
            let Some(member) = ids.iter().position(|id| *id == to) else { continue };
            match self.daemon(member) {
                Daemon::Running => self.mesh.peers[member].receive(self.now, from, packet),
                Daemon::Paused { until } => _ = self.mesh.in_flight.insert((until, number), (from, to, packet)),
                Daemon::Gone => {}
            }
        }
        for (member, &from) in ids.iter().enumerate() {
            if self.daemon(member) != Daemon::Running {
                continue;
            }
            let peer = &mut self.mesh.peers[member];
            // It was given the first member's address, and remembers the others' once it has run.
            let remembers = peer.remembers && self.rng.random();
            peer.advance(self.now, ids[if remembers { self.rng.random_range(0..ids.len()) } else { 0 }]);
            for (to, packet) in peer.poll_packets() {
                for delay in self.network.delays(from, to, &mut self.rng) {
                    self.mesh.sent += 1;
                    self.mesh.in_flight.insert((self.now + delay, self.mesh.sent), (from, to, packet.clone()));
                }
            }
            self.pass_on_news(member);
        }
    }

    fn pass_on_news(&mut self, member: usize) {
        let (now, clock) = (self.now, *self.clock(member));
        let (local, (roster, catalogue)) = (clock.read(now), self.mesh.peers[member].poll_news(now));
        if let Some(node) = self.nodes.get_mut(member) {
            node.trader.handle_wall_clock(local, clock.wall(now));
            roster.into_iter().for_each(|roster| node.trader.handle_roster(local, roster));
            catalogue.into_iter().for_each(|catalogue| node.trader.handle_catalogue(local, catalogue));
        } else {
            let router = &mut self.dispatchers[member - self.nodes.len()].router;
            roster.into_iter().for_each(|roster| router.handle_roster(local, roster));
            catalogue.into_iter().for_each(|catalogue| router.handle_catalogue(local, catalogue));
        }
    }
}
