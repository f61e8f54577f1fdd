//! Which instance serves each request, and the count of what was served. Shared by all workers.

mod application;
mod backlog;
mod bucket;
mod hosts;
mod instance;
mod lease;
mod paths;
mod replies;
mod slots;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use arc_swap::ArcSwap;
use bourse_protocol::{AppName, AppTraffic, Replies, Route};
use foldhash::HashMap;
use parking_lot::Mutex;

pub(crate) use self::application::{Admission, Application, Preference, Totals};
use self::hosts::Hosts;
pub(crate) use self::hosts::host_name;
pub(crate) use self::instance::{Health, Instance, Probe};
pub(crate) use self::lease::Lease;
use crate::Limits;

/// The applications that have traffic to count or instances to watch, so that idle ones cost nothing.
type Active = Mutex<Vec<Arc<Application>>>;

/// A dispatcher's routes, and what it has counted on them.
pub struct Routes {
    limits: Limits,
    applications: Mutex<HashMap<AppName, Arc<Application>>>,
    hosts: ArcSwap<Hosts>,
    active: Arc<Active>,
    known: AtomicBool,
}

impl Routes {
    pub fn new(limits: Limits) -> Arc<Self> {
        Arc::new(Self {
            limits,
            applications: Mutex::default(),
            hosts: ArcSwap::default(),
            active: Arc::default(),
            known: AtomicBool::new(false),
        })
    }

    /// Sets or, given `None`, removes routes. Every request that arrives after it returns follows them.
    pub fn update(&self, changes: impl IntoIterator<Item = (AppName, Option<Route>)>) {
        let now = Instant::now();
        let mut applications = self.applications.lock();
        let mut hosts_changed = false;
        for (name, route) in changes {
            hosts_changed |= match (applications.get(&name), route) {
                (Some(application), Some(route)) => application.set_route(route, now),
                (None, Some(route)) => {
                    applications.insert(name, Application::new(route, self.limits, &self.active, now));
                    true
                }
                (_, None) => applications.remove(&name).inspect(|application| application.close(now)).is_some(),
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
        let now = Instant::now();
        let mut active = std::mem::take(&mut *self.active.lock());
        let mut traffic = Vec::with_capacity(active.len());
        active.retain(|application| {
            let (counted, still_active) = application.take_traffic(now);
            traffic.push(counted);
            still_active
        });
        self.active.lock().append(&mut active);
        traffic
    }

    pub fn replies(&self, app: &AppName) -> Option<Replies> {
        self.applications.lock().get(app)?.replies(Instant::now())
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
    pub(crate) fn tend(&self, now: Instant) -> Vec<Probe> {
        let mut probes = Vec::new();
        let mut queues = Vec::new();
        let active = self.active.lock().clone();
        for application in active {
            let waiting = application.tend(now, &mut probes);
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
