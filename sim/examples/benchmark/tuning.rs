//! The search for each baseline's best settings.

use anyhow::{Context, Result};
use bourse_sim::{Outcome, PolicyChoice, Scenario};
use rayon::iter::{IndexedParallelIterator, IntoParallelRefIterator, ParallelIterator};

/// A setting and the values to try.
type Axis = (&'static str, &'static [&'static str]);

const PODS: &[Axis] = &[
    ("target", &["0.7", "0.85", "1", "1.2", "1.4", "2", "3"]),
    ("smallest_pod", &["0.03", "0.06", "0.125", "0.25", "0.5", "1"]),
    ("pod", &["0.25", "0.35", "0.5", "0.7", "1", "2"]),
    ("largest_pod", &["0.125", "0.25", "0.5", "1"]),
];
/// A second pod for each application needs smaller pods, which a search of one setting at a time would not find.
const TWO_PODS: &str = "minimum=2,target=1.4,smallest_pod=0.125,pod=0.5,";
const ONE_POD: &str = "minimum=1,target=1.2,smallest_pod=0.125,";

pub struct Baseline {
    /// With any settings that are not searched, and ready for more.
    prefix: &'static str,
    starts: &'static [&'static str],
    axes: &'static [Axis],
}

pub const BASELINES: [Baseline; 5] = [
    Baseline { prefix: "static:", starts: &[""], axes: &[("minimum", &["2", "3", "4"])] },
    Baseline { prefix: "paper:", starts: &[""], axes: &[("unload", &["false"]), ("audience", &["4", "8"])] },
    Baseline { prefix: "hpa:", starts: &["target=1.2,largest_pod=0.25,", TWO_PODS], axes: PODS },
    Baseline { prefix: "knative:", starts: &[ONE_POD, TWO_PODS], axes: PODS },
    Baseline { prefix: "knative:assisted=true,", starts: &[ONE_POD, TWO_PODS], axes: PODS },
];

/// Plays each scenario, with seeds that count from 1.
pub fn play(policy: &PolicyChoice, scenarios: &[Scenario]) -> Result<Vec<Outcome>> {
    let runs = scenarios.par_iter().enumerate();
    runs.map(|(index, scenario)| Ok(policy.simulation(scenario, index as u64 + 1).finish()?)).collect()
}

pub fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

pub fn mean_loss(policy: &PolicyChoice, scenarios: &[Scenario]) -> Result<f64> {
    Ok(mean(play(policy, scenarios)?.iter().map(|outcome| outcome.lost_value)))
}

/// The mean loss, if it is below `limit`. Most settings are so far off that one scenario shows it.
fn loss_below(limit: f64, policy: &PolicyChoice, scenarios: &[Scenario]) -> Result<Option<f64>> {
    let mut loss = 0.0;
    for (scenario, seed) in scenarios.iter().zip(1..) {
        loss += policy.simulation(scenario, seed).finish()?.lost_value / scenarios.len() as f64;
        if loss >= limit {
            return Ok(None);
        }
    }
    Ok(Some(loss))
}

impl Baseline {
    pub fn untuned(&self) -> Result<PolicyChoice> {
        Ok(self.prefix.parse()?)
    }

    /// The best settings that were found, and their loss on the very scenarios that they were tuned for.
    pub fn tune(&self, scenarios: &[Scenario]) -> Result<(PolicyChoice, f64)> {
        let found: Vec<_> = self.starts.iter().map(|start| self.descend(start, scenarios)).collect::<Result<_>>()?;
        found.into_iter().min_by(|a, b| a.1.total_cmp(&b.1)).context("a baseline has no settings to start from")
    }

    /// Sweeps one setting at a time until none improves. A later mention of a setting overrides an earlier one.
    fn descend(&self, start: &str, scenarios: &[Scenario]) -> Result<(PolicyChoice, f64)> {
        let mut best = format!("{}{start}", self.prefix);
        let mut tried = vec![best.parse()?];
        let mut least = mean_loss(&tried[0], scenarios)?;
        loop {
            let before = least;
            for (name, value) in self.axes.iter().flat_map(|(name, values)| values.iter().map(move |it| (name, it))) {
                let settings = format!("{best}{name}={value},");
                let policy = settings.parse()?;
                if !tried.contains(&policy) {
                    if let Some(loss) = loss_below(least, &policy, scenarios)? {
                        (best, least) = (settings, loss);
                    }
                    tried.push(policy);
                }
            }
            if least == before {
                return Ok((best.parse()?, least));
            }
        }
    }
}
