//! What the `hpa` and `knative` baselines share: pods of a fixed size, equal traffic, and kube-scheduler.

mod hpa;
mod knative;
mod scheduler;
mod template;

use std::time::Duration;

use bourse_protocol::{Cores, InstanceId, Moment};

pub use self::hpa::HpaSettings;
pub use self::knative::KnativeSettings;
use self::scheduler::Scheduler;
use self::template::Template;
use super::{Policy, proportional_weight};
use crate::{AppIndex, Leg, NodeIndex, Notice, Scenario, Transition, Violation, World};

/// One application's pods, as its autoscaler sees them.
#[derive(Clone, Copy)]
struct Replicas {
    wanted: usize,
    ready: usize,
    request: Cores,
}

/// Says how many pods one application should have.
trait Autoscaler {
    const PERIOD: Duration;

    fn scale(&mut self, world: &World, app: AppIndex, replicas: Replicas) -> usize;
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    /// It has a node, whose evicted pods have yet to free their memory.
    Bound,
    Starting,
    Ready,
}

struct Pod {
    id: InstanceId,
    node: NodeIndex,
    stage: Stage,
}

struct Deployment<A> {
    autoscaler: A,
    request: Cores,
    /// Those that it wants beyond `pods` are pending.
    wanted: usize,
    pods: Vec<Pod>,
}

struct Pods<A> {
    template: Template,
    deployments: Vec<Deployment<A>>,
    by_priority: Vec<AppIndex>,
    scheduler: Scheduler,
    next_tick: Moment,
}

impl<A> Deployment<A> {
    fn ready(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter().filter(|pod| pod.stage == Stage::Ready)
    }

    fn publish(&self, world: &mut World, app: AppIndex) {
        let share = 1.0 / self.ready().count() as f64;
        world.route(app, self.ready().map(|pod| Leg { instance: pod.id, share, rate: None }));
    }

    /// As a ReplicaSet picks: the least ready, then the most crowded by its siblings, then the newest.
    fn most_dispensable(&self) -> Option<InstanceId> {
        let siblings = |pod: &Pod| self.pods.iter().filter(|other| other.node == pod.node).count();
        self.pods.iter().max_by_key(|pod| (std::cmp::Reverse(pod.stage), siblings(pod), pod.id)).map(|pod| pod.id)
    }
}

impl<A: Autoscaler> Pods<A> {
    fn new(scenario: &Scenario, template: Template, autoscaler: impl Fn() -> A) -> Self {
        let deployments = template.requests(scenario).map(|request| Deployment {
            autoscaler: autoscaler(),
            request,
            wanted: 0,
            pods: Vec::new(),
        });
        let deployments: Vec<_> = deployments.collect();
        let mut by_priority: Vec<_> = (0..scenario.apps.len()).collect();
        by_priority.sort_by(|&a, &b| scenario.apps[b].priority.total_cmp(&scenario.apps[a].priority));
        let scheduler = Scheduler::new(scenario, deployments.iter().map(|deployment| deployment.request));
        Self { template, deployments, by_priority, scheduler, next_tick: Moment::default() }
    }

    fn autoscale(&mut self, world: &mut World, app: AppIndex) {
        let (deployment, model) = (&mut self.deployments[app], &world.apps()[app]);
        let replicas =
            Replicas { wanted: deployment.wanted, ready: deployment.ready().count(), request: deployment.request };
        let least = self.template.minimum.max(model.min_instances) as usize;
        let most = model.max_instances.unwrap_or(u32::MAX) as usize;
        deployment.wanted = deployment.autoscaler.scale(world, app, replicas).max(least).min(most);
        while self.deployments[app].pods.len() > self.deployments[app].wanted
            && let Some(id) = self.deployments[app].most_dispensable()
        {
            self.delete(world, app, id);
        }
    }

    fn delete(&mut self, world: &mut World, app: AppIndex, id: InstanceId) {
        let deployment = &mut self.deployments[app];
        for pod in deployment.pods.extract_if(.., |pod| pod.id == id) {
            self.scheduler.release(pod.node, id);
        }
        deployment.publish(world, app);
        world.stop(id);
    }

    fn schedule(&mut self, world: &mut World, app: AppIndex) -> Result<(), Violation> {
        while self.deployments[app].pods.len() < self.deployments[app].wanted
            && let Some(placement) = self.scheduler.place(world, app)
        {
            for victim in placement.victims {
                self.delete(world, victim.app, victim.id);
            }
            let id = self.scheduler.bind(placement.node, app);
            self.deployments[app].pods.push(Pod { id, node: placement.node, stage: Stage::Bound });
            self.start_bound(world, placement.node)?;
        }
        Ok(())
    }

    fn start_bound(&mut self, world: &mut World, node: NodeIndex) -> Result<(), Violation> {
        for tenant in self.scheduler.tenants(node) {
            let (deployment, model) = (&mut self.deployments[tenant.app], &world.apps()[tenant.app]);
            let bound = deployment.pods.iter_mut().find(|pod| pod.id == tenant.id && pod.stage == Stage::Bound);
            if let Some(pod) = bound.filter(|_| world.free_memory(node) >= model.memory_mib) {
                pod.stage = Stage::Starting;
                let weight = if self.template.assisted {
                    let top = world.apps()[self.by_priority[0]].priority;
                    (10_000.0 * (model.priority / top).powi(2)).round() as u32
                } else {
                    proportional_weight(deployment.request)
                };
                world.start(pod.id, node, tenant.app, weight)?;
            }
        }
        Ok(())
    }
}

impl<A: Autoscaler> Policy for Pods<A> {
    fn retries(&self) -> bool {
        self.template.assisted
    }

    fn poll_timeout(&self) -> Option<Moment> {
        Some(self.next_tick)
    }

    fn handle_timeout(&mut self, world: &mut World) -> Result<(), Violation> {
        self.next_tick = world.now() + A::PERIOD;
        for app in 0..self.deployments.len() {
            self.autoscale(world, app);
        }
        (0..self.by_priority.len()).try_for_each(|rank| self.schedule(world, self.by_priority[rank]))
    }

    fn handle_notice(&mut self, world: &mut World, notice: Notice) -> Result<(), Violation> {
        if notice.change == Transition::Ended {
            return self.start_bound(world, notice.node);
        }
        let deployment = &mut self.deployments[notice.app];
        for pod in deployment.pods.iter_mut().filter(|pod| pod.id == notice.instance) {
            pod.stage = Stage::Ready;
        }
        deployment.publish(world, notice.app);
        Ok(())
    }
}
