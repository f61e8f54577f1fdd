//! A model of Kubernetes' Horizontal Pod Autoscaler, on CPU use and without CPU limits.

use std::collections::VecDeque;
use std::time::Duration;

use bourse_protocol::Rps;
use serde::{Deserialize, Serialize};

use super::{Autoscaler, Pods, Replicas, Template};
use crate::policy::Ratio;
use crate::{AppIndex, Policy, Reader, Scenario, World};

const TOLERANCE: f64 = 0.1;
/// The wishes of the last 300 s.
const WISHES: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HpaSettings {
    /// The use of a pod's request at which it aims.
    target: Ratio,
    pod: Ratio,
    smallest_pod: Ratio,
    largest_pod: Ratio,
    minimum: u8,
}

impl Default for HpaSettings {
    fn default() -> Self {
        Self { target: Ratio(0.8), pod: Ratio(1.0), smallest_pod: Ratio(0.5), largest_pod: Ratio(0.5), minimum: 1 }
    }
}

impl HpaSettings {
    pub fn policy(&self, scenario: &Scenario) -> Box<dyn Policy> {
        let minimum = self.minimum.max(1).into();
        let template = Template {
            pod: self.pod.0,
            smallest_pod: self.smallest_pod.0,
            largest_pod: self.largest_pod.0,
            minimum,
            assisted: false,
        };
        let hpa = || Hpa { target: self.target.0, served: Reader::default(), wishes: VecDeque::new() };
        Box::new(Pods::new(scenario, template, hpa))
    }
}

struct Hpa {
    target: f64,
    served: Reader,
    wishes: VecDeque<usize>,
}

impl Autoscaler for Hpa {
    const PERIOD: Duration = Duration::from_secs(15);

    fn scale(&mut self, world: &World, app: AppIndex, Replicas { wanted, ready, request }: Replicas) -> usize {
        let totals = world.totals(app);
        let rate = Rps(self.served.added(totals.arrived - totals.refused) / Self::PERIOD.as_secs_f64());
        let needed = world.apps()[app].cores(rate).0 / (request.0 * self.target);
        // Pods that are not ready count as idle when growing, and are left out when shrinking.
        let grow = needed > wanted as f64 * (1.0 + TOLERANCE);
        let shrink = needed < ready as f64 * (1.0 - TOLERANCE);
        if self.wishes.len() == WISHES {
            self.wishes.pop_front();
        }
        self.wishes.push_back(if grow || shrink { needed.ceil() as usize } else { wanted });
        self.wishes.iter().copied().fold(0, usize::max).min((2 * wanted).max(4))
    }
}
