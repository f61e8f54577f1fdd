//! Single requests, through the dispatchers' own balancers, in place of the fluid.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bourse_market::Router;
use bourse_market::balancer::{Admission, Balancer, Binding, Health, Instance, Limits, Outcome, Preference, Ticket};
use bourse_protocol::{AppName, InstanceId, Mib, Moment, Sequence};
use rand::RngExt;

use super::servers::{Server, Servers, Work};
use super::{Rig, name};

const STEP: Duration = Duration::from_millis(1);
const SHARING_PERIOD: Duration = Duration::from_millis(4);
const CONNECT_TIME: Duration = Duration::from_millis(1150);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Open,
    Served,
    Refused,
    GivenUp,
    /// Its instance was stopped under it.
    Cut,
}

pub struct Request {
    pub app: AppName,
    /// In seconds, as are the rest.
    pub at: f64,
    pub cpu: f64,
    pub wait: f64,
    pub fate: Fate,
    pub latency: f64,
    /// Where it was last sent.
    pub instance: Option<InstanceId>,
    dispatcher: usize,
    ticket: Option<Ticket>,
    binding: Option<Binding>,
}

enum Sender {
    Request(usize),
    Probe(usize, AppName, Arc<Instance>),
}

pub struct Crowd {
    pub requests: Vec<Request>,
    /// How long a client waits.
    pub patience: f64,
    /// Whether CPU weights have any effect. Under a quota, on a machine with idle cores, they have none.
    pub weighted: bool,
    kinds: BTreeMap<AppName, Server>,
    /// Requests by when they are due, and those that have been sent by when they were.
    due: BTreeMap<(Moment, usize), usize>,
    sent: VecDeque<usize>,
    balancers: Vec<BTreeMap<AppName, Balancer<usize>>>,
    servers: Servers<Sender>,
    /// What was sent over a link that is cut, and when its sender finds that out.
    lost: VecDeque<(Moment, Sender)>,
    cpu_time: BTreeMap<InstanceId, f64>,
}

impl Rig {
    /// A cluster with cgroups, whose traffic is single requests.
    pub fn with_crowd(seed: u64, sizes: &[(f64, u64)], dispatchers: usize) -> Self {
        let mut rig = Self::seeded(seed, sizes, dispatchers);
        for node in 0..sizes.len() {
            rig.nodes[node].config.runtimes[0].unenforced = None;
            rig.restart(node);
        }
        rig.tick = STEP;
        rig.crowd = Some(Crowd {
            requests: Vec::new(),
            patience: 5.0,
            weighted: true,
            kinds: BTreeMap::new(),
            due: BTreeMap::new(),
            sent: VecDeque::new(),
            balancers: (0..dispatchers).map(|_| BTreeMap::new()).collect(),
            servers: Servers::new(),
            lost: VecDeque::new(),
            cpu_time: BTreeMap::new(),
        });
        rig
    }

    pub fn crowd(&mut self) -> &mut Crowd {
        self.crowd.as_mut().unwrap()
    }

    /// Applies an application of 64 MiB.
    pub fn deploy(&mut self, app: &str, priority: f64, server: Server) {
        self.apply(super::app(app, priority, 64)).working_set = Mib(32);
        self.crowd().kinds.insert(name(app), server);
    }

    /// Adds a request that is due at second `at`.
    pub fn request(&mut self, app: &str, at: f64, cpu: f64, wait: f64) {
        let dispatcher = self.rng.random_range(0..self.dispatchers.len());
        let crowd = self.crowd();
        let (index, fate) = (crowd.requests.len(), Fate::Open);
        crowd.due.insert((Moment(Duration::from_secs_f64(at)), index), index);
        let (instance, ticket, binding) = Default::default();
        let app = name(app);
        crowd.requests.push(Request { app, at, cpu, wait, fate, latency: 0.0, instance, dispatcher, ticket, binding });
    }

    /// Runs until every request has met its fate.
    pub fn play(&mut self) {
        while !(self.crowd().due.is_empty() && self.crowd().sent.is_empty()) {
            self.run(0.1);
        }
    }
}

