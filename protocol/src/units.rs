//! Quantities, each with its own type.

use std::fmt;
use std::ops;
use std::str::FromStr;
use std::time::Duration;

use bytesize::{ByteSize, MIB};
use derive_more::{Add, AddAssign, Div, Mul, Sub, SubAssign, Sum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// CPU time for each second.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    PartialOrd,
    Serialize,
    Deserialize,
    Add,
    AddAssign,
    Sub,
    SubAssign,
    Mul,
    Div,
    Sum,
    JsonSchema,
)]
pub struct Cores(pub f64);

/// Requests for each second.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    PartialOrd,
    Serialize,
    Deserialize,
    Add,
    AddAssign,
    Sub,
    SubAssign,
    Mul,
    Div,
    Sum,
    JsonSchema,
)]
pub struct Rps(pub f64);

/// The CPU time of one request, in core-seconds.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Cost(pub f64);

/// Memory, in mebibytes.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Add,
    AddAssign,
    Sum,
    JsonSchema,
)]
pub struct Mib(pub u64);

impl Mib {
    /// Rounds up, so that a size is never understated.
    pub fn from_bytes(bytes: u64) -> Self {
        Self(bytes.div_ceil(MIB))
    }

    pub fn bytes(self) -> u64 {
        self.0.saturating_mul(MIB)
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl fmt::Display for Mib {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            ..1024 => write!(f, "{} MiB", self.0),
            1024..1_048_576 => write!(f, "{:.1} GiB", self.0 as f64 / 1024.0),
            _ => write!(f, "{:.1} TiB", self.0 as f64 / 1_048_576.0),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not an amount of memory; write a number and a unit, such as 512MiB or 2GiB")]
pub struct BadMemory(String);

impl FromStr for Mib {
    type Err = BadMemory;

    /// `M`, `MB`, `Mi` and `MiB` all mean mebibytes, as they do to Docker and on a memory module.
    fn from_str(text: &str) -> Result<Self, BadMemory> {
        let lower = text.trim().to_ascii_lowercase();
        let stem = ["ib", "i", "b"].iter().find_map(|suffix| lower.strip_suffix(suffix)).unwrap_or(&lower);
        match format!("{stem}ib").parse::<ByteSize>() {
            Ok(size) if size.as_u64() >= MIB => Ok(Self::from_bytes(size.as_u64())),
            _ => Err(BadMemory(text.to_owned())),
        }
    }
}

/// An amount of each resource that is traded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, Add, AddAssign, Sum)]
pub struct Resources {
    pub cpu: Cores,
    pub memory: Mib,
}

/// A reading of one member's monotonic clock, real or virtual. It means nothing to another member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment(pub Duration);

impl ops::Add<Duration> for Moment {
    type Output = Self;

    #[inline]
    fn add(self, later: Duration) -> Self {
        Self(self.0.saturating_add(later))
    }
}

impl ops::Sub for Moment {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

/// The part of `whole` that `part` is. Of nothing, it is none.
#[inline]
pub fn fraction(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}
