//! The routes that a dispatcher had before it restarted.
//!
//! They are a last resort: an instance may have gone since, and its port may be another application's by now.

use std::collections::BTreeMap;
use std::time::Duration;

use bourse_protocol::{AppName, CpuRoom, Endpoint, Holding, InstanceState, MemberId, Moment, Route};

/// How long the nodes get to speak for themselves. Requests wait meanwhile.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Memory {
    pub due: Moment,
    pub holdings: BTreeMap<MemberId, BTreeMap<AppName, Holding>>,
}

impl Memory {
    /// `None` if the routes lead nowhere.
    pub fn of(now: Moment, routes: &[Route]) -> Option<Self> {
        let mut holdings: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
        for Route { app, targets, .. } in routes {
            for target in targets.iter().filter(|target| !target.draining) {
                let held = holdings.entry(target.node).or_default();
                let holding = held.entry(app.name.clone()).or_insert_with(|| Holding {
                    app: app.name.clone(),
                    weight: 0.0,
                    rate: None,
                    cpu: CpuRoom::default(),
                    expecting: false,
                    endpoints: Vec::new(),
                });
                holding.weight += target.share;
                holding.endpoints.push(Endpoint {
                    instance: target.instance,
                    address: target.address,
                    state: InstanceState::Ready,
                    interface: target.interface.clone(),
                });
            }
        }
        (!holdings.is_empty()).then_some(Self { due: now + PATIENCE, holdings })
    }
}
