//! Where the traffic goes, worked out again only around what changed.
//!
//! 1. A route divides the demand by share. What exceeds a target's rate goes to the holders that have room, by
//!    share, and then to the spares.
//! 2. Each node divides its CPU by weight, and its instances refuse what they cannot serve.
//! 3. If the policy retries, what was refused is spread likewise over the targets that have CPU to serve it.
//! 4. Each node divides its CPU again, retries included. What is not served now is lost.

use std::time::Duration;

use bourse_protocol::{Cores, Moment, Rps};

use super::fair::{Claim, ROUNDING, divide, spread};
use super::jobs::NOBODY;
use super::meter::Meter;
use super::{Instance, Phase, World};
use crate::{AppIndex, NodeIndex};

/// A change reaches the traffic this much later at most, so that a burst of changes costs one calculation.
const GRAIN: Duration = Duration::from_millis(50);

/// One instance's traffic, in requests for each second.
#[derive(Default)]
pub struct Flow {
    sent: f64,
    /// The part of `sent` that it would serve if there were no retries.
    accepted: f64,
    retried: f64,
    pub served: Meter,
}

/// A set of indices that keeps the order of insertion.
struct Marks {
    marked: Vec<bool>,
    order: Vec<usize>,
}

impl Marks {
    fn new(size: usize) -> Self {
        Self { marked: vec![false; size], order: Vec::new() }
    }

    fn insert(&mut self, index: usize) {
        if !std::mem::replace(&mut self.marked[index], true) {
            self.order.push(index);
        }
    }

    fn pop(&mut self) -> Option<usize> {
        self.order.pop().inspect(|&index| self.marked[index] = false)
    }
}

/// What each stage of the calculation has yet to visit.
pub struct Stale {
    due: Option<Moment>,
    to_dispatch: Marks,
    to_accept: Marks,
    to_retry: Marks,
    to_serve: Marks,
    to_tally: Marks,
}

impl Stale {
    pub fn new(nodes: usize, apps: usize) -> Self {
        Self {
            due: None,
            to_dispatch: Marks::new(apps),
            to_accept: Marks::new(nodes),
            to_retry: Marks::new(apps),
            to_serve: Marks::new(nodes),
            to_tally: Marks::new(apps),
        }
    }

    pub fn due(&self) -> Option<Moment> {
        self.due
    }

    pub fn mark_app(&mut self, now: Moment, app: AppIndex) {
        self.due.get_or_insert(now + GRAIN);
        self.to_dispatch.insert(app);
    }

    pub fn mark_node(&mut self, now: Moment, node: NodeIndex) {
        self.due.get_or_insert(now + GRAIN);
        self.to_accept.insert(node);
    }
}

impl Instance {
    fn share(&self) -> f64 {
        self.leg.map_or(0.0, |leg| leg.share)
    }

    /// How much more than `sent` its route lets it take.
    fn room(&self, sent: f64) -> f64 {
        self.leg.map_or(0.0, |leg| leg.rate.map_or(f64::INFINITY, |rate| (rate.0 - sent).max(0.0)))
    }
}