impl Crowd {
    /// Changes how an application's instances take requests, from the next one on.
    pub fn reshape(&mut self, app: &str, server: Server) {
        self.kinds.insert(name(app), server);
    }

    pub(super) fn step(&mut self, rig: &mut Rig) {
        let now = rig.now;
        let is_due = |period: Duration| now.0.as_millis().is_multiple_of(period.as_millis());
        self.follow_routes(rig);
        self.hear_replies(rig);
        while let Some(next) = self.due.first_entry().filter(|next| next.key().0 <= now) {
            let index = next.remove();
            self.sent.push_back(index);
            let Request { app, dispatcher, .. } = &self.requests[index];
            let balancer = self.balancers[*dispatcher].get_mut(app).unwrap();
            balancer.count_arrival();
            let admission = balancer.place(now, Preference::Any, || index);
            self.place(rig, index, admission);
        }
        self.give_up(now);
        if is_due(Balancer::<usize>::PERIOD) {
            self.probe(rig);
        }
        if is_due(SHARING_PERIOD) {
            self.share(now);
        }
        let balancers = self.balancers.iter_mut().flat_map(BTreeMap::values_mut);
        let turns: Vec<_> = balancers.flat_map(|balancer| std::iter::from_fn(|| balancer.poll_turn(now))).collect();
        for turn in turns {
            self.place(rig, turn.token, turn.binding.map_or(Admission::Refused, Admission::Granted));
        }
        if is_due(Router::PERIOD) {
            self.count(rig);
        }
    }

    fn follow_routes(&mut self, rig: &Rig) {
        for (dispatcher, balancers) in rig.dispatchers.iter().zip(&mut self.balancers) {
            for (app, route) in &dispatcher.routes {
                match balancers.get_mut(app) {
                    Some(balancer)
                        if balancer.route().targets == route.targets
                            && balancer.route().expecting == route.expecting => {}
                    Some(balancer) => balancer.follow(rig.now, route.clone()),
                    None => {
                        drop(balancers.insert(app.clone(), Balancer::new(rig.now, route.clone(), Limits::default())))
                    }
                }
            }
        }
    }

    fn hear_replies(&mut self, rig: &Rig) {
        let runs = |id| rig.nodes.iter().any(|node| node.guests.get(&id).is_some_and(|guest| guest.healthy));
        for sender in self.servers.cut(|id| !runs(id)) {
            self.answer(rig, sender, Outcome::HungUp);
        }
        for node in &rig.nodes {
            for sender in self.servers.run(node, self.weighted, rig.tick.as_secs_f64(), &mut self.cpu_time) {
                self.answer(rig, sender, Outcome::Replied { error: false });
            }
        }
        while let Some((_, sender)) = self.lost.pop_front_if(|(at, _)| *at <= rig.now) {
            self.answer(rig, sender, Outcome::Unreachable);
        }
    }

    fn answer(&mut self, rig: &Rig, sender: Sender, outcome: Outcome) {
        let index = match sender {
            Sender::Request(index) => index,
            Sender::Probe(dispatcher, app, instance) => {
                let found =
                    if matches!(outcome, Outcome::Replied { .. }) { Health::Healthy } else { Health::Unreachable };
                return self.balancers[dispatcher].get_mut(&app).unwrap().probed(rig.now, &instance, found);
            }
        };
        let request = &mut self.requests[index];
        let balancer = self.balancers[request.dispatcher].get_mut(&request.app).unwrap();
        let binding = request.binding.take().unwrap();
        balancer.settle(rig.now, &binding, outcome);
        match outcome {
            _ if request.fate != Fate::Open => {}
            Outcome::Replied { .. } => request.end(rig.now, Fate::Served),
            Outcome::HungUp => request.end(rig.now, Fate::Cut),
            Outcome::Unreachable | Outcome::Withdrawn => {
                let admission = balancer.place(rig.now, Preference::Not(binding.instance.id), || index);
                self.place(rig, index, admission);
            }
        }
    }

