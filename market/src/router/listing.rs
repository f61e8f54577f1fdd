//! One application, as a dispatcher sees it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bourse_protocol::{
    App, AppDemand, AppTraffic, DemandReport, Endpoint, Holding, InstanceId, InstanceState, MemberId, Moment, Roster,
    Route, Rps, Target,
};

use super::gauge::{Gauge, IDLE};
use super::trickle::{ENOUGH, Trickle};
use crate::pacing::differs;
use crate::tuning::PLACEMENT_WAIT;

/// A change in demand, as a part of it, that the nodes must hear of at once.
const NEWS: f64 = 0.002;
/// The same for what spills to a node.
const SPILL_NEWS: f64 = 0.01;
/// The weight of the latest count in the rate of refusals.
const REFUSED_WEIGHT: f64 = 0.3;

pub struct Listing {
    pub route: Route,
    pub steward: Option<MemberId>,
    pub holders: BTreeMap<MemberId, Holder>,
    /// The node of each target, in order of instance.
    hosts: Vec<(InstanceId, MemberId)>,
    gauge: Gauge,
    trickle: Trickle,
    refused: f64,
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
    share: f64,
    spill: f64,
    completed: f64,
    errors: f64,
    just_completed: f64,
    latency: Duration,
}

impl Holder {
    pub fn new(holding: Holding) -> Self {
        Self {
            holding,
            share: 0.0,
            spill: 0.0,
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
            refused: 0.0,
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
    }

    /// Takes one period's counts, and tells `wake` of each node that has news.
    pub fn count(&mut self, traffic: Option<&AppTraffic>, elapsed: Duration, mut wake: impl FnMut(MemberId)) {
        if traffic.is_none() && self.is_at_rest() {
            return;
        }
        let seconds = elapsed.as_secs_f64();
        let (arrived, refused) = traffic.map_or((0.0, 0.0), |traffic| (traffic.arrived, traffic.refused));
        self.gauge.record(arrived, elapsed);
        self.trickle.record(arrived, elapsed);
        self.refused += REFUSED_WEIGHT * (refused / seconds - self.refused);
        if self.refused < IDLE {
            self.refused = 0.0;
        }

        // Requests that wait for a first instance are demand for as long as they wait.
        let waiting = traffic.is_some_and(|traffic| traffic.waiting > 0.0);
        let rate = if waiting { self.gauge.rate().max(1.0) } else { self.gauge.rate() };
        // A trade leaves the total as it was, so a total that lasts for only one count is half of a trade.
        let (weight, before) = self.routed_weight;
        let settled = self.total_weight == 0.0 || !differs(weight, before, 1e-9);
        self.routed_weight.1 = weight;
        if differs(rate, self.rate, NEWS) || settled && differs(weight, self.total_weight, 1e-6) {
            self.rate = rate;
            self.total_weight = if settled { weight } else { self.total_weight };
            self.holders.keys().copied().chain(self.steward).for_each(&mut wake);
        }

        let counts = traffic.map_or(&[][..], |traffic| &traffic.instances);
        for counted in counts {
            let Ok(at) = self.hosts.binary_search_by_key(&counted.instance, |(instance, _)| *instance) else {
                continue;
            };
            if let Some(holder) = self.holders.get_mut(&self.hosts[at].1) {
                holder.just_completed += counted.completed;
                holder.errors += counted.errors;
                holder.latency = holder.latency.saturating_add(counted.latency);
            }
        }
        for (node, holder) in &mut self.holders {
            let completed = std::mem::take(&mut holder.just_completed);
            if completed == 0.0 && holder.spill == 0.0 {
                continue;
            }
            // The first requests let the node measure their cost, which every decision waits for.
            let first = holder.completed == 0.0 && completed > 0.0;
            holder.completed += completed;
            if completed > 0.0 && self.route.app.trial.is_some() {
                wake(*node);
            }
            let spill = ((completed - holder.share * arrived) / seconds).max(0.0);
            let spill = if spill > SPILL_NEWS * rate { spill } else { 0.0 };
            if first || (spill - holder.spill).abs() > SPILL_NEWS * rate || spill == 0.0 && holder.spill > 0.0 {
                holder.spill = spill;
                wake(*node);
            }
        }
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
        })
    }

    pub fn report(&self) -> DemandReport {
        let routed = self.route.targets.iter().filter(|target| !target.draining);
        // Requests that wait for a first instance show as demand, as they do to the nodes.
        let is_telling = self.gauge.evidence() >= ENOUGH || self.rate > 2.0 * self.gauge.rate();
        let demand = if is_telling { self.rate } else { self.trickle.rate() };
        DemandReport {
            app: self.route.app.name.clone(),
            revision: self.route.app.revision,
            routing: self.route.app.spec.routing(),
            demand: Rps(demand),
            unserved: Rps(self.refused.min(demand)),
            targets: routed.map(|target| target.instance).collect(),
            replies: Default::default(),
        }
    }
}
