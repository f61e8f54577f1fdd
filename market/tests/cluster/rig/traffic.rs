//! Requests, as a fluid that follows the routes. The kernel is no help: CPU weights are not enforced.

use std::collections::BTreeMap;
use std::time::Duration;

use bourse_market::Router;
use bourse_protocol::{AppName, AppTraffic, InstanceId, InstanceTraffic, Mib, Revision, Route};
use rand::RngExt;

use super::{Daemon, Rig};

/// How an application behaves, and what became of its requests.
pub struct Workload {
    pub rate: f64,
    /// The most by which the rate strays in any one period, as a part of it.
    pub noise: f64,
    /// Core-seconds for each request.
    pub cost: f64,
    /// The most cores that one instance can use.
    pub saturation: f64,
    pub start_time: Duration,
    pub stop_time: Duration,
    pub boot_cpu: f64,
    pub idle_cpu: f64,
    pub working_set: Mib,
    /// Memory that an instance will not give back.
    pub clings_to: Mib,
    pub broken: Option<Revision>,
    /// It never gets healthy.
    pub hangs: Option<Revision>,
    /// The part of each revision's replies that are errors, and how many there have been.
    pub error_rates: BTreeMap<Revision, f64>,
    pub errors: f64,
    /// Requests for each second that were served in the last period.
    pub served: f64,
    /// Requests that were sent to an instance that was gone.
    pub failed: f64,
    /// Requests that fitted nowhere, with no more capacity expected.
    pub refused: f64,
}

impl Default for Workload {
    fn default() -> Self {
        Self {
            rate: 0.0,
            noise: 0.0,
            cost: 0.01,
            saturation: f64::INFINITY,
            start_time: Duration::from_secs(1),
            stop_time: Duration::ZERO,
            boot_cpu: 0.0,
            idle_cpu: 0.0,
            working_set: Mib(10),
            clings_to: Mib(0),
            broken: None,
            hangs: None,
            error_rates: BTreeMap::new(),
            errors: 0.0,
            served: 0.0,
            failed: 0.0,
            refused: 0.0,
        }
    }
}

/// What one dispatcher sends to the instances of one application.
struct Flow {
    dispatcher: usize,
    app: AppName,
    arrived: f64,
    sent: Vec<(InstanceId, f64)>,
}

/// Shares first, then whatever has room. No instance takes more than `most`.
fn spread(route: &Route, rate: f64, most: f64) -> Vec<(InstanceId, f64)> {
    let open = || route.targets.iter().filter(|target| !target.draining);
    let limits: Vec<_> = open().map(|target| target.rate.map_or(rate, |limit| limit.0).min(most)).collect();
    let first: Vec<_> = open().zip(&limits).map(|(target, limit)| (rate * target.share).min(*limit)).collect();
    let placed: f64 = first.iter().sum();
    let room = limits.iter().sum::<f64>() - placed;
    let taken = if room > 0.0 { ((rate - placed) / room).clamp(0.0, 1.0) } else { 0.0 };
    open().zip(limits).zip(first).map(|((target, limit), own)| (target.instance, own + taken * (limit - own))).collect()
}

impl Rig {
    pub(super) fn serve(&mut self) {
        let seconds = Router::PERIOD.as_secs_f64();
        let mut flows = Vec::new();
        let mut offered: BTreeMap<InstanceId, f64> = BTreeMap::new();
        for (index, dispatcher) in self.dispatchers.iter().enumerate().filter(|(_, it)| it.daemon == Daemon::Running) {
            for (app, route) in &dispatcher.routes {
                let workload = &self.workloads[app];
                let noise = 1.0 + workload.noise * self.rng.random_range(-1.0..1.0);
                let arrived = workload.rate * noise / self.dispatchers.len() as f64;
                let sent = spread(route, arrived, workload.saturation / workload.cost / self.dispatchers.len() as f64);
                sent.iter().for_each(|(instance, rate)| *offered.entry(*instance).or_default() += rate);
                flows.push(Flow { dispatcher: index, app: app.clone(), arrived, sent });
            }
        }
        let completion = self.execute(&offered);

        let mut counts = vec![Vec::new(); self.dispatchers.len()];
        self.workloads.values_mut().for_each(|workload| workload.served = 0.0);
        for Flow { dispatcher, app, arrived, sent } in flows {
            let workload = self.workloads.get_mut(&app).unwrap();
            let refused = (arrived - sent.iter().map(|(_, rate)| rate).sum::<f64>()).max(0.0) * seconds;
            if !self.dispatchers[dispatcher].routes[&app].expecting {
                workload.refused += refused;
            }
            let (mut instances, mut unserved) = (Vec::new(), refused);
            for (instance, rate) in sent {
                let Some(part) = completion.get(&instance) else {
                    workload.failed += rate * seconds;
                    continue;
                };
                workload.served += rate * part;
                let completed = rate * part * seconds;
                unserved += rate * seconds - completed;
                let workers = workload.saturation.is_finite().then_some(1.0);
                let time = workload.cost / if workers.is_some() { workload.saturation } else { 1.0 };
                let latency = Duration::from_secs_f64(completed * time);
                let revision = self.nodes.iter().find_map(|node| node.guests.get(&instance)).unwrap().app.revision;
                let errors = completed * workload.error_rates.get(&revision).unwrap_or(&0.0);
                workload.errors += errors;
                instances.push(InstanceTraffic {
                    instance,
                    completed,
                    errors,
                    latency,
                    in_use: rate > 0.0,
                    workers,
                    condition: None,
                });
            }
            counts[dispatcher].push(AppTraffic::unqueued(
                app,
                arrived * seconds,
                if unserved > 1e-9 { unserved } else { 0.0 },
                instances,
            ));
        }
        for (dispatcher, traffic) in self.dispatchers.iter_mut().zip(counts) {
            if dispatcher.daemon == Daemon::Running {
                dispatcher.router.handle_traffic(dispatcher.clock.read(self.now), traffic);
            }
        }
    }

    /// Runs what each instance is offered, and returns the part of it that each healthy one completes.
    fn execute(&mut self, offered: &BTreeMap<InstanceId, f64>) -> BTreeMap<InstanceId, f64> {
        let mut completion = BTreeMap::new();
        for node in self.nodes.iter_mut().filter(|node| node.up) {
            let healthy = node.guests.iter().filter(|(_, guest)| guest.healthy);
            let needs: Vec<_> = healthy
                .map(|(id, guest)| {
                    let workload = &self.workloads[&guest.app.name];
                    let needed = offered.get(id).unwrap_or(&0.0) * workload.cost / node.speed;
                    (*id, needed, needed.min(workload.saturation))
                })
                .collect();
            let squeeze = (node.config.capacity.cpu.0 / needs.iter().map(|(.., usable)| usable).sum::<f64>()).min(1.0);
            let mut busy = BTreeMap::new();
            for (id, needed, usable) in needs {
                let used = if usable > 0.0 { usable * squeeze } else { 0.0 };
                busy.insert(id, used);
                completion.insert(id, if needed > 0.0 { used / needed } else { 1.0 });
            }
            node.measure(self.now, Router::PERIOD, &self.workloads, &busy);
        }
        completion
    }
}
