use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use bourse_sim::{PolicyChoice, Scenario};

/// Play a scenario on a virtual clock
#[derive(clap::Args)]
pub struct Args {
    /// Nodes, applications and demand, as JSON
    scenario: PathBuf,
    /// market, paper, static, hpa or knative, with any settings after a colon
    #[arg(long, default_value = "market")]
    policy: PolicyChoice,
    /// The same seed repeats a run exactly
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Write the instances at the end of each step to this file, as lines of JSON
    #[arg(long, value_name = "FILE")]
    plans: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let reading = || format!("reading {}", self.scenario.display());
        let text = std::fs::read_to_string(&self.scenario).with_context(reading)?;
        let scenario = Scenario::from_json(&text).with_context(reading)?;
        let mut simulation = self.policy.simulation(&scenario, self.seed);
        if let Some(path) = &self.plans {
            let mut plans = BufWriter::new(File::create(path).with_context(|| format!("writing {}", path.display()))?);
            while simulation.step(|_| ())?.is_some() {
                writeln!(plans, "{}", serde_json::to_string(&simulation.plan())?)?;
            }
            plans.flush()?;
        }
        let outcome = simulation.finish()?;
        if self.json {
            println!("{}", serde_json::to_string(&outcome)?);
        } else {
            println!("Lost value  {:.4}%", outcome.lost_value * 100.0);
            println!("Instances   {} started, {} stopped", outcome.starts, outcome.stops);
            println!("Messages    {:.1} for each node and second", outcome.messages_per_node_per_s);
        }
        Ok(())
    }
}
