//! Which instance serves each request, and the count of what was served. Shared by all workers.

mod application;
mod histogram;
mod hosts;
mod lease;
mod paths;
mod times;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwap;
use bourse_market::balancer::Instance;
use bourse_protocol::{AppName, AppTraffic, InFlight, InstanceId, MemberId, Replies, Route, Waiting};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) use self::application::{Admission, Application, Balancer, Totals};
pub(crate) use self::histogram::Histogram;
use self::hosts::Hosts;
pub(crate) use self::hosts::host_name;
pub(crate) use self::lease::Lease;
use crate::Limits;

/// The applications that need attention, so that idle ones cost nothing.
#[derive(Default)]
struct Agenda {
    /// Those with traffic to count or instances to watch.
    active: Mutex<Vec<Arc<Application>>>,
    /// Those whose requests in flight the other dispatchers have yet to hear of.
    unshared: Mutex<Vec<Arc<Application>>>,
    has_unshared: Notify,
}

/// A health check that is due. Its result goes to `Application::probed`.
pub(crate) struct Probe {
    pub application: Arc<Application>,
    pub instance: Arc<Instance>,
}

/// A dispatcher's routes, and what it has counted on them.
pub struct Routes {
    limits: Limits,
    applications: Mutex<HashMap<AppName, Arc<Application>>>,
    hosts: ArcSwap<Hosts>,
    agenda: Arc<Agenda>,
    known: AtomicBool,
}

impl Routes {
    pub fn new(limits: Limits) -> Arc<Self> {
        Arc::new(Self {
            limits,
            applications: Mutex::default(),
            hosts: ArcSwap::default(),
            agenda: Arc::default(),
            known: AtomicBool::new(false),
        })
    }

    /// Sets or, given `None`, removes routes. Every request that arrives after it returns follows them.
    pub fn update(&self, changes: impl IntoIterator<Item = (AppName, Option<Route>)>) {
        let mut applications = self.applications.lock();
        let mut hosts_changed = false;
        for (name, route) in changes {
            hosts_changed |= match (applications.get(&name), route) {
                (Some(application), Some(route)) => application.set_route(route),
                (None, Some(route)) => {
                    applications.insert(name, Application::new(route, self.limits.balancer, &self.agenda));
                    true
                }
                (_, None) => applications.remove(&name).inspect(|application| application.close()).is_some(),
            };
        }
        if hosts_changed {
            let by_name: BTreeMap<_, _> = applications.iter().collect();
            self.hosts.store(Arc::new(by_name.into_values().collect()));
            self.set_known();
        }
    }

    /// The routes as they were last set.
    pub fn snapshot(&self) -> Vec<Route> {
        self.applications.lock().values().map(|application| application.route()).collect()
    }

    /// Takes what was counted since the last call, leaving out idle applications and instances.
    pub fn take_traffic(&self) -> Vec<AppTraffic> {
        let mut active = std::mem::take(&mut *self.agenda.active.lock());
        let mut traffic = Vec::with_capacity(active.len());
        active.retain(|application| {
            let (counted, still_active) = application.take_traffic();
            traffic.push(counted);
            still_active
        });
        self.agenda.active.lock().append(&mut active);
        traffic
    }

    /// How an application's replies and its queue have been lately.
    pub fn recent(&self, app: &AppName) -> (Option<Replies>, Option<Waiting>) {
        self.applications.lock().get(app).map(|application| application.recent()).unwrap_or_default()
    }

    /// Waits until some applications' requests in flight have changed, and returns those.
    pub async fn changed_in_flight(&self) -> Vec<(AppName, Vec<(InstanceId, u32)>)> {
        self.agenda.has_unshared.notified().await;
        let changed = std::mem::take(&mut *self.agenda.unshared.lock());
        changed.iter().map(|application| (application.name.clone(), application.take_in_flight())).collect()
    }

    pub fn handle_in_flight(&self, peer: MemberId, in_flight: &InFlight) {
        let applications = self.applications.lock();
        for (name, counts) in &in_flight.apps {
            if let Some(application) = applications.get(name) {
                application.handle_in_flight(peer, in_flight.sequence, counts);
            }
        }
    }

    pub(crate) fn totals(&self) -> Vec<Totals> {
        self.applications.lock().values().map(|application| application.totals()).collect()
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.limits
    }

    pub(crate) fn set_known(&self) {
        self.known.store(true, Ordering::Relaxed);
    }

    /// Whether it has had a route or reached a node. Until then, nothing says that a host does not exist.
    pub(crate) fn is_known(&self) -> bool {
        self.known.load(Ordering::Relaxed)
    }

    pub(crate) fn find(&self, authority: &[u8], path: &str) -> Option<Arc<Application>> {
        self.hosts.load().find(authority, path).cloned()
    }

    /// Moves the queues along, and returns the probes that are due.
    pub(crate) fn tend(&self) -> Vec<Probe> {
        let mut probes = Vec::new();
        let mut queues = Vec::new();
        let active = self.agenda.active.lock().clone();
        for application in active {
            let waiting = application.tend(&mut probes);
            if waiting > 0 {
                queues.push((application.priority().0, waiting, application));
            }
        }
        let mut excess =
            queues.iter().map(|(_, waiting, _)| waiting).sum::<usize>().saturating_sub(self.limits.waiting);
        queues.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (_, waiting, application) in queues {
            let shed = waiting.min(excess);
            application.shed(shed);
            excess -= shed;
        }
        probes
    }
}
