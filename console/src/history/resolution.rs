//! The periods that history is rolled up by, in UTC, and how many of each are kept.

use derive_more::Display;
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, Display, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Resolution {
    /// Every two seconds, and only in memory.
    #[default]
    Live,
    Minute,
    Hour,
    Day,
    Month,
    Year,
}

impl Resolution {
    pub const STORED: [Self; 5] = [Self::Minute, Self::Hour, Self::Day, Self::Month, Self::Year];

    pub fn kept(self) -> i64 {
        match self {
            Self::Live => 150,
            Self::Minute => 24 * 60,
            Self::Hour => 30 * 24,
            Self::Day => 365,
            Self::Month => 10 * 12,
            Self::Year => 100,
        }
    }

    /// The time that is kept, in words.
    pub fn reach(self) -> &'static str {
        match self {
            Self::Live => "5 min",
            Self::Minute => "24 h",
            Self::Hour => "30 days",
            Self::Day => "1 year",
            Self::Month => "10 years",
            Self::Year => "100 years",
        }
    }

    fn seconds(self) -> Option<i64> {
        match self {
            Self::Live => Some(2),
            Self::Minute => Some(60),
            Self::Hour => Some(3600),
            Self::Day => Some(86_400),
            Self::Month | Self::Year => None,
        }
    }

    /// The number of the period that holds `at`. The next period has the next number.
    pub fn period(self, at: Timestamp) -> i64 {
        if let Some(seconds) = self.seconds() {
            return at.as_second().div_euclid(seconds);
        }
        let date = TimeZone::UTC.to_datetime(at);
        let year = i64::from(date.year());
        if self == Self::Year { year } else { year * 12 + i64::from(date.month()) - 1 }
    }

    pub fn start(self, period: i64) -> Option<Timestamp> {
        if let Some(seconds) = self.seconds() {
            return Timestamp::from_second(period * seconds).ok();
        }
        let (year, month) = if self == Self::Year { (period, 1) } else { (period / 12, period % 12 + 1) };
        let first = civil::Date::new(year.try_into().ok()?, month.try_into().ok()?, 1).ok()?;
        TimeZone::UTC.to_timestamp(first.into()).ok()
    }
}
