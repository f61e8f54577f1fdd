use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::Result;
use bourse_market::Forecaster;
use bourse_sim::{BackTest, Trace};

use crate::input::parse_file;

/// Try the demand forecast on a trace: prints the same table, each row forecast from the rows before it
#[derive(clap::Args)]
pub struct Args {
    /// A CSV file: the time, then a column for each series
    trace: PathBuf,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let result = BackTest::new(&parse_file(&self.trace, Trace::MAX_BYTES, Trace::parse)?);
        match result.forecasts.write(std::io::stdout().lock()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            written => written?,
        }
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
