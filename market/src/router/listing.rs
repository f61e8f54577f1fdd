//! One application, as a dispatcher sees it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bourse_protocol::{
    App, AppDemand, AppTraffic, Condition, DemandReport, Endpoint, Holding, InstanceId, InstanceState, MemberId,
    Moment, Roster, Route, Rps, Target,
};

use super::backlog::BacklogGauge;
use super::gauge::{Gauge, IDLE};
use super::trickle::{ENOUGH, Trickle};
use crate::pacing::differs;
use crate::tuning::PLACEMENT_WAIT;

/// A change in demand, as a part of it, that the nodes must hear of at once.
const NEWS: f64 = 0.002;
/// The same for what spills to a node.
const SPILL_NEWS: f64 = 0.01;
/// The weight of the latest count in the rates of refusals and of spill.
const LATEST: f64 = 0.3;
/// So few requests are a surge already, if they come at this many times the usual rate.
const SURGE: (f64, f64) = (3.5, 4.0);
/// The demand that stands for requests that came long ago and still wait.
const WAITING_RATE: f64 = 0.1;

pub struct Listing {
    pub route: Route,
    pub steward: Option<MemberId>,
    pub holders: BTreeMap<MemberId, Holder>,
    /// The node of each target, in order of instance.
    hosts: Vec<(InstanceId, MemberId)>,
    gauge: Gauge,
    trickle: Trickle,
    backlog: BacklogGauge,
    refused: f64,
    abandoned: f64,
    /// What the nodes are told.
    rate: f64,
    total_weight: f64,
    /// The sum of the weights in the route, now and at the last count.
    routed_weight: (f64, f64),
    /// Since when requests have arrived with nowhere to go.
    stranded_since: Option<Moment>,
}

pub struct Holder {
    pub holding: Holding,
    pub conditions: Vec<(InstanceId, Condition)>,
    share: f64,
    /// What it serves beyond its share, which is negative if it serves less, and what it was last told of that.
    surplus: f64,
    spill: f64,
    workers: Option<f64>,
    completed: f64,
    errors: f64,
    just_completed: f64,
    latency: Duration,
}

impl Holder {
    pub fn new(holding: Holding) -> Self {
        Self {
            holding,
            conditions: Vec::new(),
            share: 0.0,
            surplus: 0.0,
            spill: 0.0,
            workers: None,
            completed: 0.0,
            just_completed: 0.0,
            errors: 0.0,
            latency: Duration::ZERO,
        }
    }

    pub fn follow(&mut self, holding: &Holding) {
        let mut endpoints = std::mem::take(&mut self.holding.endpoints);
        endpoints.clone_from(&holding.endpoints);
        self.holding = Holding { app: holding.app.clone(), endpoints, ..*holding };
    }

    pub fn is_unreachable(&self) -> bool {
        self.conditions.iter().any(|(_, condition)| *condition == Condition::Unreachable)
    }

    fn healthy(&self) -> usize {
        self.holding.endpoints.iter().filter(|endpoint| !is_draining(endpoint)).count()
    }
}

pub fn is_draining(endpoint: &Endpoint) -> bool {
    !matches!(endpoint.state, InstanceState::Ready | InstanceState::Spare)
}

impl Listing {
    pub fn new(app: Arc<App>) -> Self {
        Self {
            route: Route { app, targets: Vec::new(), expecting: true },
            steward: None,
            holders: BTreeMap::new(),
            hosts: Vec::new(),
            gauge: Gauge::default(),
            trickle: Trickle::default(),
            backlog: BacklogGauge::default(),
            refused: 0.0,
            abandoned: 0.0,
            rate: 0.0,
            total_weight: 0.0,
            routed_weight: (0.0, 0.0),
            stranded_since: None,
        }
    }