    fn place(&mut self, rig: &Rig, index: usize, admission: Admission) {
        let request = &mut self.requests[index];
        request.ticket = None;
        match admission {
            Admission::Refused => request.end(rig.now, Fate::Refused),
            Admission::Queued(ticket) => request.ticket = Some(ticket),
            Admission::Granted(binding) => {
                let work = Work { cpu: request.cpu, wait: request.wait, owner: Sender::Request(index) };
                let (dispatcher, instance, kind) = (request.dispatcher, binding.instance.id, self.kinds[&request.app]);
                (request.instance, request.binding) = (Some(instance), Some(binding));
                self.send(rig, dispatcher, instance, kind, work);
            }
        }
    }

    fn send(&mut self, rig: &Rig, dispatcher: usize, instance: InstanceId, kind: Server, work: Work<Sender>) {
        let host = rig.nodes.iter().find(|node| node.guests.contains_key(&instance));
        match host.filter(|host| !rig.network.cuts.contains(&(rig.dispatchers[dispatcher].id, host.config.id))) {
            Some(_) => self.servers.send(instance, kind, work),
            None => self.lost.push_back((rig.now + CONNECT_TIME, work.owner)),
        }
    }

    fn give_up(&mut self, now: Moment) {
        let is_over =
            |request: &Request| request.fate != Fate::Open || now.0.as_secs_f64() > request.at + self.patience;
        let over = self.sent.iter().take_while(|index| is_over(&self.requests[**index])).count();
        for index in self.sent.drain(..over) {
            let request = &mut self.requests[index];
            let balancer = self.balancers[request.dispatcher].get_mut(&request.app).unwrap();
            if request.fate == Fate::Open {
                request.ticket.take().inspect(|ticket| _ = balancer.withdraw(now, *ticket));
                request.binding.as_ref().inspect(|binding| balancer.abandon(binding));
                request.end(now, Fate::GivenUp);
            }
        }
    }

    fn probe(&mut self, rig: &Rig) {
        let mut probes = Vec::new();
        for (dispatcher, balancers) in self.balancers.iter_mut().enumerate() {
            for (app, balancer) in balancers {
                probes.extend(balancer.tend(rig.now).into_iter().map(|instance| (dispatcher, app.clone(), instance)));
            }
        }
        for (dispatcher, app, instance) in probes {
            let (id, kind) = (instance.id, self.kinds[&app]);
            let last = self.sent.back().filter(|_| kind.slow_probes).map(|index| &self.requests[*index]);
            let (cpu, wait) = last.map_or((0.0, 0.0), |request| (request.cpu, request.wait));
            self.send(rig, dispatcher, id, kind, Work { cpu, wait, owner: Sender::Probe(dispatcher, app, instance) });
        }
    }

    fn share(&mut self, now: Moment) {
        let sequence = Sequence { boot: 1, count: now.0.as_millis() as u64 };
        for from in (0..self.balancers.len()).filter(|_| self.balancers.len() > 1).collect::<Vec<_>>() {
            let shared = self.balancers[from].iter().filter(|(_, balancer)| balancer.is_worth_sharing());
            let counts: Vec<_> = shared.map(|(app, balancer)| (app.clone(), balancer.in_flight(now))).collect();
            for (_, balancers) in self.balancers.iter_mut().enumerate().filter(|(to, _)| *to != from) {
                for (app, counts) in &counts {
                    let peer = bourse_protocol::MemberId(from as u128);
                    balancers.get_mut(app).into_iter().for_each(|it| it.handle_in_flight(now, peer, sequence, counts));
                }
            }
        }
    }

    fn count(&mut self, rig: &mut Rig) {
        let mut busy = std::mem::take(&mut self.cpu_time);
        busy.values_mut().for_each(|seconds| *seconds /= Router::PERIOD.as_secs_f64());
        for node in &mut rig.nodes {
            node.measure(rig.now, Router::PERIOD, &rig.workloads, &busy);
        }
        for (dispatcher, balancers) in rig.dispatchers.iter_mut().zip(&mut self.balancers) {
            let traffic = balancers.values_mut().map(|balancer| balancer.take_traffic(rig.now)).collect();
            dispatcher.router.handle_traffic(rig.now, traffic);
        }
    }
}

impl Request {
    fn end(&mut self, now: Moment, fate: Fate) {
        (self.fate, self.latency) = (fate, now.0.as_secs_f64() - self.at);
    }
}
