//! The search for each baseline's best settings.

use anyhow::Result;
use bourse_sim::{Outcome, PolicyChoice, Scenario};
use rayon::iter::{IndexedParallelIterator, IntoParallelRefIterator, ParallelIterator};

/// A setting and the values to try.
type Axis = (&'static str, &'static [&'static str]);

const PODS: &[Axis] = &[
    ("target", &["0.7", "0.85", "1", "1.2", "1.4", "1.7", "2"]),
    ("minimum", &["1", "2", "3"]),
    ("smallest_pod", &["0.03", "0.125", "0.25", "0.5", "1"]),
    ("pod", &["0.25", "0.5", "1", "2"]),
    ("largest_pod", &["0.125", "0.25", "0.5", "1"]),
];

pub struct Baseline {
    /// With any settings that are not searched, and ready for more.
    prefix: &'static str,
    axes: &'static [Axis],
}

pub const BASELINES: [Baseline; 5] = [
    Baseline { prefix: "static:", axes: &[("minimum", &["1", "2", "3", "4"])] },
    Baseline { prefix: "paper:", axes: &[("unload", &["false"]), ("audience", &["4", "8"])] },
    Baseline { prefix: "hpa:", axes: PODS },
    Baseline { prefix: "knative:", axes: PODS },
    Baseline { prefix: "knative:assisted=true,", axes: PODS },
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

impl Baseline {
    pub fn untuned(&self) -> Result<PolicyChoice> {
        Ok(self.prefix.parse()?)
    }

    /// Sweeps one setting at a time until none improves. It is tuned on the very scenarios that it is scored on.
    pub fn tune(&self, scenarios: &[Scenario]) -> Result<(PolicyChoice, f64)> {
        let mut best = (self.untuned()?, mean_loss(&self.untuned()?, scenarios)?);
        let mut chosen = vec![String::new(); self.axes.len()];
        let mut tried = vec![best.0.clone()];
        loop {
            let before = best.1;
            for (axis, (name, values)) in self.axes.iter().enumerate() {
                for value in *values {
                    let mut settings = chosen.clone();
                    settings[axis] = format!("{name}={value},");
                    let policy: PolicyChoice = format!("{}{}", self.prefix, settings.concat()).parse()?;
                    if tried.contains(&policy) {
                        continue;
                    }
                    let loss = mean_loss(&policy, scenarios)?;
                    tried.push(policy.clone());
                    if loss < best.1 {
                        (best, chosen) = ((policy, loss), settings);
                    }
                }
            }
            if best.1 == before {
                return Ok(best);
            }
        }
    }
}
