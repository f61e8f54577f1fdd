//! A model of Knative's pod autoscaler, on requests for each second.

use std::collections::VecDeque;
use std::time::Duration;

use bourse_protocol::Moment;
use serde::{Deserialize, Serialize};

use super::{Autoscaler, Pods, Replicas, Template};
use crate::policy::Ratio;
use crate::{AppIndex, Policy, Scenario, World};

const STABLE_WINDOW: Duration = Duration::from_secs(60);
const PANIC_WINDOW: Duration = Duration::from_secs(6);
const IDLE_BEFORE_ZERO: Duration = Duration::from_secs(90);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KnativeSettings {
    /// The part of a pod's capacity at which it aims.
    target: Ratio,
    pod: Ratio,
    smallest_pod: Ratio,
    largest_pod: Ratio,
    minimum: u8,
    assisted: bool,
}

impl Default for KnativeSettings {
    fn default() -> Self {
        Self {
            target: Ratio(0.7),
            pod: Ratio(1.0),
            smallest_pod: Ratio(0.5),
            largest_pod: Ratio(0.5),
            minimum: 0,
            assisted: false,
        }
    }
}

impl KnativeSettings {
    pub fn policy(&self, scenario: &Scenario) -> Box<dyn Policy> {
        let &Self { target, pod, smallest_pod, largest_pod, minimum, assisted } = self;
        let template = Template {
            pod: pod.0,
            smallest_pod: smallest_pod.0,
            largest_pod: largest_pod.0,
            minimum: minimum.into(),
            assisted,
        };
        Box::new(Pods::new(scenario, template, || Knative { target: target.0, ..Knative::default() }))
    }
}

#[derive(Default)]
struct Knative {
    target: f64,
    /// The count of all requests at each period of the stable window, newest first.
    arrived: VecDeque<f64>,
    panic_until: Moment,
    warm_until: Moment,
}

impl Knative {
    fn periods(window: Duration) -> usize {
        (window.as_secs() / Self::PERIOD.as_secs()) as usize
    }

    fn mean_rate(&self, window: Duration) -> f64 {
        let periods = Self::periods(window).min(self.arrived.len() - 1);
        (self.arrived[0] - self.arrived[periods]) / (periods.max(1) as f64 * Self::PERIOD.as_secs_f64())
    }
}

impl Autoscaler for Knative {
    const PERIOD: Duration = Duration::from_secs(2);

    fn scale(&mut self, world: &World, app: AppIndex, Replicas { wanted, ready, request }: Replicas) -> usize {
        let (now, model) = (world.now(), &world.apps()[app]);
        self.arrived.truncate(Self::periods(STABLE_WINDOW));
        self.arrived.push_front(world.totals(app).arrived);
        if world.demand(app).0 > 0.0 {
            self.warm_until = now + Self::PERIOD + IDLE_BEFORE_ZERO;
        }
        // Its administrator is taken to have found a pod's ceiling with a load test.
        let capacity = model.max_rps_per_instance.iter().fold(model.rate(request).0, |rate, most| rate.min(most.0));
        let wish = |window| (self.mean_rate(window) / (capacity * self.target) - 1e-6).ceil() as usize;
        let (stable, panic) = (wish(STABLE_WINDOW), wish(PANIC_WINDOW));
        if panic >= 2 * ready.max(1) {
            self.panic_until = now + STABLE_WINDOW;
        }
        let floor = if now < self.panic_until { panic.max(wanted) } else { ready / 2 };
        stable.max(floor).max(usize::from(now < self.warm_until))
    }
}
