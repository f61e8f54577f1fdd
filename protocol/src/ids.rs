//! Names and identifiers.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use derive_more::Display;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use smol_str::SmolStr;

/// Serialises a type as its `Display` text, and checks it with `FromStr` on the way back in.
macro_rules! serde_as_text {
    ($name:ty) => {
        serde_as_text!($name, |value, serializer| serializer.collect_str(value));
    };
    ($name:ty, |$value:ident, $serializer:ident| $write:expr) => {
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, $serializer: S) -> Result<S::Ok, S::Error> {
                let $value = self;
                $write
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                String::json_schema(generator)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                SmolStr::deserialize(deserializer)?.parse().map_err(de::Error::custom)
            }
        }
    };
}

macro_rules! hex_id {
    ($(#[$doc:meta])* $name:ident($bits:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $bits);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:01$x}", self.0, size_of::<$bits>() * 2)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:x}", self.0)
            }
        }

        impl FromStr for $name {
            type Err = std::num::ParseIntError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                <$bits>::from_str_radix(text, 16).map(Self)
            }
        }

        serde_as_text!($name);
    };
}

hex_id! {
    /// A node, dispatcher or console: a digest of its public key, so no member can speak for another.
    MemberId(u128)
}

hex_id! {
    /// One run of one application on one node. It is drawn at random, and so is unique in the cluster.
    InstanceId(u64)
}

hex_id! {
    /// One job, through all its attempts.
    JobId(u64)
}

hex_id! {
    /// A digest of the settings that an instance is started with. An instance of another revision must be replaced.
    Revision(u64)
}

/// An application's name: a DNS label, so that it is safe in a path, a header, a cgroup and a domain.
#[derive(Clone, Display)]
#[display("{text}")]
pub struct AppName {
    /// The first bytes as a number, padded with zeros. The market compares names all the time, and this settles most.
    head: u64,
    text: SmolStr,
}

impl Ord for AppName {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let is_all = self.head as u8 == 0;
        self.head.cmp(&other.head).then_with(|| if is_all { Ordering::Equal } else { self.text.cmp(&other.text) })
    }
}

impl PartialOrd for AppName {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for AppName {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for AppName {}

impl Hash for AppName {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl fmt::Debug for AppName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.text, f)
    }
}

impl AppName {
    pub const MAX_LENGTH: usize = 63;

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "`{0}` is not an application name; use up to {max} lower-case letters, digits, `-` and `_`, starting with a letter or digit",
    max = AppName::MAX_LENGTH
)]
pub struct BadAppName(String);

impl FromStr for AppName {
    type Err = BadAppName;

    fn from_str(text: &str) -> Result<Self, BadAppName> {
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        if text.len() <= Self::MAX_LENGTH
            && text.starts_with(plain)
            && text.chars().all(|c| plain(c) || "-_".contains(c))
        {
            let head = u64::from_be_bytes(std::array::from_fn(|at| text.as_bytes().get(at).copied().unwrap_or(0)));
            Ok(Self { head, text: text.into() })
        } else {
            Err(BadAppName(text.to_owned()))
        }
    }
}

serde_as_text!(AppName, |name, serializer| serializer.serialize_str(name.as_str()));

/// Orders the records of one writer, across its restarts and without a clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sequence {
    /// Higher each time that the writer starts.
    pub boot: u64,
    pub count: u64,
}
