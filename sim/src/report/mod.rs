//! A run as one HTML page that needs no other file.

mod chart;

use bourse_protocol::fraction;
use maud::{DOCTYPE, PreEscaped, html};

pub use self::chart::{Chart, Line};
use crate::{Outcome, PolicyChoice, Scenario, Step};

/// How many applications the table lists.
const LISTED: usize = 50;

/// A fraction as a percentage, with three significant digits down to a millionth of one percent.
pub fn percent(fraction: f64) -> String {
    let decimals = if fraction > 0.0 { (-fraction.log10().floor()).clamp(0.0, 6.0) as usize } else { 0 };
    format!("{:.decimals$}%", fraction * 100.0)
}

pub struct Report<'a> {
    pub title: &'a str,
    pub scenario: &'a Scenario,
    pub policy: &'a PolicyChoice,
    pub seed: u64,
    pub outcome: &'a Outcome,
    /// The answer to the question that was asked, if any.
    pub verdict: Option<&'a str>,
}

impl Report<'_> {
    pub fn html(&self) -> String {
        let Self { title, scenario, outcome, .. } = self;
        let figures = [
            ("Value lost", percent(outcome.lost_value)),
            ("Servers", scenario.nodes.len().to_string()),
            ("Powered node-hours", format!("{:.1}", outcome.powered_node_hours)),
            ("Starts / stops", format!("{} / {}", outcome.starts, outcome.stops)),
            ("Messages / node / s", format!("{:.1}", outcome.messages_per_node_per_s)),
        ];
        let apps = outcome.worst_served();
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (title) " · Bourse simulation" }
                    style { (PreEscaped(include_str!("style.css"))) }
                }
                body { main {
                    h1 { (title) }
                    p {
                        "Simulated under " code { (self.policy) } " with seed " (self.seed) ": " (apps.len())
                        " applications, " (scenario.demand.len()) " steps of " (scenario.step_s) " s. "
                        "Losses leave out the first step, in which the empty cluster fills."
                    }
                    @if let Some(verdict) = self.verdict { p { strong { (verdict) } } }
                    dl { @for (name, figure) in figures { div { dt { (name) } dd { (figure) } } } }
                    @for chart in self.charts() { section { (chart.svg()) } }
                    section { table {
                        caption { "Applications, the worst served first" }
                        tr { @for heading in ["Application", "Priority", "Requests", "Unserved"] { th { (heading) } } }
                        @for app in apps.iter().take(LISTED) { tr {
                            td { (app.name) }
                            td { (app.priority) }
                            td { (app.requests.round()) }
                            td { (percent(app.unserved)) }
                        } }
                        @if apps.len() > LISTED { tr { td colspan="4" { "and " (apps.len() - LISTED) " more" } } }
                    } }
                } }
            }
        };
        page.into_string()
    }

    fn charts(&self) -> Vec<Chart> {
        let steps = &self.outcome.steps;
        let line =
            |name: &str, of: &dyn Fn(&Step) -> f64| Line { name: name.into(), points: steps.iter().map(of).collect() };
        // The filling of the empty cluster would dwarf all that follows.
        let warm = |mut line: Line| {
            if let [first, _, ..] = line.points.as_mut_slice() {
                *first = 0.0;
            }
            line
        };
        let chart = |title: &str, lines| Chart { title: title.into(), step_s: self.scenario.step_s, lines };
        let capacity: f64 = self.scenario.nodes.iter().map(|node| node.power().0).sum();
        let cpu = vec![
            line("Wanted", &|step| step.wanted.0),
            warm(line("Unserved", &|step| step.unserved.0)),
            line("Capacity", &|_| capacity),
        ];
        let lost = warm(line("Lost", &|step| 100.0 * fraction(step.value_lost, step.value_wanted)));
        let changes =
            [line("Starts", &|step| step.counts.starts as f64), line("Stops", &|step| step.counts.stops as f64)];
        let powered =
            (self.outcome.switch_offs > 0).then(|| chart("Servers", vec![line("Powered", &|step| step.powered)]));
        let always = [
            chart("CPU, in cores", cpu),
            chart("Value lost, in percent of each step's", vec![lost]),
            chart("Instances", vec![line("Ready or spare", &|step| step.instances as f64)]),
            chart("Starts and stops in each step", changes.map(warm).into()),
        ];
        always.into_iter().chain(powered).collect()
    }
}