    /// Works the route out again, and says whether it changed.
    ///
    /// A silent node's instances are used only when there are no others, since they may well outlive its daemon.
    pub fn reroute(&mut self, now: Moment, roster: &Roster) -> bool {
        let any_live = self.holders.iter().any(|(node, holder)| holder.healthy() > 0 && roster.is_up(*node));
        let serves = |node: &MemberId, holder: &Holder| holder.healthy() > 0 && (!any_live || roster.is_up(*node));
        let (count, total) = (self.holders.iter().filter(|(node, holder)| serves(node, holder)))
            .fold((0.0, 0.0), |(count, total), (_, holder)| (count + 1.0, total + holder.holding.weight));

        let mut targets = Vec::with_capacity(self.route.targets.len());
        let mut expecting = false;
        for (node, holder) in &mut self.holders {
            let (serving, live) = (serves(node, holder), roster.is_up(*node));
            holder.share = match serving {
                true if total > 0.0 => holder.holding.weight / total,
                true => 1.0 / count,
                false => 0.0,
            };
            expecting |= live && holder.holding.expecting;
            let instances = holder.healthy().max(1) as f64;
            for endpoint in holder.holding.endpoints.iter().filter(|_| serving || live) {
                let draining = is_draining(endpoint);
                targets.push(Target {
                    instance: endpoint.instance,
                    node: *node,
                    address: endpoint.address,
                    interface: endpoint.interface.clone(),
                    share: if draining { 0.0 } else { holder.share / instances },
                    rate: holder.holding.rate.filter(|_| live && !draining).map(|rate| rate / instances),
                    cpu: holder.holding.cpu,
                    draining,
                });
            }
        }
        self.hosts.clear();
        self.hosts.extend(targets.iter().map(|target| (target.instance, target.node)));
        self.hosts.sort_unstable();
        self.routed_weight.0 = total;
        if any_live || self.rate == 0.0 {
            self.stranded_since = None;
        } else {
            self.stranded_since.get_or_insert(now);
        }
        expecting |= !any_live && self.stranded_since.is_none_or(|since| now - since < PLACEMENT_WAIT);

        let changed = targets != self.route.targets || expecting != self.route.expecting;
        (self.route.targets, self.route.expecting) = (targets, expecting);
        changed
    }

    /// Whether the route could change with time alone.
    pub fn is_unsettled(&self) -> bool {
        self.stranded_since.is_some() || self.route.expecting && self.rate > 0.0
    }

    fn is_at_rest(&self) -> bool {
        [self.rate, self.gauge.rate(), self.trickle.rate()] == [0.0; 3]
            && !differs(self.routed_weight.0, self.total_weight, 1e-6)
            && self.backlog.backlog().is_none()
            && self.holders.values().all(|holder| holder.conditions.is_empty())
    }

    /// Takes one period's counts, and tells `wake` of each node that has news.
    pub fn count(&mut self, traffic: Option<&AppTraffic>, elapsed: Duration, mut wake: impl FnMut(MemberId)) {
        if traffic.is_none() && self.is_at_rest() {
            return;
        }
        let backlog_before = (self.backlog.backlog(), self.backlog.shortage());
        let rate = self.measure(traffic, elapsed);
        // A trade leaves the total as it was, so a total that lasts for only one count is half of a trade.
        let (weight, before) = self.routed_weight;
        let settled = self.total_weight == 0.0 || !differs(weight, before, 1e-9);
        self.routed_weight.1 = weight;
        // Where requests queue, the nodes need fresh counts in order to act.
        let waits = traffic.is_some_and(|traffic| traffic.waiting > 0.0)
            || backlog_before != (self.backlog.backlog(), self.backlog.shortage());
        if waits || differs(rate, self.rate, NEWS) || settled && differs(weight, self.total_weight, 1e-6) {
            self.rate = rate;
            self.total_weight = if settled { weight } else { self.total_weight };
            self.holders.keys().copied().chain(self.steward).for_each(&mut wake);
        }
        self.count_holders(traffic, elapsed, wake);
    }

    /// Brings the application's own figures up to date, and returns its demand.
    fn measure(&mut self, traffic: Option<&AppTraffic>, elapsed: Duration) -> f64 {
        let count = |of: fn(&AppTraffic) -> f64| traffic.map_or(0.0, of);
        self.gauge.record(count(|it| it.arrived), elapsed);
        self.trickle.record(count(|it| it.arrived), elapsed);
        for (rate, count) in
            [(&mut self.refused, count(|it| it.refused)), (&mut self.abandoned, count(|it| it.abandoned))]
        {
            *rate += LATEST * (count / elapsed.as_secs_f64() - *rate);
            if *rate < IDLE {
                *rate = 0.0;
            }
        }
        let is_surge = self.gauge.evidence() >= SURGE.0 && self.gauge.rate() > SURGE.1 * self.trickle.rate();
        let is_telling = is_surge || self.gauge.evidence() >= ENOUGH;
        let rate = if is_telling { self.gauge.rate() } else { self.trickle.rate() };
        let instances = self.route.targets.iter().filter(|target| !target.draining).count();
        self.backlog.record(traffic, rate, instances, elapsed);
        // Requests that wait for a first instance are demand for as long as they wait.
        if rate == 0.0 && count(|it| it.waiting) > 0.0 { WAITING_RATE } else { rate }
    }

