//! What rules a node out for an application, however idle the node is.

use std::collections::{BTreeMap, BTreeSet};

use bourse_market::{Exclusion, whole_footprint};
use bourse_protocol::{AppName, AppSpec, Labels, Mib, NodeReport, RuntimeKind};
use parking_lot::Mutex;

use crate::{Finding, View};

/// All of a spec that can rule a node out. The last is a job's CPU, as bits.
type Wants = (RuntimeKind, Labels, Mib, BTreeSet<AppName>, Option<u64>);

/// Each answer takes a look at every node, and in an outage thousands of applications ask alike.
#[derive(Default)]
pub(crate) struct Unplaceable(Mutex<BTreeMap<Wants, Option<String>>>);

impl View {
    fn exclusion<'a>(&'a self, spec: &'a AppSpec, node: &NodeReport) -> Option<Exclusion<'a>> {
        match (
            whole_footprint(spec, &self.survey.catalogue, &node.runtimes, &node.labels, node.capacity.memory),
            &spec.job,
        ) {
            (Err(exclusion), _) => Some(exclusion),
            (Ok(_), Some(job)) if job.cpu > node.capacity.cpu => Some(Exclusion::Cpu),
            (Ok(memory), Some(_)) if memory + node.jobs.minimums > node.capacity.memory => Some(Exclusion::Minimums),
            (Ok(_), _) => None,
        }
    }

    pub(crate) fn can_run(&self, spec: &AppSpec, node: &NodeReport) -> bool {
        self.exclusion(spec, node).is_none()
    }

    /// How many nodes could run `spec`, counting no further than `enough`.
    pub(crate) fn eligible_nodes(&self, spec: &AppSpec, enough: usize) -> usize {
        self.open_nodes().filter(|(_, node)| self.can_run(spec, node)).take(enough).count()
    }

    pub(crate) fn exclusions(&self, spec: &AppSpec) -> Vec<Finding> {
        let mut excluded = BTreeMap::<_, Vec<_>>::new();
        for (member, node) in self.node_reports() {
            if let Some(exclusion) = self.exclusion(spec, node) {
                excluded.entry(exclusion).or_default().push(member.name.clone());
            }
        }
        let finding = |(exclusion, nodes)| {
            let what = match exclusion {
                Exclusion::Runtime => format!("no {} runtime", spec.program.runtime()),
                Exclusion::Label(key, value) => format!("no label {key}={value}"),
                Exclusion::Service(name) => format!("no runtime, mount or room for its service {name}"),
                Exclusion::Cpu => "fewer cores than it asks for".to_owned(),
                Exclusion::Minimums => format!("too little memory for {} beside the minimums there", spec.memory),
                Exclusion::Memory => format!("too little memory for an instance of {}", spec.memory),
            };
            Finding::new(what, nodes)
        };
        let drained: Vec<_> =
            self.status.nodes.iter().filter(|node| node.drain.is_some()).map(|node| node.name.clone()).collect();
        let drained = (!drained.is_empty()).then(|| Finding::new("a drain".to_owned(), drained));
        excluded.into_iter().map(finding).chain(drained).collect()
    }

    /// Why no node could run `spec`, if none could.
    pub fn unplaceable(&self, spec: &AppSpec) -> Option<String> {
        let cpu = spec.job.as_ref().map(|job| job.cpu.0.to_bits());
        let wants = (spec.program.runtime(), spec.requires.clone(), spec.memory, spec.needs.clone(), cpu);
        let find_out = || {
            (self.eligible_nodes(spec, 1) == 0).then(|| match self.exclusions(spec).as_slice() {
                [] => "no node is up".to_owned(),
                findings => Finding::join(findings),
            })
        };
        self.unplaceable.0.lock().entry(wants).or_insert_with(find_out).clone()
    }
}
