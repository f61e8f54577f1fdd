//! Bourse itself: the daemons' own trader on every node, and one dispatcher's router.
//!
//! They learn nothing but what messages, usage readings and traffic counts tell them.

mod power;

use std::sync::Arc;
use std::time::Duration;

use bourse_market::{Action, InstanceEvent, Router, RouterAction, Trader, TraderConfig};
use bourse_protocol::{Catalogue, Member, MemberId, Message, Mib, Moment, Role, Roster, RuntimeKind, RuntimeTerms};
use foldhash::HashMap;
use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::Policy;
use super::filler::{self, Filler};
use crate::{Agenda, NodeIndex, Notice, Transition, Violation, World, catalogue_of};

/// How long a trader's view of the CPU in use takes to catch up with a change.
const SETTLING: Duration = Duration::from_millis(1500);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MarketSettings {
    /// Whether stewards keep spares warm for the demand that they forecast.
    forecast: bool,
    /// Whether every node always has jobs waiting.
    jobs: bool,
}

impl Default for MarketSettings {
    fn default() -> Self {
        Self { forecast: true, jobs: false }
    }
}

impl MarketSettings {
    pub(super) fn policy(&self) -> Box<dyn Policy> {
        Box::new(Market { settings: self.clone(), cluster: None })
    }
}

struct Market {
    settings: MarketSettings,
    /// Formed at the first timeout, when there is a world to draw ids from.
    cluster: Option<Cluster>,
}

struct Cluster {
    settings: MarketSettings,
    nodes: Vec<Node>,
    /// Never iterated, since its order differs from run to run.
    indices: HashMap<MemberId, NodeIndex>,
    dispatcher: MemberId,
    router: Router,
    roster: Arc<Roster>,
    catalogue: Arc<Catalogue>,
    events: Agenda<Event>,
}

struct Node {
    id: MemberId,
    boot: u64,
    trader: Trader,
    /// The earliest alarm that is on the agenda.
    alarm: Option<Moment>,
    filler: Option<Filler>,
}

enum Event {
    Delivery { from: MemberId, to: MemberId, message: Message },
    Alarm(NodeIndex),
    Count,
    Power(NodeIndex, power::Change),
    Jobs(NodeIndex),
}

impl Policy for Market {
    fn retries(&self) -> bool {
        true
    }

    fn poll_timeout(&self) -> Option<Moment> {
        self.cluster.as_ref().map_or(Some(Moment::default()), |cluster| cluster.events.next_due())
    }

    fn handle_timeout(&mut self, world: &mut World) -> Result<(), Violation> {
        let cluster = self.cluster.get_or_insert_with(|| Cluster::new(world, &self.settings));
        cluster.events.pop_due(world.now()).map_or(Ok(()), |event| cluster.handle(world, event))
    }

    fn handle_notice(&mut self, world: &mut World, notice: Notice) -> Result<(), Violation> {
        let Some(cluster) = &mut self.cluster else { return Ok(()) };
        let event = match notice.change {
            Transition::Ready => InstanceEvent::Ready { address: ([127, 0, 0, 1], 0).into() },
            Transition::Ended => InstanceEvent::Ended { detail: String::new() },
        };
        cluster.nodes[notice.node].trader.handle_instance(world.now(), notice.instance, event);
        cluster.read_usage(world, notice.node);
        cluster.drive_node(world, notice.node)
    }
}

impl Node {
    fn boot(world: &mut World, index: NodeIndex, id: MemberId, boot: u64, settings: &MarketSettings) -> Self {
        let process =
            RuntimeTerms { kind: RuntimeKind::Process, overhead: Mib(0), unenforced: None, weak_isolation: None };
        let model = &world.nodes()[index];
        let (capacity, labels, seed) = (model.capacity(), model.labels.clone(), world.rng().random());
        let mut trader =
            Trader::new(world.now(), TraderConfig { id, boot, capacity, labels, runtimes: vec![process], seed });
        trader.equip(power::equipment(world.power()));
        if !settings.forecast {
            trader.disable_forecast();
        }
        Self { id, boot, trader, alarm: None, filler: settings.jobs.then(|| Filler::new(id)) }
    }

    fn reboot(&mut self, world: &mut World, index: NodeIndex, settings: &MarketSettings) {
        *self = Self::boot(world, index, self.id, self.boot + 1, settings);
    }
}

impl Cluster {
    fn new(world: &mut World, settings: &MarketSettings) -> Self {
        let now = world.now();
        let dispatcher = MemberId(world.rng().random());
        let ids: Vec<_> = world.nodes().iter().map(|_| MemberId(world.rng().random())).collect();
        let mut cluster = Self {
            settings: settings.clone(),
            nodes: ids.iter().enumerate().map(|(index, id)| Node::boot(world, index, *id, 1, settings)).collect(),
            indices: ids.into_iter().zip(0..).collect(),
            dispatcher,
            router: Router::new(now, dispatcher, 1, Vec::new()),
            roster: Arc::default(),
            catalogue: Arc::new(Catalogue { goal: world.power().goal, ..catalogue_of(world.apps()) }),
            events: Agenda::default(),
        };
        cluster.announce(world);
        for index in (0..cluster.nodes.len()).filter(|_| settings.jobs) {
            cluster.events.push(now + filler::BEGIN, Event::Jobs(index));
        }
        // Demand steps at round times, which must not be the moments at which the dispatcher counts.
        cluster.events.push(now + Router::PERIOD.mul_f64(world.rng().random()), Event::Count);
        cluster
    }

