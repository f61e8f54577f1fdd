//! One service on one node. It keeps its address, so a replacement can start only once the last instance has ended.

use std::sync::Arc;

use bourse_protocol::{App, AppName, Moment, ServiceReport};

use crate::InstanceEvent;
use crate::context::Context;
use crate::pacing::Backoff;
use crate::trader::instance::{Instance, Phase};
use crate::tuning::{FAILURE_PAUSE, PROVEN_AFTER};

/// One failure may be bad luck.
const FAILURES_TO_REVERT: u32 = 2;

pub struct Service {
    pub instance: Option<Instance>,
    /// As the catalogue has it, or last had it.
    listed: Arc<App>,
    /// What its latest instance was started as.
    started: Arc<App>,
    /// The last revision that was healthy here.
    proven: Option<Arc<App>>,
    /// How the listed revision last failed, and how often it has.
    failure: Option<(String, u32)>,
    pause: Backoff,
}

impl Service {
    pub fn new(app: Arc<App>) -> Self {
        Self {
            instance: None,
            started: app.clone(),
            listed: app,
            proven: None,
            failure: None,
            pause: Backoff::default(),
        }
    }

    /// What an earlier daemon left running is the revision to fall back to.
    pub fn running(app: Arc<App>, instance: Instance) -> Self {
        Self { instance: Some(instance), proven: Some(app.clone()), ..Self::new(app) }
    }

    pub fn follow(&mut self, listed: Option<&Arc<App>>) {
        if let Some(listed) = listed.filter(|listed| listed.revision != self.listed.revision) {
            (self.listed, self.failure, self.pause) = (listed.clone(), None, Backoff::default());
        }
    }

    /// What should run: the listed revision, unless it never worked and an earlier one did.
    pub fn chosen(&self) -> &Arc<App> {
        let given_up = self.failure.as_ref().is_some_and(|(_, times)| *times >= FAILURES_TO_REVERT);
        self.proven.as_ref().filter(|_| given_up).unwrap_or(&self.listed)
    }

    pub fn is_healthy(&self) -> bool {
        self.instance.as_ref().is_some_and(Instance::is_healthy)
    }

    pub fn is_outdated(&self) -> bool {
        self.started.revision != self.chosen().revision
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// When it may next start.
    pub fn due(&self) -> Moment {
        self.pause.due()
    }

    pub fn start(&mut self, app: Arc<App>, instance: Instance) {
        (self.started, self.instance) = (app, Some(instance));
    }

    /// Returns its instance and how that failed, if it never became healthy and there is nothing to go back to.
    pub fn observe(&mut self, now: Moment, event: &InstanceEvent) -> Option<(Instance, String)> {
        let instance = self.instance.as_mut()?;
        match event {
            InstanceEvent::Measured(usage) => _ = instance.record(now, *usage),
            InstanceEvent::Ready { address } if instance.phase == Phase::Starting => {
                instance.address = Some(*address);
                instance.enter(Phase::Healthy, now);
                self.proven = Some(self.started.clone());
            }
            InstanceEvent::Ready { .. } | InstanceEvent::OutOfMemory { .. } => {}
            InstanceEvent::Ended { detail } => {
                let ended = self.instance.take().filter(Instance::is_active)?;
                self.pause.pause(now, FAILURE_PAUSE);
                if ended.revision == self.listed.revision {
                    let earlier = self.failure.as_ref().map_or(0, |(_, times)| *times);
                    self.failure = Some((detail.clone(), earlier + 1));
                }
                let hopeless = self.proven.as_ref().is_none_or(|proven| proven.revision == ended.revision);
                return (hopeless && !ended.is_healthy()).then(|| (ended, detail.clone()));
            }
        }
        None
    }

    /// Forgets failures once it has long been healthy, or has not been tried for longer still.
    pub fn forgive(&mut self, context: &mut Context) {
        let since = match &self.instance {
            Some(instance) if instance.is_healthy() => instance.since,
            Some(_) => return,
            None => self.due() + 10 * PROVEN_AFTER,
        };
        if self.pause.taken() > 0 && context.reached(since + PROVEN_AFTER) {
            self.pause = Backoff::default();
            if self.instance.is_none() || !self.is_reverted() {
                self.failure = None;
            }
        }
    }

    pub fn report(&self, users: Vec<AppName>) -> ServiceReport {
        let instance = self.instance.as_ref();
        ServiceReport {
            name: self.listed.name.clone(),
            revision: self.started.revision,
            wanted: self.listed.revision,
            state: instance.map(|instance| instance.state(true)),
            address: instance.and_then(|instance| instance.address),
            memory: instance.map(|instance| instance.grant.memory).unwrap_or_default(),
            working_set: instance.map(|instance| instance.usage.working_set).unwrap_or_default(),
            users,
            failure: self.failure.as_ref().map(|(detail, _)| detail.clone()),
            reverted: self.is_reverted(),
        }
    }

    fn is_reverted(&self) -> bool {
        self.chosen().revision != self.listed.revision
    }
}
