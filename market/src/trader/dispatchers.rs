//! What a node and the dispatchers tell each other.

use std::collections::BTreeMap;
use std::time::Duration;

use bourse_protocol::{
    AppDemand, AppName, Backlog, Condition, CpuRoom, Demand, Endpoint, Holding, Holdings, InstanceId, MemberId,
    Message, Moment, Relay, Rps, Sequence,
};

use super::Trader;
use super::allotment::Allotment;
use super::instance::Phase;
use super::position::Position;
use crate::context::Context;
use crate::pacing::{Backoff, differs_if_known};
use crate::tuning::{DEMAND_LIFE, RESEND_PAUSE};

/// A wait for the CPU of this many seconds is no reason to pass an instance over.
const MOMENT: f64 = 0.002;

/// The live dispatchers.
#[derive(Default)]
pub struct Dispatchers(BTreeMap<MemberId, Link>);

#[derive(Default)]
struct Link {
    boot: u64,
    demand: Option<(Demand, Moment)>,
    sent: Option<Holdings>,
    resend: Backoff,
}

/// What the dispatchers together see of an application.
#[derive(Default)]
pub struct Sight {
    pub demand: Rps,
    pub spill: Rps,
    pub total_weight: f64,
    pub backlog: Backlog,
    pub workers: Option<f64>,
}

impl Link {
    fn app(&self, name: &AppName) -> Option<&AppDemand> {
        let apps = &self.demand.as_ref()?.0.apps;
        apps.binary_search_by(|entry| entry.app.cmp(name)).ok().map(|at| &apps[at])
    }

    fn heard(&self) -> Sequence {
        self.demand.as_ref().map_or_else(Sequence::default, |(demand, _)| demand.heard)
    }
}

impl Dispatchers {
    pub fn handle_roster(&mut self, context: &Context) {
        self.0.retain(|id, link| context.roster.is_up(*id) && context.boot_of(*id) == link.boot);
        for id in context.roster.dispatchers() {
            self.0.entry(*id).or_insert_with(|| Link { boot: context.boot_of(*id), ..Link::default() });
        }
    }

    pub fn expire(&mut self, context: &Context) {
        for link in self.0.values_mut() {
            link.demand.take_if(|(_, at)| context.now - *at > DEMAND_LIFE);
        }
    }

    pub fn sight(&self, app: &AppName) -> Option<Sight> {
        let mut seen = self.0.values().filter_map(|link| link.app(app)).peekable();
        let mut sight = Sight::default();
        seen.peek()?;
        for entry in seen {
            sight.demand += entry.rate;
            sight.spill += entry.spill;
            sight.total_weight = sight.total_weight.max(entry.total_weight);
            sight.backlog = sight.backlog.max(entry.backlog);
            // Each sees only its own requests, so each can only count too few.
            sight.workers = sight.workers.into_iter().chain(entry.workers).reduce(f64::max);
        }
        Some(sight)
    }

    pub fn demand(&self, app: &AppName) -> Rps {
        self.sight(app).unwrap_or_default().demand
    }

    /// The conditions of all the instances that have one, as each dispatcher sees them.
    pub fn conditions(&self) -> impl Iterator<Item = (InstanceId, Condition)> {
        self.0.values().filter_map(|link| link.demand.as_ref()).flat_map(|(demand, _)| &demand.conditions).copied()
    }

    pub fn have_released(&self, instance: InstanceId) -> bool {
        self.0.values().all(|link| link.demand.as_ref().is_some_and(|(demand, _)| demand.released.contains(&instance)))
    }
}

impl Trader {
    pub(super) fn handle_relay(&mut self, from: MemberId, relay: Box<Relay>) {
        if relay.node == self.config.id {
            self.handle_demand(relay.dispatcher, relay.demand);
        } else if from == relay.dispatcher {
            self.context.send(relay.node, Message::Relay(relay));
        }
    }

    pub(super) fn handle_demand(&mut self, from: MemberId, demand: Demand) {
        let now = self.context.now;
        let Some(link) = self.dispatchers.0.get_mut(&from) else { return };
        if link.demand.as_ref().is_some_and(|(known, _)| known.sequence >= demand.sequence) {
            return;
        }
        let mut news = link.demand.as_ref().is_none_or(|(known, _)| !says_the_same(known, &demand));
        let span = link.demand.as_ref().map_or(Duration::ZERO, |(_, then)| now - *then);
        for entry in &demand.apps {
            let Some(position) = self.positions.get_mut(&entry.app) else { continue };
            if let Some(before) = link.app(&entry.app).filter(|before| before.completed < entry.completed) {
                position.replied = Some(now);
                position.count_replies(entry.completed - before.completed, (entry.errors - before.errors).max(0.0));
            }
            match link.app(&entry.app).filter(|before| before.completed <= entry.completed) {
                Some(before) => {
                    let latency = entry.latency.saturating_sub(before.latency);
                    position.meter.add_requests(from, entry.completed - before.completed, latency, span);
                }
                None => position.meter.interrupt(),
            }
        }
        link.demand = Some((demand, now));
        let capacity = self.capacity();
        let mut senders = Vec::new();
        for (name, position) in &mut self.positions {
            let sends = |link: &Link| link.app(name).is_some_and(|entry| entry.rate.0 > 0.0);
            senders.clear();
            senders.extend(self.dispatchers.0.iter().filter(|(_, link)| sends(link)).map(|(id, _)| *id));
            let intensity = position.meter.intensity();
            position.read_meter(now, &senders, capacity, self.speed);
            news |= differs_if_known(intensity, position.meter.intensity(), 0.05);
            news |= position.has_new_measurements(self.speed) || position.app.trial.is_some();
        }
        if news {
            self.note_change(now);
        }
    }

