//! A model of kube-scheduler. It goes by what pods request, never by what they use.

use bourse_protocol::{Cores, InstanceId, Resources};

use crate::{AppIndex, NodeIndex, Scenario, World};

#[derive(Clone, Copy)]
pub struct Tenant {
    pub id: InstanceId,
    pub app: AppIndex,
}

pub struct Placement {
    pub node: NodeIndex,
    /// The pods that must be evicted first.
    pub victims: Vec<Tenant>,
}

#[derive(Default)]
struct Host {
    tenants: Vec<Tenant>,
    requested: Resources,
}

pub struct Scheduler {
    requests: Vec<Resources>,
    lowest_priority: f64,
    hosts: Vec<Host>,
    bound: u64,
    released: u64,
    /// The value of `released` when each application last fitted nowhere. Until that grows, it still will not.
    stuck_at: Vec<Option<u64>>,
}

fn fits(requested: Resources, capacity: Resources) -> bool {
    requested.cpu.0 <= capacity.cpu.0 + 1e-9 && requested.memory <= capacity.memory
}

impl Scheduler {
    pub fn new(scenario: &Scenario, cpu_requests: impl Iterator<Item = Cores>) -> Self {
        let requests = cpu_requests.zip(&scenario.apps).map(|(cpu, app)| Resources { cpu, memory: app.memory_mib });
        Self {
            requests: requests.collect(),
            hosts: scenario.nodes.iter().map(|_| Host::default()).collect(),
            lowest_priority: scenario.apps.iter().map(|app| app.priority).fold(f64::INFINITY, f64::min),
            bound: 0,
            released: 0,
            stuck_at: vec![None; scenario.apps.len()],
        }
    }

    pub fn tenants(&self, node: NodeIndex) -> &[Tenant] {
        &self.hosts[node].tenants
    }

    pub fn bind(&mut self, node: NodeIndex, app: AppIndex) -> InstanceId {
        self.bound += 1;
        let id = InstanceId(self.bound);
        self.hosts[node].tenants.push(Tenant { id, app });
        self.hosts[node].requested += self.requests[app];
        id
    }

    pub fn release(&mut self, node: NodeIndex, id: InstanceId) {
        let host = &mut self.hosts[node];
        host.tenants.retain(|tenant| tenant.id != id);
        host.requested = host.tenants.iter().map(|tenant| self.requests[tenant.app]).sum();
        self.released += 1;
    }

    /// Where one more pod of `app` goes, if anywhere.
    pub fn place(&mut self, world: &World, app: AppIndex) -> Option<Placement> {
        if self.stuck_at[app] == Some(self.released) {
            return None;
        }
        let placement = self.best_fit(world, app).or_else(|| self.preempt(world, app));
        self.stuck_at[app] = placement.is_none().then_some(self.released);
        placement
    }

    fn best_fit(&self, world: &World, app: AppIndex) -> Option<Placement> {
        let candidates = self.hosts.iter().zip(world.nodes()).enumerate().filter_map(|(node, (host, model))| {
            let after = host.requested + self.requests[app];
            (fits(after, model.capacity()) && model.admits(&world.apps()[app])).then(|| {
                let (cpu, memory) = (after.cpu.0 / model.cpu.0, after.memory.0 as f64 / model.memory_mib.0 as f64);
                let (free, balance) = (1.0 - (cpu + memory) / 2.0, 1.0 - (cpu - memory).abs() / 2.0);
                (node, free + balance, host.tenants.iter().filter(|tenant| tenant.app == app).count())
            })
        });
        let candidates: Vec<_> = candidates.collect();
        let most_siblings = candidates.iter().map(|&(_, _, siblings)| siblings).max()?.max(1) as f64;
        let scored = candidates.into_iter().map(|(node, score, siblings)| {
            let spread = 1.0 - siblings as f64 / most_siblings;
            (node, score + 2.0 * spread)
        });
        scored.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(node, _)| Placement { node, victims: Vec::new() })
    }

    /// The node whose most important victim matters least, and then the one with the fewest victims.
    fn preempt(&self, world: &World, app: AppIndex) -> Option<Placement> {
        if world.apps()[app].priority == self.lowest_priority {
            return None;
        }
        let highest = |placement: &Placement| placement.victims.first().map_or(0.0, |it| world.apps()[it.app].priority);
        (0..self.hosts.len())
            .filter_map(|node| self.clear(world, node, app))
            .min_by(|a, b| highest(a).total_cmp(&highest(b)).then(a.victims.len().cmp(&b.victims.len())))
    }

    /// Takes every less important pod off the node, then puts back those that fit, the most important first.
    fn clear(&self, world: &World, node: NodeIndex, app: AppIndex) -> Option<Placement> {
        let priority = |app: AppIndex| world.apps()[app].priority;
        let (model, tenants) = (&world.nodes()[node], self.tenants(node).iter().copied());
        let peers = tenants.clone().filter(|tenant| priority(tenant.app) >= priority(app));
        let mut requested = self.requests[app] + peers.map(|tenant| self.requests[tenant.app]).sum::<Resources>();
        if !fits(requested, model.capacity()) || !model.admits(&world.apps()[app]) {
            return None;
        }
        let mut victims: Vec<_> = tenants.filter(|tenant| priority(tenant.app) < priority(app)).collect();
        victims.sort_by(|a, b| priority(b.app).total_cmp(&priority(a.app)));
        victims.retain(|tenant| {
            let with_it = requested + self.requests[tenant.app];
            let reprieved = fits(with_it, model.capacity());
            if reprieved {
                requested = with_it;
            }
            !reprieved
        });
        Some(Placement { node, victims })
    }
}
