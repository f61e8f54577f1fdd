//! Changing a priority, and who would gain or lose by it.

use std::fmt;

use bourse_protocol::{App, AppName, Priority, Rps};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Error, Result, View, fraction, total, words};

/// A change in the part of an application's demand that is served must exceed this to be worth telling.
const NOTICEABLE: f64 = 0.005;

pub fn parse_priority(text: &str) -> Result<Priority> {
    let number = text.trim().parse().ok().filter(|number| Priority::RANGE.contains(number));
    number.map(Priority).ok_or_else(|| Error::BadPriority(text.to_owned()))
}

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

/// Estimates who would gain and lose at today's demand, the greatest loss first.
///
/// It takes the cluster for one pool of CPU, so it overlooks memory and labels.
pub fn preview_priority(view: &View, app: &App, priority: Priority) -> Vec<Shift> {
    let apps = &view.status.apps;
    let now: Vec<_> = apps.iter().map(|other| other.priority).collect();
    let then: Vec<_> =
        apps.iter().map(|other| if other.name == app.name { priority } else { other.priority }).collect();
    let served = allot(view, &now).into_iter().zip(allot(view, &then));
    let mut shifts: Vec<_> = apps
        .iter()
        .zip(served)
        .map(|(app, (before, after))| (app, fraction(after - before, app.cpu_demanded.0)))
        .filter(|(_, part)| part.abs() > NOTICEABLE)
        .map(|(app, part)| Shift { app: app.name.clone(), served_rps: app.demand_rps * part, fraction: part })
        .collect();
    shifts.sort_by(|a, b| a.served_rps.0.total_cmp(&b.served_rps.0));
    shifts
}

/// Divides the cores that serve requests now: guarantees first, then by priority, and among equals in proportion.
fn allot(view: &View, priorities: &[Priority]) -> Vec<f64> {
    let apps = &view.status.apps;
    let specs = view.survey.catalogue.apps.values().map(|app| &app.spec);
    let mut cores: Vec<_> = apps.iter().zip(specs).map(|(app, spec)| app.cpu_demanded.0.min(spec.min_cpu.0)).collect();
    let serving = total(apps.iter().map(|app| app.cpu_demanded.0 * (1.0 - app.unserved_fraction())));
    let mut pool = (serving - total(cores.iter().copied())).max(0.0);

    let mut order: Vec<_> = (0..apps.len()).collect();
    order.sort_by(|a, b| priorities[*b].0.total_cmp(&priorities[*a].0));
    for equals in order.chunk_by(|a, b| priorities[*a] == priorities[*b]) {
        let wanted = total(equals.iter().map(|&index| apps[index].cpu_demanded.0 - cores[index]));
        let given = wanted.min(pool);
        pool -= given;
        for &index in equals {
            cores[index] += (apps[index].cpu_demanded.0 - cores[index]) * fraction(given, wanted);
        }
    }
    cores
}