    pub fn host_of(&self, instance: InstanceId) -> Option<MemberId> {
        Some(self.hosts[self.hosts.binary_search_by_key(&instance, |(instance, _)| *instance).ok()?].1)
    }

    fn count_holders(&mut self, traffic: Option<&AppTraffic>, elapsed: Duration, mut wake: impl FnMut(MemberId)) {
        let mut conditions: BTreeMap<MemberId, Vec<_>> = BTreeMap::new();
        for counted in traffic.iter().flat_map(|traffic| &traffic.instances) {
            let Some(node) = self.host_of(counted.instance) else { continue };
            if let Some(holder) = self.holders.get_mut(&node) {
                holder.just_completed += counted.completed;
                holder.errors += counted.errors;
                holder.latency = holder.latency.saturating_add(counted.latency);
                holder.workers = counted.workers;
            }
            if let Some(condition) = counted.condition {
                conditions.entry(node).or_default().push((counted.instance, condition));
            }
        }
        let arrived = traffic.map_or(0.0, |traffic| traffic.arrived);
        for (node, holder) in &mut self.holders {
            let conditions = conditions.remove(node).unwrap_or_default();
            if holder.conditions != conditions {
                holder.conditions = conditions;
                wake(*node);
            }
            let completed = std::mem::take(&mut holder.just_completed);
            // The first requests let the node measure their cost, which every decision waits for.
            if completed > 0.0 && (holder.completed == 0.0 || self.route.app.trial.is_some()) {
                wake(*node);
            }
            holder.completed += completed;
            holder.surplus += LATEST * ((completed - holder.share * arrived) / elapsed.as_secs_f64() - holder.surplus);
            let spill = if holder.surplus > SPILL_NEWS * self.rate + IDLE { holder.surplus } else { 0.0 };
            if (spill - holder.spill).abs() > SPILL_NEWS * self.rate || spill == 0.0 && holder.spill > 0.0 {
                holder.spill = spill;
                wake(*node);
            }
        }
    }

    /// Whether requests wait while no instance can be reached.
    pub fn is_stranded(&self) -> bool {
        let is_lost = |holder: &Holder| holder.healthy() == 0 || holder.is_unreachable();
        !self.backlog.backlog().is_none() && self.holders.values().all(is_lost)
    }

    /// What `node` is told; nothing if it has no use for it.
    pub fn demand_for(&self, node: MemberId) -> Option<AppDemand> {
        let holder = self.holders.get(&node);
        (holder.is_some() || self.rate > 0.0).then(|| AppDemand {
            app: self.route.app.name.clone(),
            rate: Rps(self.rate),
            total_weight: self.total_weight,
            spill: Rps(holder.map_or(0.0, |holder| holder.spill)),
            completed: holder.map_or(0.0, |holder| holder.completed),
            errors: holder.map_or(0.0, |holder| holder.errors),
            latency: holder.map_or(Duration::ZERO, |holder| holder.latency),
            workers: holder.and_then(|holder| holder.workers),
            backlog: self.backlog.shortage(),
        })
    }

    pub fn report(&self) -> DemandReport {
        let routed = self.route.targets.iter().filter(|target| !target.draining);
        DemandReport {
            app: self.route.app.name.clone(),
            revision: self.route.app.revision,
            routing: self.route.app.spec.routing(),
            demand: Rps(self.rate),
            unserved: Rps((self.refused + self.abandoned).min(self.rate)),
            abandoned: Rps(self.abandoned.min(self.rate)),
            backlog: self.backlog.backlog(),
            targets: routed.map(|target| target.instance).collect(),
            replies: None,
            waiting: None,
        }
    }
}
