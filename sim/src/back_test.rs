//! The forecast, tried on a trace.

use bourse_market::Forecaster;

use crate::Trace;

/// One series' mean absolute errors one row ahead, from the first row with a full window before it.
#[derive(Clone, Debug, PartialEq)]
pub struct SeriesErrors {
    pub column: String,
    pub forecast: f64,
    pub last_value: f64,
    /// The error of the mean of the last [`Forecaster::WINDOW`] rows.
    pub window_mean: f64,
}

pub struct BackTest {
    /// The trace's table, each row forecast from the rows before it. The first has none, and is zero.
    pub forecasts: Trace,
    /// For each series that is long enough and is not constant.
    pub errors: Vec<SeriesErrors>,
}

impl BackTest {
    pub fn new(trace: &Trace) -> Self {
        let forecasts = trace.map_series(|points| {
            let mut forecaster = Forecaster::default();
            let forecasts = points.iter().map(|&point| {
                let forecast = forecaster.predict(1).mean;
                forecaster.observe(point);
                forecast
            });
            forecasts.collect()
        });
        let errors = trace.series().zip(forecasts.series()).map(|((column, points), (_, forecasts))| {
            let scored = Forecaster::WINDOW..points.len();
            let error = |guess: &dyn Fn(usize) -> f64| {
                scored.clone().map(|row| (points[row] - guess(row)).abs()).sum::<f64>() / scored.len() as f64
            };
            SeriesErrors {
                column: column.to_owned(),
                forecast: error(&|row| forecasts[row]),
                last_value: error(&|row| points[row - 1]),
                window_mean: error(&|row| points[row - scored.start..row].iter().sum::<f64>() / scored.start as f64),
            }
        });
        let errors = errors.filter(|errors| errors.last_value > 0.0).collect();
        Self { forecasts, errors }
    }

    /// The median, over the series, of the forecast's error beside that of a `rival` method.
    pub fn median_ratio(&self, rival: impl Fn(&SeriesErrors) -> f64) -> Option<f64> {
        let mut ratios: Vec<f64> = self.errors.iter().map(|errors| errors.forecast / rival(errors)).collect();
        ratios.sort_by(f64::total_cmp);
        Some((ratios.get(ratios.len() / 2)? + ratios[(ratios.len() - 1) / 2]) / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn back_test(points: impl Iterator<Item = u32>) -> BackTest {
        let rows: String = points.enumerate().map(|(row, point)| format!("{row},{point}\n")).collect();
        BackTest::new(&Trace::parse(&format!("seconds,shop\n{rows}")).unwrap())
    }

    #[test]
    fn a_row_has_no_bearing_on_its_own_forecast() {
        let ending_with = |last| back_test((0..50).map(|row| row % 7).chain([last])).forecasts;
        assert_eq!(ending_with(0), ending_with(1000));
    }

    #[test]
    fn errors_are_set_beside_those_of_simple_methods() {
        let result = back_test((0..300).map(|row| 10 + 2 * (row % 2)));
        assert_eq!(result.errors[0].last_value, 2.0);
        assert!((result.errors[0].window_mean - 16.0 / 15.0).abs() < 1e-9);
        assert!(result.median_ratio(|errors| errors.last_value).unwrap() < 0.2);
        assert_eq!(back_test(0..10).median_ratio(|errors| errors.last_value), None);
    }
}
