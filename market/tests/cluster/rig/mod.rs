//! A small cluster in virtual time, with traffic and a network that can be made to misbehave.

mod clock;
mod crowd;
pub mod garbling;
mod jobs;
mod machine;
mod mesh;
pub mod moves;
mod network;
mod orders;
mod peer;
mod power;
mod servers;
mod traffic;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bourse_market::{Action, Router, RouterAction};
use bourse_protocol::{
    App, AppName, AppSpec, Catalogue, Member, MemberId, Message, Mib, Moment, Priority, ProcessSpec, Program, Revision,
    Role, Roster, Route, Worth,
};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub use self::clock::Clock;
pub use self::crowd::{Crowd, Fate, Request};
pub use self::jobs::job;
pub use self::machine::Machine;
pub use self::network::Network;
pub use self::peer::Disk;
pub use self::power::Plug;
pub use self::servers::Server;
pub use self::traffic::Workload;

pub struct Rig {
    pub now: Moment,
    /// It must divide the router's period.
    pub tick: Duration,
    pub nodes: Vec<Machine>,
    pub dispatchers: Vec<Dispatcher>,
    pub workloads: BTreeMap<AppName, Workload>,
    /// Without it, traffic is a fluid.
    pub crowd: Option<Crowd>,
    pub network: Network,
    pub mesh: mesh::Mesh,
    pub moves: moves::Moves,
    pub messages: u64,
    pub rng: Xoshiro256PlusPlus,
    pub catalogue: Arc<Catalogue>,
    in_flight: BTreeMap<(Moment, u64), (MemberId, MemberId, Message)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Daemon {
    Running,
    /// What is sent to it waits.
    Paused {
        until: Moment,
    },
    Gone,
}

pub struct Dispatcher {
    pub id: MemberId,
    pub daemon: Daemon,
    pub clock: Clock,
    pub router: Router,
    pub routes: BTreeMap<AppName, Route>,
}

pub fn name(app: &str) -> AppName {
    app.parse().unwrap()
}

pub fn app(app: &str, priority: f64, memory: u64) -> App {
    let mut spec = AppSpec::new(Mib(memory), Program::Process(ProcessSpec::default()));
    spec.worth = Worth::Priority(Priority(priority));
    App::new(name(app), Revision(1), spec)
}

impl Rig {
    /// Nodes of the given cores and MiB, and one dispatcher.
    pub fn new(sizes: &[(f64, u64)]) -> Self {
        Self::seeded(1, sizes, 1)
    }

    pub fn seeded(seed: u64, sizes: &[(f64, u64)], dispatchers: usize) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let now = Moment::default();
        let nodes = sizes.iter().map(|(cpu, memory)| Machine::new(&mut rng, *cpu, Mib(*memory))).collect();
        let dispatcher = |id| Dispatcher {
            id,
            daemon: Daemon::Running,
            clock: Clock::default(),
            router: Router::new(now, id, 1, Vec::new()),
            routes: BTreeMap::new(),
        };
        let dispatchers = (0..dispatchers).map(|_| dispatcher(MemberId(rng.random()))).collect();
        let mut rig = Self {
            now,
            tick: Duration::from_millis(10),
            mesh: mesh::Mesh::default(),
            moves: moves::Moves::default(),
            nodes,
            dispatchers,
            workloads: BTreeMap::new(),
            crowd: None,
            network: Network::default(),
            messages: 0,
            rng,
            catalogue: Arc::default(),
            in_flight: BTreeMap::new(),
        };
        rig.announce();
        rig
    }

    /// Applies a manifest. A new application's requests take 10 ms each, and it starts in a second.
    pub fn apply(&mut self, app: App) -> &mut Workload {
        let name = app.name.clone();
        Arc::make_mut(&mut self.catalogue).list_for(&app.spec).insert(name.clone(), Arc::new(app));
        self.spread_catalogue();
        self.workloads.entry(name).or_default()
    }

    pub fn edit(&mut self, app: &str, change: impl FnOnce(&mut App)) {
        let mut app = App::clone(self.catalogue.get(&name(app)).unwrap());
        change(&mut app);
        self.apply(app);
    }

    pub fn remove(&mut self, app: &str) {
        Arc::make_mut(&mut self.catalogue).apps.remove(&name(app));
        self.spread_catalogue();
    }

    pub fn workload(&mut self, app: &str) -> &mut Workload {
        self.workloads.get_mut(&name(app)).unwrap()
    }

    /// Sets an application's demand to what needs this many cores.
    pub fn load(&mut self, app: &str, cores: f64) {
        let workload = self.workload(app);
        workload.rate = cores / workload.cost;
    }

    /// Restarts a node's daemon, which adopts its instances and takes up any change to its `config`.
    pub fn restart(&mut self, node: usize) {
        self.nodes[node].restart(self.now);
        self.announce();
    }

    pub fn kill(&mut self, node: usize) {
        self.nodes[node].kill();
        self.announce();
    }

