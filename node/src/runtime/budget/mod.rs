//! Holds a node's instances, whatever they run in, to what the node sells.
//!
//! One cgroup does that for processes, but an engine or hypervisor keeps its own groups. So while any other runtime has
//! an instance, each instance gets a ceiling of what the rest leave, revised as they are measured.

mod division;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use bourse_protocol::{Cores, Grant, InstanceId, Mib, Resources, RuntimeKind, RuntimeTerms, Usage};
use nix::unistd::Pid;
use parking_lot::Mutex;
use tracing::debug;

use self::division::Claim;
use super::{Instance, Launch, Observation, Runtime};

const REVISE_EVERY: Duration = Duration::from_secs(1);

type Claims = HashMap<InstanceId, (RuntimeKind, Claim)>;

#[derive(Clone)]
pub struct Budget {
    capacity: Resources,
    claims: Arc<Mutex<Claims>>,
}

impl Budget {
    pub fn new(capacity: Resources) -> Self {
        Self { capacity, claims: Arc::default() }
    }

    /// `runtime`, with its instances drawing on this budget.
    pub fn govern(&self, runtime: Arc<dyn Runtime>) -> Arc<dyn Runtime> {
        Arc::new(Governed { runtime, budget: self.clone() })
    }

    fn amend(&self, id: InstanceId, change: impl FnOnce(&mut Claim)) {
        self.claims.lock().entry(id).and_modify(|(_, claim)| change(claim));
    }

    /// Returns whether `id` was throttled during `span`.
    fn book(&self, id: InstanceId, used: Resources, span: Duration) -> bool {
        let mut claims = self.claims.lock();
        let others = others(&claims, id);
        claims.get_mut(&id).is_some_and(|(_, claim)| {
            claim.book(self.capacity.cpu, &others, used, span);
            claim.is_throttled(self.capacity.cpu)
        })
    }

    /// The ceiling that `id` should have, if that is not about the one that it has.
    fn revised(&self, id: InstanceId) -> Option<Resources> {
        let claims = self.claims.lock();
        let (_, claim) = claims.get(&id)?;
        let others = others(&claims, id);
        let mut due = if claims.values().all(|(kind, _)| *kind == RuntimeKind::Process) {
            self.capacity
        } else {
            division::ceiling(self.capacity, claim, &others)
        };
        if claim.yields {
            due.cpu = Cores(due.cpu.0.min(claim.grant.cpu.0));
        }
        (!claim.stands(self.capacity.cpu, &others, due)).then_some(due)
    }
}

fn others(claims: &Claims, id: InstanceId) -> Vec<Claim> {
    claims.iter().filter(|(other, _)| **other != id).map(|(_, (_, claim))| *claim).collect()
}

struct Governed {
    runtime: Arc<dyn Runtime>,
    budget: Budget,
}

impl Governed {
    async fn admit(&self, launch: &Launch, instance: Box<dyn Instance>, memory: Mib) -> Box<dyn Instance> {
        let RuntimeTerms { kind, overhead, .. } = self.terms();
        // Unlike any that it could be due, so that the first is always set.
        let ceiling = Resources { cpu: Cores(f64::MAX), memory: launch.app.spec.max_memory };
        let (used, yields) = (Resources { cpu: Cores(0.0), memory }, launch.app.spec.job.is_some());
        let claim = Claim::new(launch.grant, overhead, used, ceiling, yields);
        self.budget.claims.lock().insert(launch.id, (kind, claim));
        let mut claimant = Claimant {
            instance,
            seat: Seat { id: launch.id, budget: self.budget.clone() },
            read: None,
            throttled: false,
        };
        claimant.revise().await;
        Box::new(claimant)
    }
}

#[async_trait]
impl Runtime for Governed {
    fn terms(&self) -> RuntimeTerms {
        self.runtime.terms()
    }

    fn is_answering(&self) -> bool {
        self.runtime.is_answering()
    }

    async fn start(&self, launch: &Launch) -> Result<Box<dyn Instance>> {
        Ok(self.admit(launch, self.runtime.start(launch).await?, Mib(0)).await)
    }

    async fn adopt(&self, launch: &Launch) -> Result<Option<Box<dyn Instance>>> {
        let Some(instance) = self.runtime.adopt(launch).await? else { return Ok(None) };
        // Until it is measured, it may hold as much as it was ever allowed.
        Ok(Some(self.admit(launch, instance, launch.app.spec.max_memory).await))
    }
}

/// Withdraws a claim when dropped.
struct Seat {
    id: InstanceId,
    budget: Budget,
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.budget.claims.lock().remove(&self.id);
    }
}

struct Claimant {
    instance: Box<dyn Instance>,
    seat: Seat,
    /// When its use was last booked, and its CPU time then.
    read: Option<(Instant, Duration)>,
    throttled: bool,
}

impl Claimant {
    async fn book(&mut self, usage: Usage) {
        let (since, cpu_time) = *self.read.get_or_insert((Instant::now(), usage.cpu_time));
        if since.elapsed() >= REVISE_EVERY {
            let cpu = Cores(usage.cpu_time.saturating_sub(cpu_time).div_duration_f64(since.elapsed()));
            let used = Resources { cpu, memory: usage.working_set };
            self.throttled = self.seat.budget.book(self.seat.id, used, since.elapsed());
            self.read = Some((Instant::now(), usage.cpu_time));
            self.revise().await;
        }
    }

    async fn revise(&mut self) {
        let Seat { id, budget } = &self.seat;
        let Some(ceiling) = budget.revised(*id) else { return };
        match self.instance.cap(ceiling).await {
            Ok(()) => budget.amend(*id, |claim| claim.ceiling = ceiling),
            Err(error) => debug!(instance = %id, "its ceiling stays until the next revision: {error:#}"),
        }
    }
}

#[async_trait]
impl Instance for Claimant {
    async fn resize(&mut self, grant: Grant) -> Result<()> {
        self.seat.budget.amend(self.seat.id, |claim| claim.grant = grant);
        self.revise().await;
        self.instance.resize(grant).await
    }

    async fn observe(&mut self) -> Result<Observation> {
        let mut observation = self.instance.observe().await?;
        if let Observation::Running(usage) = &mut observation {
            self.book(*usage).await;
            usage.throttled = self.throttled;
        }
        Ok(observation)
    }

    fn processes(&self) -> Vec<Pid> {
        self.instance.processes()
    }

    async fn stop(self: Box<Self>) -> Result<()> {
        self.instance.stop().await
    }
}