impl World<'_> {
    /// Brings the traffic up to date with every change so far.
    pub(crate) fn settle(&mut self) {
        self.stale.due = None;
        let claims = &mut Vec::new();
        while let Some(app) = self.stale.to_dispatch.pop() {
            self.dispatch(app, claims);
        }
        while let Some(node) = self.stale.to_accept.pop() {
            self.accept(node, claims);
        }
        while let Some(app) = self.stale.to_retry.pop() {
            self.retry(app, claims);
        }
        while let Some(node) = self.stale.to_serve.pop() {
            self.serve(node, claims);
        }
        while let Some(app) = self.stale.to_tally.pop() {
            self.tally(app);
        }
    }

    fn dispatch(&mut self, app: AppIndex, claims: &mut Vec<Claim>) {
        let demand = self.apps[app].arrived.rate();
        let due = |instance: &Instance| instance.share() * demand;
        let direct = |instance: &Instance| due(instance).min(instance.room(0.0));
        let mut overflow = 0.0;
        claims.clear();
        for &slot in &self.apps[app].instances {
            let instance = &self.instances[slot];
            overflow += due(instance) - direct(instance);
            claims.push(Claim { owner: slot, weight: instance.share(), amount: instance.room(direct(instance)) });
        }
        spread(overflow, claims);
        for claim in claims {
            let instance = &mut self.instances[claim.owner];
            let sent = direct(instance) + claim.amount;
            if std::mem::replace(&mut instance.flow.sent, sent) != sent {
                self.stale.to_accept.insert(instance.node);
            }
        }
        self.stale.to_retry.insert(app);
        self.stale.to_tally.insert(app);
    }

    fn accept(&mut self, node: NodeIndex, claims: &mut Vec<Claim>) {
        self.share_cpu(node, claims, |flow| flow.sent);
        for claim in claims {
            let instance = &mut self.instances[claim.owner];
            instance.flow.accepted = claim.amount;
            self.stale.to_retry.insert(instance.app);
        }
        self.stale.to_serve.insert(node);
    }

    fn retry(&mut self, app: AppIndex, claims: &mut Vec<Claim>) {
        if !self.retries {
            return;
        }
        let demand = self.apps[app].arrived.rate();
        let accepted = self.apps[app].instances.iter().map(|&slot| self.instances[slot].flow.accepted).sum();
        let refused = if falls_short(accepted, demand) { demand - accepted } else { 0.0 };
        claims.clear();
        for &slot in &self.apps[app].instances {
            let instance = &self.instances[slot];
            let amount = if refused > 0.0 { self.headroom(instance) } else { 0.0 };
            claims.push(Claim { owner: slot, weight: instance.share(), amount });
        }
        spread(refused, claims);
        for claim in claims {
            let instance = &mut self.instances[claim.owner];
            if std::mem::replace(&mut instance.flow.retried, claim.amount) != claim.amount {
                self.stale.to_serve.insert(instance.node);
            }
        }
    }

    /// How many more requests an instance could serve, with the CPU that is idle or held by lesser weights.
    fn headroom(&self, instance: &Instance) -> f64 {
        let Flow { sent, accepted, .. } = instance.flow;
        if instance.phase != Phase::Serving || falls_short(accepted, sent) {
            return 0.0;
        }
        let neighbours = self.nodes[instance.node].instances.iter().map(|&slot| &self.instances[slot]);
        let rivals = neighbours.filter(|other| other.cpu_weight >= instance.cpu_weight);
        let taken: f64 = rivals.map(|other| self.app_models[other.app].cores(Rps(other.flow.accepted)).0).sum();
        let model = &self.app_models[instance.app];
        let by_cpu = model.rate(Cores(self.node_models[instance.node].power().0 - taken)).0;
        let by_ceiling = model.max_rps_per_instance.map_or(f64::INFINITY, |ceiling| ceiling.0 - accepted);
        by_cpu.min(by_ceiling).min(instance.room(sent)).max(0.0)
    }

    fn serve(&mut self, node: NodeIndex, claims: &mut Vec<Claim>) {
        self.share_cpu(node, claims, |flow| flow.sent + flow.retried);
        for &mut Claim { owner, amount: served, .. } in claims {
            let Instance { app, flow, .. } = &mut self.instances[owner];
            if flow.served.rate() != served {
                flow.served.set(self.now, served);
                self.nodes[node].usage_changed = self.now;
                self.stale.to_tally.insert(*app);
            }
        }
    }

    fn tally(&mut self, app: AppIndex) {
        let state = &mut self.apps[app];
        let demand = state.arrived.rate();
        let served = state.instances.iter().map(|&slot| self.instances[slot].flow.served.rate()).sum();
        state.refused.set(self.now, if falls_short(served, demand) { demand - served } else { 0.0 });
    }

    /// Leaves in `claims` the rate that each of the node's instances serves when it is offered `load`.
    fn share_cpu(&self, node: NodeIndex, claims: &mut Vec<Claim>, load: impl Fn(&Flow) -> f64) {
        claims.clear();
        claims.extend(self.nodes[node].instances.iter().map(|&slot| {
            let instance = &self.instances[slot];
            let model = &self.app_models[instance.app];
            let ceiling = match instance.phase {
                Phase::Serving => model.max_rps_per_instance.map_or(f64::INFINITY, |ceiling| ceiling.0),
                Phase::Starting | Phase::Stopping => 0.0,
            };
            let wanted = model.cores(Rps(load(&instance.flow).min(ceiling)));
            Claim { owner: slot, weight: instance.cpu_weight.max(1).into(), amount: wanted.0 }
        }));
        claims.extend(self.job_claims(node));
        divide(self.node_models[node].power().0, claims);
        claims.retain(|claim| claim.owner != NOBODY);
        for claim in claims {
            claim.amount = self.app_models[self.instances[claim.owner].app].rate(Cores(claim.amount)).0;
        }
    }
}

fn falls_short(got: f64, wanted: f64) -> bool {
    got < wanted * (1.0 - ROUNDING)
}
