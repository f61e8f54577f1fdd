//! Foreseeing what a change to today's placement would displace. It counts memory, and places greedily.

use std::collections::BTreeMap;

use bourse_protocol::{App, AppName, Catalogue, InstanceState, MemberId, Mib, NodeReport, Priority};
use jiff::Timestamp;

use crate::Minimum;

/// Which instances are on which nodes.
pub struct Seating<'a> {
    nodes: Vec<Node<'a>>,
}

struct Node<'a> {
    id: MemberId,
    report: &'a NodeReport,
    /// Those that yield first come first.
    seats: Vec<Seat<'a>>,
}

#[derive(Clone, Copy)]
struct Seat<'a> {
    app: &'a App,
    memory: Mib,
    rank: (Tenure, Priority),
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Tenure {
    Spare,
    Serving,
    Minimum,
}

/// An instance that would have to stop, and has nowhere else to go.
#[derive(Debug, PartialEq)]
pub struct Displaced {
    pub app: AppName,
    pub node: MemberId,
    /// Whether its application would fall below its minimum.
    pub minimum: bool,
}

impl<'a> Seating<'a> {
    pub fn new(
        reports: impl IntoIterator<Item = (MemberId, &'a NodeReport)>,
        catalogue: &'a Catalogue,
        at: Timestamp,
        priority: impl Fn(&App) -> Priority,
    ) -> Self {
        let mut counts = BTreeMap::<&AppName, u32>::new();
        let mut nodes = Vec::new();
        for (id, report) in reports.into_iter().filter(|(id, _)| !catalogue.drains.contains_key(id)) {
            let mut node = Node { id, report, seats: Vec::new() };
            for instance in &report.instances {
                let stays = !matches!(instance.state, InstanceState::Draining | InstanceState::Stopping);
                let Some(app) = catalogue.apps.get(&instance.app).filter(|_| stays) else { continue };
                let count = counts.entry(&app.name).or_default();
                *count += 1;
                let tenure = match instance.state {
                    _ if *count <= Minimum::of(app, at).instances => Tenure::Minimum,
                    InstanceState::Spare => Tenure::Spare,
                    _ => Tenure::Serving,
                };
                let overhead = node.footprint(app).unwrap_or_default().saturating_sub(app.spec.memory);
                node.add(Seat { app, memory: instance.grant.memory + overhead, rank: (tenure, priority(app)) });
            }
            nodes.push(node);
        }
        Self { nodes }
    }

    /// Takes an application's instances away, as a change to their size does.
    pub fn unseat(&mut self, app: &AppName) {
        self.nodes.iter_mut().for_each(|node| node.seats.retain(|seat| seat.app.name != *app));
    }

    /// Brings `app` up to a minimum of `wanted` nodes. Returns how many it is short by, and what it displaced.
    pub fn seat(&mut self, app: &'a App, priority: Priority, wanted: u32) -> (u32, Vec<Displaced>) {
        let seated = self.nodes.iter().filter(|node| node.holds(app)).count() as u32;
        let mut displaced = Vec::new();
        let added =
            (seated..wanted).take_while(|_| self.place(app, (Tenure::Minimum, priority), &mut displaced)).count();
        (wanted.saturating_sub(seated) - added as u32, displaced)
    }

    /// Each instance that this displaces is placed in turn. That ends, since each ranks lower than the last.
    fn place(&mut self, app: &'a App, rank: (Tenure, Priority), displaced: &mut Vec<Displaced>) -> bool {
        let options = self.nodes.iter_mut().filter(|node| !node.holds(app)).filter_map(|node| {
            let memory = node.footprint(app)?;
            let leavers = node.leavers_for(memory, rank)?;
            let harm = (leavers.checked_sub(1).map(|last| node.seats[last].rank), leavers);
            Some((harm, memory, node))
        });
        let best = options.min_by(|(a, ..), (b, ..)| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
        let Some(((_, leavers), memory, node)) = best else { return false };
        let (id, leavers) = (node.id, node.seats.drain(..leavers).collect::<Vec<_>>());
        node.add(Seat { app, memory, rank });
        for Seat { app, rank, .. } in leavers.into_iter().rev().filter(|seat| seat.rank.0 != Tenure::Spare) {
            if !self.place(app, rank, displaced) {
                displaced.push(Displaced { app: app.name.clone(), node: id, minimum: rank.0 == Tenure::Minimum });
            }
        }
        true
    }
}

impl<'a> Node<'a> {
    fn holds(&self, app: &App) -> bool {
        self.seats.iter().any(|seat| seat.app.name == app.name)
    }

    fn add(&mut self, seat: Seat<'a>) {
        self.seats.insert(self.seats.partition_point(|other| other.rank < seat.rank), seat);
    }

    fn footprint(&self, app: &App) -> Option<Mib> {
        let NodeReport { runtimes, labels, capacity, .. } = self.report;
        crate::footprint(&app.spec, runtimes, labels, capacity.memory).ok()
    }

    /// How many seats must be given up to free `memory`, if enough of them rank lower.
    fn leavers_for(&self, memory: Mib, rank: (Tenure, Priority)) -> Option<usize> {
        let kept = |leavers: usize| self.seats[leavers..].iter().map(|seat| seat.memory).sum::<Mib>();
        let lower = self.seats.partition_point(|seat| seat.rank < rank);
        let services: Mib = self.report.services.iter().map(|service| service.memory).sum();
        (0..=lower).find(|leavers| kept(*leavers) + services + memory <= self.report.capacity.memory)
    }
}
