//! Measurements over time, from CSV.
//!
//! One column is the time and each other column is a series. Where every time has several rows, the first other
//! column says whose each row is, and each of those subjects has a series for each remaining column.

mod cells;
mod read;
#[cfg(test)]
mod tests;

use std::io;

pub use self::read::TraceError;

/// How far a gap between rows may be from the usual one, as a fraction of it.
const JITTER: f64 = 0.1;
/// In seconds, with room for rounding.
const SHORTEST_STEP: f64 = 0.099;

#[derive(Clone, Debug, PartialEq)]
pub struct Trace {
    header: Vec<String>,
    /// Columns of remarks, which have no number.
    left_out: Vec<String>,
    /// Empty unless the second column names subjects.
    subjects: Vec<String>,
    rows: Vec<Row>,
    /// Subject by subject, then column by column.
    series: Vec<Vec<f64>>,
}

#[derive(Clone, Debug, PartialEq)]
struct Row {
    line: u64,
    /// As it was written.
    time: String,
    seconds: f64,
    subject: usize,
}

impl Trace {
    pub const MAX_BYTES: usize = 256 << 20;
    pub const MAX_SERIES: usize = 200_000;

    /// The names of the columns that hold numbers.
    pub fn columns(&self) -> &[String] {
        &self.header[1 + usize::from(!self.subjects.is_empty())..]
    }

    pub fn left_out(&self) -> &[String] {
        &self.left_out
    }

    /// Whose each of the [`Self::series`] is, if rows name their subjects.
    pub fn subjects(&self) -> impl Iterator<Item = Option<&str>> {
        (0..self.series.len()).map(|index| self.subjects.get(index / self.columns().len()).map(String::as_str))
    }

    /// Each series, with the name of its column.
    pub fn series(&self) -> impl Iterator<Item = (&str, &[f64])> {
        self.columns().iter().map(String::as_str).cycle().zip(self.series.iter().map(Vec::as_slice))
    }

    /// The seconds between rows, which must be evenly spaced.
    pub fn step_s(&self) -> Result<f64, TraceError> {
        let gap = |pair: &[Row]| pair[1].seconds - pair[0].seconds;
        let mut gaps: Vec<f64> = self.rows.windows(2).map(gap).collect();
        gaps.sort_by(f64::total_cmp);
        let usual = *gaps.get(gaps.len().saturating_sub(1) / 2).ok_or(TraceError::OneRow)?;
        if !self.subjects.is_empty() {
            return Err(TraceError::SeveralRowsAtOnce);
        }
        if usual < SHORTEST_STEP {
            return Err(TraceError::TooClose(usual));
        }
        match self.rows.windows(2).find(|pair| (gap(pair) - usual).abs() > usual * JITTER) {
            Some(pair) => Err(TraceError::Uneven { line: pair[1].line, gap: gap(pair), usual }),
            None => Ok(usual),
        }
    }

    /// The same table, with each series replaced by another of its length.
    pub(crate) fn map_series(&self, replace: impl FnMut(&Vec<f64>) -> Vec<f64>) -> Self {
        let series = self.series.iter().map(replace).collect();
        let (header, left_out) = (self.header.clone(), self.left_out.clone());
        Self { header, left_out, subjects: self.subjects.clone(), rows: self.rows.clone(), series }
    }

    /// Writes plain CSV, with numbers to six significant digits.
    pub fn write(&self, output: impl io::Write) -> io::Result<()> {
        let unwrap_io = |error: csv::Error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        };
        let mut writer = csv::Writer::from_writer(output);
        writer.write_record(&self.header).map_err(unwrap_io)?;
        let width = self.columns().len();
        let mut written = vec![0; self.subjects.len().max(1)];
        for row in &self.rows {
            let labels = [&row.time].into_iter().chain(self.subjects.get(row.subject)).cloned();
            let series = &self.series[row.subject * width..][..width];
            let numbers = series.iter().map(|series| cells::spell(series[written[row.subject]]));
            writer.write_record(labels.chain(numbers)).map_err(unwrap_io)?;
            written[row.subject] += 1;
        }
        writer.flush()
    }
}
