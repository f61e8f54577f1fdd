//! Who would gain or lose by a change: to a priority, a manifest or the set of nodes.

use std::fmt;
use std::sync::Arc;

use bourse_market::{Displaced, Minimum, Seating};
use bourse_protocol::{App, AppName, Cores, MemberId, Priority, Rps};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{AppStatus, View, cpu_seconds, fraction, total, words};

/// A change in the part of an application's demand that is served must exceed this to be worth telling.
const NOTICEABLE: f64 = 0.005;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Shift {
    pub app: AppName,
    /// Negative for a loss.
    pub served_rps: Rps,
    /// The same, as a part of its demand.
    pub fraction: f64,
}

impl fmt::Display for Shift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.fraction < 0.0 { "loses" } else { "gains" };
        let (rate, part) = (words::number(self.served_rps.0.abs()), words::percent(self.fraction.abs()));
        write!(f, "{} {verb} {rate} requests a second ({part} of its demand)", self.app)
    }
}

/// The cluster as one pool of CPU, which overlooks memory and labels.
pub(crate) struct Pool {
    cores: f64,
    /// In the order of the status, and then any new applications.
    claims: Vec<Claim>,
}

struct Claim {
    priority: Priority,
    demand: f64,
    guaranteed: f64,
}

impl Pool {
    pub fn of(view: &View) -> Self {
        let apps = &view.status.apps;
        let claim = |(status, app): (&AppStatus, &Arc<App>)| Claim {
            priority: status.priority,
            demand: status.cpu_demanded.0,
            guaranteed: Minimum::of(app, view.status.at).cpu.0,
        };
        let serving = total(apps.iter().map(|app| app.cpu_demanded.0 * (1.0 - app.unserved_fraction())));
        // Under a shortage, what is served is all that can be.
        let short = apps.iter().any(|app| app.unserved_fraction() > NOTICEABLE);
        let cores = if short { serving } else { serving.max(view.open_cores(None)) };
        Self { cores, claims: apps.iter().zip(view.survey.catalogue.apps.values()).map(claim).collect() }
    }

    /// A new application is taken to use all the CPU that it is guaranteed.
    pub fn revise(&mut self, view: &View, app: &App) {
        let (priority, guaranteed) = (view.priority_of(app), Minimum::of(app, view.status.at).cpu.0);
        match view.status.apps.binary_search_by(|other| other.name.cmp(&app.name)) {
            Ok(at) => self.claims[at] = Claim { priority, guaranteed, ..self.claims[at] },
            Err(_) => self.claims.push(Claim { priority, guaranteed, demand: guaranteed }),
        }
    }

    pub fn limit(&mut self, cores: Cores) {
        self.cores = self.cores.min(cores.0);
    }

    /// How it differs from the cluster as it is, the greatest loss first.
    pub fn shifts(&self, view: &View) -> Vec<Shift> {
        let served = Self::of(view).allot().into_iter().zip(self.allot());
        let mut shifts: Vec<_> = (view.status.apps.iter().zip(served))
            .map(|(app, (before, after))| (app, fraction(after - before, app.cpu_demanded.0)))
            .filter(|(_, part)| part.abs() > NOTICEABLE)
            .map(|(app, part)| Shift { app: app.name.clone(), served_rps: app.demand_rps * part, fraction: part })
            .collect();
        shifts.sort_by(|a, b| a.served_rps.0.total_cmp(&b.served_rps.0));
        shifts
    }

    /// Guarantees first and then the rest, each by priority, and among equals in proportion.
    fn allot(&self) -> Vec<f64> {
        let claims = &self.claims;
        let (mut left, mut cores) = (self.cores, vec![0.0; claims.len()]);
        let mut order: Vec<_> = (0..claims.len()).collect();
        order.sort_by(|a, b| claims[*b].priority.0.total_cmp(&claims[*a].priority.0));
        let rounds: [fn(&Claim) -> f64; 2] = [|claim| claim.demand.min(claim.guaranteed), |claim| claim.demand];
        for aim in rounds {
            for equals in order.chunk_by(|a, b| claims[*a].priority == claims[*b].priority) {
                let wanted = total(equals.iter().map(|&at| aim(&claims[at]) - cores[at]));
                let given = wanted.min(left);
                left -= given;
                for &at in equals {
                    cores[at] += (aim(&claims[at]) - cores[at]) * fraction(given, wanted);
                }
            }
        }
        cores
    }
}

impl View {
    /// The priority that `app` would have, at the cost that its requests have now.
    pub(crate) fn priority_of(&self, app: &App) -> Priority {
        let found = self.status.apps.binary_search_by(|other| other.name.cmp(&app.name)).ok();
        app.worth().priority(cpu_seconds(found.and_then(|at| self.status.apps[at].cpu_ms_per_request)))
    }

    /// The cores of the nodes that are not drained, but for one.
    pub(crate) fn open_cores(&self, without: Option<MemberId>) -> f64 {
        total(self.open_nodes().filter(|(node, _)| Some(node.id) != without).map(|(_, report)| report.capacity.cpu.0))
    }

    pub(crate) fn seating(&self, without: Option<MemberId>) -> Seating<'_> {
        let nodes = self.open_nodes().map(|(node, report)| (node.id, report)).filter(|(id, _)| Some(*id) != without);
        Seating::new(nodes, &self.survey.catalogue, self.status.at, |app| self.priority_of(app))
    }

    /// Seats `wanted` instances of `app`, and says in words what that would cost.
    pub(crate) fn seat<'a>(&self, seating: &mut Seating<'a>, app: &'a App, wanted: u32) -> Vec<String> {
        let (missing, displaced) = seating.seat(app, self.priority_of(app), wanted);
        let loss = |Displaced { app: loser, node, minimum }| {
            let below = if minimum { ", and falls below its minimum" } else { "" };
            format!("{loser} loses its instance on {} to {}{below}", words::member(&self.survey.roster, node), app.name)
        };
        let short = (missing > 0).then(|| {
            let (room, wanted) = (wanted - missing, words::count(wanted as usize, "node"));
            format!("{} needs {wanted} with {} free, and there would be {room}", app.name, app.spec.memory)
        });
        short.into_iter().chain(displaced.into_iter().map(loss)).collect()
    }
}
