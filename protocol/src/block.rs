//! Lots that cannot be split, and what nodes bid for them with.

use std::ops::Index;
use std::str::FromStr;

use derive_more::{Add, AddAssign, Display, Mul, Sub, SubAssign, Sum};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::fraction;

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    #[display("CPU")]
    Cpu,
    #[display("memory")]
    Memory,
    #[display("disk space")]
    Disk,
    #[display("disk I/O")]
    DiskIo,
    #[display("network")]
    Network,
}

impl Resource {
    pub const ALL: [Self; 5] = [Self::Cpu, Self::Memory, Self::Disk, Self::DiskIo, Self::Network];
    /// Those that are used for each second, and so slow work down when they run short.
    pub const RATES: [Self; 3] = [Self::Cpu, Self::DiskIo, Self::Network];
}

/// A number for each resource: in the units below, or as a part of some capacity.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, Add, AddAssign, Sub, SubAssign, Mul, Sum, JsonSchema,
)]
#[serde(default)]
pub struct Amounts {
    /// Cores.
    pub cpu: f64,
    /// MiB.
    pub memory: f64,
    /// MiB.
    pub disk: f64,
    /// MiB for each second.
    pub disk_io: f64,
    /// MiB for each second.
    pub network: f64,
}

impl Amounts {
    #[inline]
    pub fn from_fn(mut amount: impl FnMut(Resource) -> f64) -> Self {
        Self {
            cpu: amount(Resource::Cpu),
            memory: amount(Resource::Memory),
            disk: amount(Resource::Disk),
            disk_io: amount(Resource::DiskIo),
            network: amount(Resource::Network),
        }
    }

    /// The part of `whole` that this is.
    #[inline]
    pub fn part_of(&self, whole: &Self) -> Self {
        Self::from_fn(|it| fraction(self[it], whole[it]))
    }

    /// The first resource of which this is more than `limit`, beyond rounding.
    #[inline]
    pub fn excess_over(&self, limit: &Self) -> Option<Resource> {
        Resource::ALL.into_iter().find(|it| self[*it] > limit[*it] + 1e-6)
    }

    #[inline]
    pub fn total(&self) -> f64 {
        self.cpu + self.memory + self.disk + self.disk_io + self.network
    }

    /// The resource with the greatest number.
    pub fn greatest(&self) -> Resource {
        Resource::ALL.into_iter().fold(Resource::Cpu, |best, it| if self[it] > self[best] { it } else { best })
    }
}

impl Index<Resource> for Amounts {
    type Output = f64;

    #[inline]
    fn index(&self, resource: Resource) -> &f64 {
        match resource {
            Resource::Cpu => &self.cpu,
            Resource::Memory => &self.memory,
            Resource::Disk => &self.disk,
            Resource::DiskIo => &self.disk_io,
            Resource::Network => &self.network,
        }
    }
}

/// A lot that goes to one node whole: a machine, a singleton or a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, Add, Sum)]
pub struct Block {
    /// What it must have.
    pub booked: Amounts,
    /// What it is expected to use.
    pub used: Amounts,
}

/// How full a node is. This is its bid for blocks, since the cost of taking any mix of them follows from it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Occupancy {
    pub capacity: Amounts,
    /// What would not yield to a block.
    pub booked: Amounts,
    pub used: Amounts,
    /// The load from which it is hot.
    pub warn: f64,
    /// The load beyond which it takes no block.
    pub refuse: f64,
}

impl Default for Occupancy {
    fn default() -> Self {
        Self::empty(Amounts::default())
    }
}

impl Occupancy {
    pub const WARN: f64 = 0.8;
    pub const REFUSE: f64 = 0.9;

    pub fn empty(capacity: Amounts) -> Self {
        let nothing = Amounts::default();
        Self { capacity, booked: nothing, used: nothing, warn: Self::WARN, refuse: Self::REFUSE }
    }

    #[inline]
    pub fn with(&self, block: &Block) -> Self {
        Self { booked: self.booked + block.booked, used: self.used + block.used, ..*self }
    }

    #[inline]
    pub fn without(&self, block: &Block) -> Self {
        Self { booked: self.booked - block.booked, used: self.used - block.used, ..*self }
    }

    #[inline]
    pub fn utilisation(&self) -> Amounts {
        self.used.part_of(&self.capacity)
    }

    /// The mean utilisation of CPU, memory and disk space.
    #[inline]
    pub fn load(&self) -> f64 {
        let Amounts { cpu, memory, disk, .. } = self.utilisation();
        (cpu + memory + disk) / 3.0
    }

    /// An empty disk keeps the mean low however short the CPU is, so a rate that runs out counts by itself.
    #[inline]
    pub fn is_hot(&self) -> bool {
        let utilisation = self.utilisation();
        self.load() > self.warn + 1e-9 || Resource::RATES.iter().any(|rate| utilisation[*rate] > self.refuse + 1e-9)
    }
}

/// What the cluster does with capacity that nobody needs.
#[derive(Clone, Copy, Debug, Default, Display, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Goal {
    /// Gathers work on few nodes, so that the others can be switched off.
    Pack,
    /// Spreads it as headroom. A goal from a newer version reads as this one.
    #[default]
    #[serde(other)]
    Balance,
}

#[derive(Debug, thiserror::Error)]
#[error("a goal is `balance` or `pack`")]
pub struct BadGoal;

impl Goal {
    pub const NAMES: &[(&str, Self)] = &[("balance", Self::Balance), ("pack", Self::Pack)];

    /// A peer's unknown goal reads as `balance`, but a user's is a mistake.
    pub fn deserialize_known<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl FromStr for Goal {
    type Err = BadGoal;

    fn from_str(text: &str) -> Result<Self, BadGoal> {
        Self::NAMES
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(text.trim()))
            .map(|(_, goal)| *goal)
            .ok_or(BadGoal)
    }
}
