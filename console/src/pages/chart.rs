//! Line charts, drawn on the server.

use std::fmt::Write;

use bourse_control::words::number;
use bourse_market::Forecaster;
use maud::{Markup, html};

use super::parts::css_percent;
use crate::history::{Resolution, Series};

const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 100.0;
/// How many periods a forecast looks ahead.
const HORIZON: usize = 15;

pub struct Line {
    label: &'static str,
    /// Its colour, and `area` or `dashed`.
    class: &'static str,
    /// Periods from now, and values.
    points: Vec<(i64, f64)>,
}

impl Line {
    pub fn new(series: &Series, figure: &str, label: &'static str, class: &'static str) -> Self {
        Self { label, class, points: series.means(figure) }
    }

    /// Carries the live line on, by the method that traders use.
    pub fn forecast(&self, series: &Series) -> Option<Self> {
        let &(latest, value) = self.points.last().filter(|_| series.resolution == Resolution::Live)?;
        let mut forecaster = Forecaster::default();
        self.points.iter().for_each(|(_, value)| forecaster.observe(*value));
        let ahead = (1..=HORIZON).map(|ahead| (latest + ahead as i64, forecaster.predict(ahead).mean));
        let points = std::iter::once((latest, value)).chain(ahead).collect();
        Some(Self { label: "forecast", class: "accent dashed", points })
    }
}

pub fn chart(title: &str, series: &Series, lines: impl IntoIterator<Item = Line>) -> Markup {
    let lines: Vec<_> = lines.into_iter().collect();
    let points = || lines.iter().flat_map(|line| &line.points);
    let top = round_up(points().map(|(_, value)| *value).fold(0.0, f64::max));
    let (first, last) = (1 - series.resolution.kept(), points().map(|(period, _)| *period).fold(0, i64::max));
    let across = |period: i64| (period - first) as f64 / (last - first) as f64;
    let place = |&(period, value): &(i64, f64)| (across(period) * WIDTH, (1.0 - value / top) * HEIGHT);
    // A large cluster is surveyed less often than live points are due.
    let widest_step = if series.resolution == Resolution::Live { 15 } else { 1 };

    let path = |line: &Line, closed: bool| {
        let mut path = String::new();
        for run in line.points.chunk_by(|a, b| b.0 - a.0 <= widest_step) {
            let (from, _) = place(&run[0]);
            for (index, (x, y)) in run.iter().map(place).enumerate() {
                _ = write!(path, "{}{x:.1} {y:.1}", if index == 0 { 'M' } else { 'L' });
            }
            _ = if closed { write!(path, "V{HEIGHT}H{from:.1}Z") } else { write!(path, "h0") };
        }
        path
    };
    html! {
        figure.card.chart {
            figcaption {
                h3 { (title) }
                ul.legend { @for line in &lines {
                    li class=(line.class) {
                        (line.label)
                        @if let Some((_, value)) = line.points.last().filter(|(period, _)| -period <= widest_step) {
                            " " b { (number(*value)) }
                        }
                    }
                } }
            }
            div.plot {
                div.scale aria-hidden="true" { span { (number(top)) } span { (number(top / 2.0)) } span { "0" } }
                svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" role="img" aria-label=(title) {
                    path.rule d={ "M0 0H" (WIDTH) "M0 " (HEIGHT / 2.0) "H" (WIDTH) "M0 " (HEIGHT) "H" (WIDTH) } {}
                    @for line in &lines {
                        g class=(line.class) {
                            @if line.class.contains("area") { path.fill d=(path(line, true)) {} }
                            path d=(path(line, false)) {}
                        }
                    }
                }
                div.times aria-hidden="true" style={ "width:" (css_percent(across(0))) } {
                    span { (series.resolution.reach()) " ago" } span { "now" }
                }
            }
            @if points().next().is_none() { p.blank { "Nothing recorded in this time" } }
        }
    }
}

/// One resource: what is granted, what is used and, for a node, what there is.
pub fn usage(title: &str, series: &Series, granted: &str, used: &str, capacity: Option<&str>) -> Markup {
    let capacity = capacity.map(|figure| Line::new(series, figure, "for sale", "muted dashed"));
    let lines = [Line::new(series, granted, "granted", "muted"), Line::new(series, used, "used", "second area")];
    chart(title, series, capacity.into_iter().chain(lines))
}

/// The heading of a page's charts, which picks their span. `topic` is the start of a query for the API.
pub fn heading(series: &Series, topic: &str) -> Markup {
    let spans = [Resolution::Live, Resolution::Minute, Resolution::Hour, Resolution::Day, Resolution::Month];
    html! {
        div.heading #history {
            h2 { "History" }
            nav.tabs aria-label="Time span" {
                @for span in spans {
                    a href={ "?span=" (span) "#history" } aria-current=[(span == series.resolution).then_some("true")] {
                        (span.reach())
                    }
                }
                a href={ "/api/v1/history.csv?" (topic) "resolution=" (series.resolution) } download { "CSV" }
            }
        }
    }
}

/// A round number that is at least `value`, and whose half is round too.
fn round_up(value: f64) -> f64 {
    if value < 1e-6 {
        return 1.0;
    }
    let magnitude = 10_f64.powf(value.log10().floor());
    [1.0, 2.0, 4.0, 6.0, 8.0]
        .into_iter()
        .map(|step| step * magnitude)
        .find(|top| *top >= value)
        .unwrap_or(10.0 * magnitude)
}
