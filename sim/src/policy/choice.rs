//! A policy and its settings, written as `name` or `name:setting=value,setting=value`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::first_fit::ConsolidateSettings;
use super::fixed::StaticSettings;
use super::market::MarketSettings;
use super::paper::PaperSettings;
use super::pods::{HpaSettings, KnativeSettings};
use crate::{Scenario, Simulation};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PolicyChoice {
    Market(MarketSettings),
    Paper(PaperSettings),
    Static(StaticSettings),
    Hpa(HpaSettings),
    Knative(KnativeSettings),
    Consolidate(ConsolidateSettings),
}

impl PolicyChoice {
    /// A run of `scenario` under this policy, not yet begun.
    pub fn simulation<'a>(&self, scenario: &'a Scenario, seed: u64) -> Simulation<'a> {
        let policy = match self {
            Self::Market(settings) => settings.policy(),
            Self::Paper(settings) => settings.policy(scenario),
            Self::Static(settings) => settings.policy(scenario),
            Self::Consolidate(settings) => settings.policy(scenario),
            Self::Hpa(settings) => settings.policy(scenario),
            Self::Knative(settings) => settings.policy(scenario),
        };
        Simulation::new(scenario, policy, seed)
    }
}

/// A setting that scales something.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct Ratio(pub f64);

impl TryFrom<f64> for Ratio {
    type Error = String;

    fn try_from(ratio: f64) -> Result<Self, String> {
        (0.01..=100.0).contains(&ratio).then_some(Self(ratio)).ok_or_else(|| format!("{ratio} is not from 0.01 to 100"))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum BadPolicy {
    #[error("`{0}` is not a setting; write it as name=value, with a number, true or false")]
    Setting(String),
    #[error(transparent)]
    Unknown(#[from] serde_json::Error),
}

impl FromStr for PolicyChoice {
    type Err = BadPolicy;

    fn from_str(text: &str) -> Result<Self, BadPolicy> {
        let text = text.to_lowercase();
        let (name, settings) = text.split_once(':').unwrap_or((&text, ""));
        let settings = settings.split_terminator(',').map(|setting| {
            let pair = setting.split_once('=').and_then(|(key, value)| Some((key.trim().into(), value.parse().ok()?)));
            pair.ok_or_else(|| BadPolicy::Setting(setting.to_owned()))
        });
        let settings = Value::Object(settings.collect::<Result<_, _>>()?);
        Ok(serde_json::from_value(Map::from_iter([(name.trim().to_owned(), settings)]).into())?)
    }
}

/// Names only the settings that differ from the defaults.
impl fmt::Display for PolicyChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = |choice: &Self| {
            let named: Map<String, Value> = serde_json::to_value(choice).and_then(serde_json::from_value).ok()?;
            named.into_iter().next()
        };
        let (name, settings) = parts(self).ok_or(fmt::Error)?;
        let (_, defaults) = name.parse().ok().as_ref().and_then(parts).ok_or(fmt::Error)?;
        f.write_str(&name)?;
        let changed = settings.as_object().into_iter().flatten().filter(|(key, value)| defaults[key] != **value);
        for (index, (key, value)) in changed.enumerate() {
            write!(f, "{}{key}={value}", if index == 0 { ':' } else { ',' })?;
        }
        Ok(())
    }
}
