//! What tests ask of the cluster.

use std::fmt::Write;

use bourse_protocol::{Cause, InstanceReport, InstanceState, NodeReport, Target};

use super::{Rig, name};

impl Rig {
    pub fn reports(&self) -> impl Iterator<Item = (usize, NodeReport)> {
        self.nodes
            .iter()
            .enumerate()
            .filter(|(_, node)| node.up)
            .map(|(at, node)| (at, node.trader.report(node.clock.read(self.now))))
    }

    /// An application's instances, each with its node.
    pub fn instances(&self, app: &str) -> Vec<(usize, InstanceReport)> {
        let all = self.reports().flat_map(|(at, report)| report.instances.into_iter().map(move |found| (at, found)));
        all.filter(|(_, instance)| instance.app == name(app)).collect()
    }

    /// The node of each instance that holds a share.
    pub fn holders(&self, app: &str) -> Vec<usize> {
        let ready = self.instances(app).into_iter().filter(|(_, instance)| instance.state == InstanceState::Ready);
        ready.map(|(node, _)| node).collect()
    }

    pub fn obstacles(&self, app: &str) -> Vec<Cause> {
        let all = self.reports().flat_map(|(_, report)| report.obstacles);
        all.filter(|obstacle| obstacle.app == name(app)).map(|obstacle| obstacle.cause).collect()
    }

    /// The cores' worth of an application's requests that are being served.
    pub fn served(&self, app: &str) -> f64 {
        let workload = &self.workloads[&name(app)];
        workload.served * workload.cost
    }

    pub fn serves_all(&self, app: &str) -> bool {
        let workload = &self.workloads[&name(app)];
        workload.served >= 0.995 * workload.rate
    }

    pub fn failed(&self) -> f64 {
        self.workloads.values().map(|workload| workload.failed).sum()
    }

    pub fn starts_and_stops(&self) -> u32 {
        self.nodes.iter().map(|node| node.starts + node.stops).sum()
    }

    pub fn describe(&self) -> String {
        let mut text = String::new();
        for (node, report) in self.reports() {
            for found in &report.instances {
                let InstanceReport { app, state, weight, cpu_used, cpu_ms_per_request: cost, reason, .. } = found;
                writeln!(text, "{node}: {app} {state} weight {weight:.3} {cpu_used:.3?} {cost:.2?} {reason:?}")
                    .unwrap();
            }
            writeln!(text, "{node}: {:?}", report.obstacles).unwrap();
        }
        for (at, dispatcher) in self.dispatchers.iter().enumerate() {
            let node = |target: &Target| self.nodes.iter().position(|node| node.config.id == target.node);
            let routes = dispatcher
                .routes
                .iter()
                .map(|(app, route)| (app.as_str(), Vec::from_iter(route.targets.iter().map(node))));
            writeln!(text, "{}: routes to {:?}", self.nodes.len() + at, Vec::from_iter(routes)).unwrap();
        }
        for (app, workload) in &self.workloads {
            writeln!(text, "{app}: {:.1} of {:.1} served", workload.served, workload.rate).unwrap();
        }
        text
    }
}
