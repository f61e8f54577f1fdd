//! One topic's history, as the API serves it and charts draw it.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::store::Rollup;
use super::{Resolution, Topic};

#[derive(Serialize, JsonSchema)]
pub struct Series {
    pub resolution: Resolution,
    pub figures: Vec<&'static str>,
    /// The oldest first. Periods in which the console saw nothing are left out.
    pub points: Vec<Point>,
}

#[derive(Serialize, JsonSchema)]
pub struct Point {
    /// The start of the period.
    #[schemars(with = "String")]
    pub at: Timestamp,
    #[serde(skip)]
    periods_ago: i64,
    /// In the order of `figures`.
    pub mean: Vec<Option<f32>>,
    pub peak: Vec<Option<f32>>,
}

impl Series {
    pub(super) fn new(topic: &Topic, resolution: Resolution, now: Timestamp, rows: &[(i64, Rollup)]) -> Self {
        let figures = topic.figures();
        let point = |(period, rollup): &(i64, Rollup)| {
            let (mean, peak) = (0..figures.len()).map(|figure| rollup.mean_and_peak(figure).unzip()).unzip();
            Some(Point { at: resolution.start(*period)?, periods_ago: resolution.period(now) - period, mean, peak })
        };
        Self { resolution, points: rows.iter().filter_map(point).collect(), figures }
    }

    /// A figure's means, each with its period; the present one is 0, and earlier ones are negative.
    pub fn means(&self, figure: &str) -> Vec<(i64, f64)> {
        let column = self.figures.iter().position(|name| *name == figure);
        debug_assert!(column.is_some(), "there is no figure {figure}");
        self.points.iter().filter_map(|point| Some((-point.periods_ago, point.mean[column?]?.into()))).collect()
    }

    pub fn csv(&self) -> String {
        let headings: String = self.figures.iter().map(|name| format!(",{name},{name}_peak")).collect();
        let mut csv = format!("time{headings}\n");
        for point in &self.points {
            csv += &point.at.to_string();
            let values = point.mean.iter().zip(&point.peak).flat_map(|(mean, peak)| [mean, peak]);
            csv.extend(values.map(|value| value.map_or(",".to_owned(), |value| format!(",{value}"))));
            csv.push('\n');
        }
        csv
    }
}