    pub(super) fn publish_holdings(&mut self) {
        let count = self.dispatchers.0.len() as f64;
        for (id, link) in &mut self.dispatchers.0 {
            let holding = |position: &Position| {
                let own = link.app(&position.app.name).map_or(0.0, |entry| entry.rate.0);
                let part = if position.quote.demand.0 > 0.0 { own / position.quote.demand.0 } else { 1.0 / count };
                position.holding(if count == 1.0 { 1.0 } else { part.min(1.0) }, count, self.speed)
            };
            let routed = self.positions.values().filter(|position| position.app.spec.machine.is_none());
            let holdings: Vec<_> = routed.map(holding).collect();
            let is_current = link.sent.as_ref().is_some_and(|sent| {
                sent.holdings.len() == holdings.len()
                    && sent
                        .holdings
                        .iter()
                        .zip(&holdings)
                        .all(|(sent, (new, tolerance))| is_close(sent, new, *tolerance))
            });
            if !is_current {
                let holdings = holdings.into_iter().map(|(holding, _)| holding).collect();
                link.sent = Some(Holdings { sequence: self.context.next_sequence(), holdings });
                link.resend = Backoff::default();
            }
            if let Some(sent) = &link.sent
                && link.heard() < sent.sequence
                && self.context.reached(link.resend.due())
            {
                self.context.send(*id, Message::Holdings(sent.clone()));
                link.resend.pause(self.context.now, RESEND_PAUSE);
                self.context.wake_at(link.resend.due());
            }
        }
    }
}

impl Position {
    /// Its holding for one of `count` dispatchers, which sees `part` of the demand, and how far the rate may drift.
    fn holding(&self, part: f64, count: f64, speed: f64) -> (Holding, f64) {
        let Allotment { given, limit, guaranteed, .. } = self.allotment;
        let limit = (limit - self.supply.withheld * speed).max(guaranteed.min(limit));
        let headroom = (limit - given).max(0.0);
        // Half of the headroom is shared evenly, so that a dispatcher that was quiet can take a surge too.
        let cores = given.min(limit) * part + headroom * (part + 1.0 / count) / 2.0;
        let cost = self.quote.cost.filter(|_| self.is_serving() && self.supply.rationed);
        let listed =
            self.instances.iter().filter(|instance| matches!(instance.phase, Phase::Healthy | Phase::Draining));
        let endpoints = listed.filter_map(|instance| {
            let state = instance.state(self.weight > 0.0);
            Some(Endpoint {
                instance: instance.id,
                address: instance.address?,
                state,
                interface: Some(instance.interface.clone()),
            })
        });
        let holding = Holding {
            app: self.app.name.clone(),
            weight: self.weight,
            rate: cost.map(|cost| Rps(cores / cost.0)),
            cpu: CpuRoom {
                requests: self.requests_at_full_speed(speed),
                exhausted: self.exhausted.map(|(cores, _)| cores),
            },
            expecting: (self.healthy().count() as u32) < self.wanted && (self.booked() > 0.0 || !self.is_serving()),
            endpoints: endpoints.collect(),
        };
        (holding, cost.map_or(0.0, |cost| (0.001 * limit + 0.1 * headroom) / count / cost.0))
    }

    /// How many requests in flight would take half the CPU that one instance could have, or a moment of it.
    fn requests_at_full_speed(&self, speed: f64) -> Option<u32> {
        let each = self.allotment.limit / speed / self.healthy().count().max(1) as f64;
        let cores = self.saturation.ceiling().filter(|_| self.workers.is_none()).map_or(each, |most| most.min(each));
        Some((cores * (self.meter.latency()? / 2.0).max(MOMENT) / self.meter.cost()?).max(1.0) as u32)
    }
}

fn says_the_same(a: &Demand, b: &Demand) -> bool {
    let same = |(a, b): (&AppDemand, &AppDemand)| {
        (&a.app, a.rate, a.total_weight, a.spill, a.backlog, a.workers)
            == (&b.app, b.rate, b.total_weight, b.spill, b.backlog, b.workers)
    };
    (&a.released, &a.conditions) == (&b.released, &b.conditions)
        && a.apps.len() == b.apps.len()
        && a.apps.iter().zip(&b.apps).all(same)
}

fn is_close(sent: &Holding, new: &Holding, tolerance: f64) -> bool {
    let rate = sent.rate.zip(new.rate).map_or(sent.rate == new.rate, |(a, b)| (a.0 - b.0).abs() <= tolerance);
    let requests = |holding: &Holding| holding.cpu.requests.map(f64::from);
    rate && !differs_if_known(requests(sent), requests(new), 0.4)
        && (&sent.app, sent.weight, sent.cpu.exhausted, sent.expecting, &sent.endpoints)
            == (&new.app, new.weight, new.cpu.exhausted, new.expecting, &new.endpoints)
}
