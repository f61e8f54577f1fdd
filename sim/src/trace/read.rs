//! Finds the table in a CSV file, and checks it.

use csv::StringRecord;
use foldhash::{HashMap, HashSet};

use super::cells::Notation;
use super::{Row, Trace};

/// How many lines of titles and notes may come before the header.
const MAX_PREAMBLE: usize = 50;
/// How many rows show whether a column holds numbers.
const SAMPLED_ROWS: usize = 1000;
/// The first column with one of these names is the time. Failing that, the first column is.
const TIME_NAMES: [&str; 4] = ["seconds", "time", "timestamp", "date"];
/// How much of a bad cell a message quotes.
const QUOTED_CHARS: usize = 40;

#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error("the trace is larger than {} MiB", Trace::MAX_BYTES >> 20)]
    TooLarge,
    #[error("the trace has more than {} series", Trace::MAX_SERIES)]
    TooManySeries,
    #[error("found no table; a trace has a header such as `seconds,shop,wiki`, then rows that start with a time")]
    NoTable,
    #[error("two columns are named `{0}`; the header is the last line before the data, so remove any line of units")]
    SameName(String),
    #[error("line {line} has {cells} cells, but the header has {columns}")]
    Ragged { line: u64, cells: usize, columns: usize },
    #[error("line {line}, column `{column}`: `{cell}` {fault}")]
    Cell { line: u64, column: String, cell: String, fault: &'static str },
    #[error("line {line} is not later than the row before it; sort the rows by time, and give each time once")]
    OutOfOrder { line: u64 },
    #[error("line {line} comes {gap} s after the row before it, but most rows are {usual} s apart")]
    Uneven { line: u64, gap: f64, usual: f64 },
    #[error(
        "rows are {0:.6} s apart; if the times are a spreadsheet's day numbers, format them as dates and save again"
    )]
    TooClose(f64),
    #[error("the trace has one row, so the length of a step is unknown")]
    OneRow,
    #[error("the trace has several rows for each time; give each application a column instead")]
    SeveralRowsAtOnce,
}

/// A row that is not blank, without the empty cells at its end.
struct Line {
    number: u64,
    cells: StringRecord,
}

impl Line {
    fn pick(self, columns: &[usize]) -> Self {
        Self { cells: columns.iter().map(|&column| self.cells.get(column).unwrap_or_default()).collect(), ..self }
    }
}

fn starts_like_a_number(cell: &str) -> bool {
    cell.starts_with(|c: char| c.is_numeric() || "+-.,".contains(c))
}

fn lines(text: &str, delimiter: u8) -> impl Iterator<Item = Line> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
    // Text in memory, read with no fixed width, has no way to fail.
    builder.from_reader(text.as_bytes()).into_records().flatten().filter_map(|mut cells| {
        cells.truncate(cells.len() - cells.iter().rev().take_while(|cell| cell.is_empty()).count());
        Some(Line { number: cells.position()?.line(), cells }).filter(|line| !line.cells.is_empty())
    })
}

/// The header and how many lines reach to it. It is the last line of several cells before the first row of data.
fn find_header(text: &str, delimiter: u8) -> Option<(Vec<String>, usize)> {
    let mut header = None;
    for (index, Line { cells, .. }) in lines(text, delimiter).take(MAX_PREAMBLE).enumerate() {
        if cells.len() > 1 && cells[0].starts_with(|c: char| c.is_ascii_digit() || c == '-') {
            return header;
        }
        if cells.len() > 1 {
            header = Some((cells.iter().map(str::to_owned).collect(), index + 1));
        }
    }
    None
}