    /// Tells every member the catalogue, and who is up if that has changed.
    fn announce(&mut self, world: &World) {
        let (now, address) = (world.now(), ([127, 0, 0, 1], 0).into());
        let member = |id, role, boot, up| Member { id, name: id.to_string(), role, address, boot, up };
        let nodes = self.nodes.iter().enumerate().map(|(at, it)| member(it.id, Role::Node, it.boot, world.is_up(at)));
        let roster: Roster = nodes.chain([member(self.dispatcher, Role::Dispatcher, 1, true)]).collect();
        let changed = roster != *self.roster;
        if changed {
            self.roster = Arc::new(roster);
            self.router.handle_roster(now, self.roster.clone());
        }
        self.router.handle_catalogue(now, self.catalogue.clone());
        for (index, node) in self.nodes.iter_mut().enumerate().filter(|(index, _)| world.is_up(*index)) {
            if changed {
                node.trader.handle_roster(now, self.roster.clone());
            }
            node.trader.handle_catalogue(now, self.catalogue.clone());
            node.alarm = Some(now);
            self.events.push(now, Event::Alarm(index));
        }
    }

    fn handle(&mut self, world: &mut World, event: Event) -> Result<(), Violation> {
        let now = world.now();
        match event {
            Event::Delivery { to, .. } if self.indices.get(&to).is_some_and(|index| !world.is_up(*index)) => {}
            Event::Alarm(index) if !world.is_up(index) => {}
            Event::Power(index, change) => self.follow_power(world, index, change),
            Event::Delivery { from, to, message } => {
                if let Some(&index) = self.indices.get(&to) {
                    // The cost of a request rests on the reading before each demand.
                    if matches!(message, Message::Demand(_)) {
                        self.read_usage(world, index);
                    }
                    self.nodes[index].trader.handle_message(now, from, message);
                    return self.drive_node(world, index);
                }
                self.router.handle_message(now, from, message);
            }
            Event::Alarm(index) => {
                let node = &mut self.nodes[index];
                if node.alarm.take_if(|alarm| *alarm <= now).is_some() && node.trader.poll_timeout() <= now {
                    node.trader.handle_timeout(now);
                }
                return self.drive_node(world, index);
            }
            Event::Jobs(index) => {
                let Node { id, trader, filler, .. } = &mut self.nodes[index];
                self.events.push(now + filler::PERIOD, Event::Jobs(index));
                let Some(filler) = filler.as_mut().filter(|_| world.is_up(index)) else { return Ok(()) };
                filler.tend(world, (index, *id), trader);
                return self.drive_node(world, index);
            }
            Event::Count => {
                self.router.handle_traffic(now, world.take_traffic());
                self.events.push(now + Router::PERIOD, Event::Count);
                self.read_changing_usage(world)?;
            }
        }
        while let Some(action) = self.router.poll_action() {
            match action {
                RouterAction::Send { to, message } => self.send(world, self.dispatcher, to, message),
                RouterAction::SetRoute(route) => world.follow(&route),
                RouterAction::RemoveRoute(_) => {}
            }
        }
        Ok(())
    }

    /// A daemon reads usage a few times a second. Readings that would tell it nothing new are left out, for speed.
    fn read_changing_usage(&mut self, world: &mut World) -> Result<(), Violation> {
        for index in 0..self.nodes.len() {
            if world.now() - world.usage_changed(index) < SETTLING && world.is_up(index) {
                self.read_usage(world, index);
                self.drive_node(world, index)?;
            }
        }
        Ok(())
    }

    fn read_usage(&mut self, world: &World, index: NodeIndex) {
        for (instance, usage) in world.usages(index) {
            self.nodes[index].trader.handle_instance(world.now(), instance, InstanceEvent::Measured(usage));
        }
    }

    fn drive_node(&mut self, world: &mut World, index: NodeIndex) -> Result<(), Violation> {
        while let Some(action) = self.nodes[index].trader.poll_action() {
            match action {
                Action::Start { instance, app, grant } if app.spec.job.is_some() => {
                    self.nodes[index].filler.iter_mut().try_for_each(|it| it.start(world, instance, index, grant))?;
                }
                Action::Resize { instance, grant } if self.nodes[index].filler.iter().any(|it| it.runs(instance)) => {
                    world.run_job(instance, index, grant)?;
                }
                Action::Send { to, message } => self.send(world, self.nodes[index].id, to, message),
                Action::Start { instance, app, grant } => {
                    if let Some(app) = world.app_index(&app.name) {
                        world.start(instance, index, app, grant.cpu_weight)?;
                    }
                }
                Action::Resize { instance, grant } => world.reweigh(instance, grant.cpu_weight),
                Action::Stop { instance } => world.stop(instance),
                Action::Power(action) => self.power(world, index, action)?,
                Action::Pronounce(_) | Action::Store { .. } | Action::Machine(_) => {
                    unreachable!("a scenario has no updates or singletons")
                }
            }
        }
        let node = &mut self.nodes[index];
        Filler::store(world.now(), &mut node.trader);
        let due = node.trader.poll_timeout().max(world.now());
        if node.alarm.is_none_or(|alarm| due < alarm) {
            node.alarm = Some(due);
            self.events.push(due, Event::Alarm(index));
        }
        Ok(())
    }

    fn send(&mut self, world: &mut World, from: MemberId, to: MemberId, message: Message) {
        if let Some(arrival) = world.transmit() {
            self.events.push(arrival, Event::Delivery { from, to, message });
        }
    }
}
