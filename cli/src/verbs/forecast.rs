use std::path::PathBuf;

use anyhow::Result;
use bourse_control::words;
use bourse_market::Forecaster;
use bourse_sim::{BackTest, Trace};
use serde_json::json;

use crate::input::parse_file;
use crate::output::{note, print_json};

/// Try the demand forecast on a trace: prints the same table, each row forecast from the rows before it
#[derive(clap::Args)]
pub struct Args {
    /// A CSV file: the time, then a column for each series. - is standard input
    trace: PathBuf,
    /// Print each series' forecasts, and the errors, as JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let trace = parse_file(&self.trace, Trace::MAX_BYTES, Trace::parse)?;
        if !trace.left_out().is_empty() {
            note(format!("Columns left out, which hold no numbers: {}", words::list(trace.left_out())));
        }
        let result = BackTest::new(&trace);
        if self.json {
            let series = result.forecasts.series().zip(result.forecasts.subjects());
            let series = series
                .map(|((column, rows), subject)| json!({"column": column, "subject": subject, "forecasts": rows}));
            let errors = json!({
                "of_last_value": result.median_ratio(|errors| errors.last_value),
                "of_window_mean": result.median_ratio(|errors| errors.window_mean),
            });
            return Ok(print_json(&json!({"series": series.collect::<Vec<_>>(), "median_error": errors}))?);
        }
        result.forecasts.write(std::io::stdout().lock())?;
        let window = Forecaster::WINDOW;
        match result.median_ratio(|errors| errors.last_value).zip(result.median_ratio(|errors| errors.window_mean)) {
            Some((last, mean)) => eprintln!(
                "Mean absolute error on the median of {} series: {last:.3} of last value's, {mean:.3} of the mean of {window}'s",
                result.errors.len()
            ),
            None => eprintln!("No error to report: that takes a series that varies after its first {window} rows"),
        }
        Ok(())
    }
}