impl Trace {
    pub fn parse(text: &str) -> Result<Self, TraceError> {
        if text.len() > Self::MAX_BYTES {
            return Err(TraceError::TooLarge);
        }
        let text = text.trim_start_matches('\u{feff}');
        let found = b"\t;,|".iter().find_map(|&delimiter| Some((delimiter, find_header(text, delimiter)?)));
        let (delimiter, (header, preamble)) = found.ok_or(TraceError::NoTable)?;
        if header.len() > Self::MAX_SERIES + 1 {
            return Err(TraceError::TooManySeries);
        }
        let body = || lines(text, delimiter).skip(preamble);
        let is_time = |name: &String| TIME_NAMES.iter().any(|time| name.eq_ignore_ascii_case(time));
        let time = header.iter().position(is_time).unwrap_or(0);
        let mut others: Vec<_> = (0..header.len()).filter(|&column| column != time).collect();
        let subject = (others.len() > 1 && most_times_repeat(body(), time)).then(|| others.remove(0));
        let remarks = remarks(body(), &others);
        others.retain(|column| remarks.binary_search(column).is_err());
        let columns: Vec<_> = [time].into_iter().chain(subject).chain(others).collect();
        let names = |columns: &[usize]| columns.iter().map(|&column| header[column].clone()).collect::<Vec<_>>();
        let mut seen = HashSet::default();
        if let Some(name) = names(&columns).into_iter().find(|name| !seen.insert(name.to_lowercase())) {
            return Err(TraceError::SameName(name));
        }

        let left_out = names(&remarks).into_iter().filter(|name| !name.is_empty()).collect();
        let mut builder = Builder {
            trace: Self {
                header: names(&columns),
                left_out,
                subjects: Vec::new(),
                rows: Vec::new(),
                series: Vec::new(),
            },
            notation: Notation::for_delimiter(delimiter),
            subjects: subject.map(|_| HashMap::default()),
            latest: Vec::new(),
            first_doubt: None,
        };
        for line in body() {
            if line.cells.len() > header.len() {
                return Err(TraceError::Ragged { line: line.number, cells: line.cells.len(), columns: header.len() });
            }
            builder.push(&line.pick(&columns))?;
        }
        builder.first_doubt.filter(|_| builder.notation.is_ambiguous()).map_or(Ok(builder.trace), Err)
    }
}

/// Those of `columns` whose first rows have no number. If that is all of them, their cells are mistakes, not remarks.
fn remarks(body: impl Iterator<Item = Line>, columns: &[usize]) -> Vec<usize> {
    let mut remarks = columns.to_vec();
    for line in body.take(SAMPLED_ROWS) {
        remarks.retain(|&column| !line.cells.get(column).is_some_and(starts_like_a_number));
        if remarks.is_empty() {
            break;
        }
    }
    if remarks.len() == columns.len() { Vec::new() } else { remarks }
}

fn most_times_repeat(body: impl Iterator<Item = Line>, time: usize) -> bool {
    let mut times = HashSet::default();
    let repeats = body.filter(|line| !times.insert(line.cells.get(time).unwrap_or_default().to_owned())).count();
    repeats * 2 > times.len()
}

struct Builder {
    trace: Trace,
    notation: Notation,
    subjects: Option<HashMap<String, usize>>,
    /// The time of each subject's latest row.
    latest: Vec<f64>,
    /// The complaint to make if no later cell shows what the file's mark means.
    first_doubt: Option<TraceError>,
}

impl Builder {
    fn push(&mut self, &Line { number: line, ref cells }: &Line) -> Result<(), TraceError> {
        let Trace { header, subjects, rows, series, .. } = &mut self.trace;
        let cell = |column: usize| cells.get(column).unwrap_or_default();
        let bad = |column: usize, fault| {
            let cell = cell(column).chars().take(QUOTED_CHARS).collect();
            TraceError::Cell { line, column: header[column].clone(), cell, fault }
        };
        let seconds = self.notation.seconds(cell(0)).map_err(|fault| bad(0, fault))?;
        let subject = self.subjects.as_mut().map_or(0, |known| {
            *known.entry(cell(1).to_owned()).or_insert_with_key(|name| {
                subjects.push(name.clone());
                subjects.len() - 1
            })
        });
        let columns = 1 + usize::from(self.subjects.is_some())..header.len();
        if subject == self.latest.len() {
            if series.len() + columns.len() > Trace::MAX_SERIES {
                return Err(TraceError::TooManySeries);
            }
            series.resize(series.len() + columns.len(), Vec::new());
            self.latest.push(f64::NEG_INFINITY);
        }
        if seconds <= std::mem::replace(&mut self.latest[subject], seconds) {
            return Err(TraceError::OutOfOrder { line });
        }
        for (series, column) in series[subject * columns.len()..].iter_mut().zip(columns) {
            series.push(self.notation.number(cell(column)).map_err(|fault| bad(column, fault))?);
        }
        if self.first_doubt.is_none() && self.notation.is_ambiguous() {
            let column = cells.iter().position(|cell| cell.contains(['.', ','])).unwrap_or_default();
            self.first_doubt =
                Some(bad(column, "may have a decimal mark or a thousands separator; write 1234 or 1.2340"));
        }
        rows.push(Row { line, time: cell(0).to_owned(), seconds, subject });
        Ok(())
    }
}
