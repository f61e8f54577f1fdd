//! Times and numbers, as people and spreadsheets write them.

use std::ops::Range;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

const LARGEST: f64 = 1e18;
/// As seconds since 1970 these are thousands of years away, and as milliseconds they are from 1973 on.
const MILLISECONDS: Range<f64> = 1e11..1e14;
/// Dates whose order is not in doubt, unlike that of 01/02/2025.
const DATES: [&str; 3] = ["%d.%m.%Y", "%Y/%m/%d", "%d %b %Y"];
const CLOCKS: [&str; 3] = [" %H:%M:%S", " %H:%M", ""];

/// Reads one file's cells, and holds it to one decimal mark.
pub struct Notation {
    /// The decimal mark of the places whose spreadsheets write this file's delimiter.
    expected: char,
    mark: Option<char>,
    /// Whether some cell has had the mark where it could not be a thousands separator.
    proven: bool,
}

impl Notation {
    pub fn for_delimiter(delimiter: u8) -> Self {
        Self { expected: if delimiter == b';' { ',' } else { '.' }, mark: None, proven: false }
    }

    /// Whether every mark so far may as well have separated thousands.
    pub fn is_ambiguous(&self) -> bool {
        !self.proven && self.mark.is_some_and(|mark| mark != self.expected)
    }

    /// A cell's number, or the end of a sentence that says what is wrong with it.
    pub fn number(&mut self, cell: &str) -> Result<f64, &'static str> {
        if cell.is_empty() {
            return Err("is empty; write 0 where there was nothing");
        }
        let number: f64 = cell.replace(',', ".").parse().map_err(|_| {
            let is_grouped = cell.chars().all(|c| c.is_ascii_digit() || c.is_whitespace() || ".,'".contains(c));
            if is_grouped {
                "has thousands separators; leave them out"
            } else {
                "is not a plain number, such as 1234.5"
            }
        })?;
        if let Some((whole, decimals)) = cell.split_once(['.', ',']) {
            let mark = if cell.contains(',') { ',' } else { '.' };
            self.proven |= decimals.len() != 3 || whole.len() > 3 || whole == "0";
            if *self.mark.get_or_insert(mark) != mark {
                return Err("has another decimal mark than the cells before it; leave out thousands separators");
            }
        }
        (0.0..=LARGEST).contains(&number).then_some(number).ok_or("is not from 0 to 1e18")
    }

    /// Seconds, from a count of them or of milliseconds, or from a date and time. One with no offset is taken as UTC.
    pub fn seconds(&mut self, cell: &str) -> Result<f64, &'static str> {
        let is_count = cell.chars().all(|c| c.is_ascii_digit() || ".,eE+".contains(c)) && cell.matches('.').count() < 2;
        if is_count && !cell.is_empty() {
            return match self.number(cell)? {
                count if count < MILLISECONDS.start => Ok(count),
                count if count < MILLISECONDS.end => Ok(count / 1000.0),
                _ => Err("is too large for seconds or milliseconds; write one of those"),
            };
        }
        let otherwise = |error| {
            let mut formats = DATES.iter().flat_map(|date| CLOCKS.map(|clock| format!("{date}{clock}")));
            // A year of two digits would be taken literally.
            formats.find_map(|format| DateTime::strptime(format, cell).ok().filter(|it| it.year() >= 1900)).ok_or(error)
        };
        let local = || Offset::UTC.to_timestamp(cell.parse::<DateTime>().or_else(otherwise)?);
        let time = cell.parse::<Timestamp>().or_else(|_| local());
        time.map(|time| time.as_duration().as_secs_f64())
            .map_err(|_| "is not a time; write seconds, or a date and time such as 2025-01-31 09:00:00")
    }
}

/// Six significant digits, or all of the whole part if it has more.
pub fn spell(number: f64) -> String {
    let decimals = (5.0 - number.log10().floor()).clamp(0.0, 12.0) as i32;
    let scale = 10f64.powi(decimals);
    ((number * scale).round() / scale).to_string()
}