    /// Tells every member who it can reach, and what the catalogue is.
    pub fn announce(&mut self) {
        let nodes = self.nodes.iter().map(|node| (node.config.id, Role::Node, node.config.boot, node.up));
        let members: Vec<_> = nodes.chain(self.dispatchers.iter().map(|d| (d.id, Role::Dispatcher, 1, true))).collect();
        let island = &self.network.island;
        let roster_of = |viewer: MemberId| {
            let member = |&(id, role, boot, up): &(MemberId, Role, u64, bool)| {
                let up = up && island.contains(&id) == island.contains(&viewer);
                Member { id, name: id.to_string(), role, address: ([127, 0, 0, 1], 0).into(), boot, up }
            };
            Arc::new(members.iter().map(member).collect::<Roster>())
        };
        for node in &mut self.nodes {
            node.trader.handle_roster(self.now, roster_of(node.config.id));
        }
        for dispatcher in &mut self.dispatchers {
            dispatcher.router.handle_roster(self.now, roster_of(dispatcher.id));
        }
        self.spread_catalogue();
    }

    pub fn run(&mut self, seconds: f64) {
        let until = self.now + Duration::from_secs_f64(seconds);
        while self.now < until {
            self.now = self.now + self.tick;
            self.boot_woken();
            self.gossip();
            self.deliver();
            self.drive();
            self.carry_machines();
            self.check_singletons();
            if let Some(mut crowd) = self.crowd.take() {
                crowd.step(self);
                self.crowd = Some(crowd);
            } else if self.now.0.as_millis().is_multiple_of(Router::PERIOD.as_millis()) {
                self.serve();
                self.drive();
            }
        }
    }

    /// Runs until `condition` holds, which must be within `seconds`.
    #[track_caller]
    pub fn within(&mut self, seconds: f64, condition: impl Fn(&Self) -> bool) {
        let deadline = self.now + Duration::from_secs_f64(seconds);
        while !condition(self) {
            assert!(self.now < deadline, "not within {seconds} s:\n{}", self.describe());
            self.run(0.05);
        }
    }

    fn check_singletons(&self) {
        let guests = self.nodes.iter().flat_map(|node| node.guests.values());
        let mut running = BTreeSet::new();
        for guest in guests.filter(|guest| guest.app.spec.singleton && !guest.paused) {
            assert!(running.insert(&guest.app.name), "{} runs twice:\n{}", guest.app.name, self.describe());
        }
    }

    fn spread_catalogue(&mut self) {
        for node in &mut self.nodes {
            node.trader.handle_catalogue(self.now, node.stale.as_ref().unwrap_or(&self.catalogue).clone());
        }
        self.dispatchers.iter_mut().for_each(|d| d.router.handle_catalogue(self.now, self.catalogue.clone()));
    }

    fn deliver(&mut self) {
        while let Some(next) = self.in_flight.first_entry().filter(|next| next.key().0 <= self.now) {
            let ((_, number), (from, to, message)) = next.remove_entry();
            let Some(member) = (0..self.members()).find(|member| self.id(*member) == to) else { continue };
            let (now, nodes) = (self.now, self.nodes.len());
            let now = self.clock(member).read(now);
            match self.daemon(member) {
                Daemon::Running if member < nodes => self.nodes[member].trader.handle_message(now, from, message),
                Daemon::Running => self.dispatchers[member - nodes].router.handle_message(now, from, message),
                Daemon::Paused { until } => _ = self.in_flight.insert((until, number), (from, to, message)),
                Daemon::Gone => {}
            }
        }
    }

    fn drive(&mut self) {
        let (mut sent, mut verdicts, mut switches) = (Vec::new(), Vec::new(), Vec::new());
        for node in self.nodes.iter_mut().filter(|node| node.daemon == Daemon::Running) {
            node.advance(self.now, &self.workloads);
            while let Some(action) = node.trader.poll_action() {
                match action {
                    Action::Send { to, message } => sent.push((node.config.id, to, message)),
                    Action::Pronounce(verdict) => verdicts.push((node.config.id, verdict)),
                    Action::Power(action) => switches.push((node.config.id, action)),
                    other => node.perform(self.now, other),
                }
            }
        }
        for dispatcher in &mut self.dispatchers {
            while let Some(action) = dispatcher.router.poll_action() {
                match action {
                    RouterAction::Send { to, message } => sent.push((dispatcher.id, to, message)),
                    RouterAction::SetRoute(route) => {
                        let shares: f64 = route.targets.iter().map(|target| target.share).sum();
                        let serving = route.targets.iter().any(|target| !target.draining);
                        assert!(!serving || (shares - 1.0).abs() < 1e-9, "shares add up to {shares}");
                        dispatcher.routes.insert(route.app.name.clone(), route);
                    }
                    RouterAction::RemoveRoute(app) => drop(dispatcher.routes.remove(&app)),
                }
            }
        }
        verdicts.into_iter().for_each(|(judge, verdict)| self.pronounce(judge, verdict));
        switches.into_iter().for_each(|(node, action)| self.switch(node, action));
        sent.into_iter().for_each(|(from, to, message)| self.transmit(from, to, message));
    }

    fn transmit(&mut self, from: MemberId, to: MemberId, message: Message) {
        let Some(message) = self.network.garble(message) else { return };
        for delay in self.network.delays(from, to, &mut self.rng) {
            self.messages += 1;
            self.in_flight.insert((self.now + delay, self.messages), (from, to, message.clone()));
        }
    }
}
