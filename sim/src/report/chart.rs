//! Charts as SVG that needs no script, font or style sheet.

use std::fmt::Write;

use maud::{Markup, html};

/// Told apart with any common form of colour blindness.
const PALETTE: [&str; 6] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#6b7280"];

const WIDTH: f64 = 860.0;
const HEIGHT: f64 = 250.0;
const LEFT: f64 = 56.0;
const RIGHT: f64 = WIDTH - 20.0;
const TOP: f64 = 56.0;
const BOTTOM: f64 = HEIGHT - 28.0;
/// More steps than this are drawn in groups, each at its highest, so that no peak goes missing.
const MAX_POINTS: usize = 600;

/// A quantity at each step of a run.
pub struct Line {
    pub name: String,
    pub points: Vec<f64>,
}

/// Lines over the same steps, on an axis that starts at zero.
pub struct Chart {
    pub title: String,
    pub step_s: f64,
    pub lines: Vec<Line>,
}

/// Round values from zero to the first that reaches `highest`, each with its label.
fn ticks(highest: f64) -> Vec<(f64, String)> {
    let rough = if highest > 0.0 { highest / 5.0 } else { 1.0 };
    let magnitude = 10f64.powf(rough.log10().floor());
    let gap = magnitude * [1.0, 2.0, 5.0].into_iter().find(|factor| factor * magnitude >= rough).unwrap_or(10.0);
    let decimals = (-gap.log10() - 1e-9).ceil().max(0.0) as usize;
    let values = (0..=(highest / gap).ceil().max(1.0) as u32).map(|index| f64::from(index) * gap);
    values.map(|value| (value, format!("{value:.decimals$}"))).collect()
}

impl Chart {
    pub fn svg(&self) -> Markup {
        let steps = self.lines.iter().map(|line| line.points.len()).max().unwrap_or(1);
        let seconds = steps as f64 * self.step_s;
        let units = [(86_400.0, "d"), (3600.0, "h"), (60.0, "min")];
        let (unit_s, unit) = units.into_iter().find(|(unit_s, _)| seconds >= 3.0 * unit_s).unwrap_or((1.0, "s"));
        let levels = ticks(self.lines.iter().flat_map(|line| line.points.iter().copied()).fold(0.0, f64::max));
        let ceiling = levels.last().map_or(1.0, |level| level.0);
        let x = |time: f64| ((LEFT + (RIGHT - LEFT) * time / seconds) * 10.0).round() / 10.0;
        let y = |value: f64| ((BOTTOM - (BOTTOM - TOP) * value / ceiling) * 10.0).round() / 10.0;
        let group = steps.div_ceil(MAX_POINTS);
        let path = |line: &Line| {
            line.points.chunks(group).enumerate().fold(String::new(), |mut path, (index, points)| {
                let level = y(points.iter().copied().fold(0.0, f64::max));
                let end = x((index * group + points.len()) as f64 * self.step_s);
                let _ = if index == 0 { write!(path, "M{LEFT} {level}H{end}") } else { write!(path, "V{level}H{end}") };
                path
            })
        };
        let legend = self.lines.iter().zip(PALETTE).scan(LEFT, |next, (line, colour)| {
            let width = 36.0 + 7.0 * line.name.chars().count() as f64;
            Some((line, colour, std::mem::replace(next, *next + width)))
        });
        html! {
            svg xmlns="http://www.w3.org/2000/svg" viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img"
                font-family="system-ui, sans-serif" font-size="12" fill="#374151" {
                title { (self.title) }
                rect width="100%" height="100%" fill="#fff" {}
                text x=(LEFT) y="20" font-size="15" font-weight="600" fill="#111827" { (self.title) }
                @for (value, label) in &levels {
                    path d={ "M" (LEFT) " " (y(*value)) "H" (RIGHT) } stroke="#e5e7eb" {}
                    text x=(LEFT - 8.0) y=(y(*value) + 4.0) text-anchor="end" { (label) }
                }
                @for (time, label) in ticks(seconds / unit_s).iter().filter(|tick| tick.0 * unit_s <= seconds) {
                    text x=(x(time * unit_s)) y=(BOTTOM + 18.0) text-anchor="middle" { (label) " " (unit) }
                }
                @for (line, colour, left) in legend {
                    rect x=(left) y="36" width="14" height="4" fill=(colour) {}
                    text x=(left + 19.0) y="42" { (line.name) }
                    path d=(path(line)) fill="none" stroke=(colour) stroke-width="1.5" {}
                }
            }
        }
    }
}
