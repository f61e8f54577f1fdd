mod jobs;
mod machines;
mod source;

use std::fs::File;
use std::io::{BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bourse_protocol::Goal;
use bourse_sim::{Outcome, PolicyChoice, Report, Scenario, Sizing, percent};
use indicatif::{ProgressBar, ProgressStyle};

use self::source::Source;
use crate::exit::Refusal;

const DEFAULT_GOAL: &str = "99.9";
/// How many of the worst served applications the summary names.
const NAMED: usize = 5;
/// How often progress is logged where there is no terminal for a bar.
const LOG_PERIOD: Duration = Duration::from_secs(10);

/// Ask what if: play demand on simulated servers, and find how many it needs
#[derive(clap::Args)]
pub struct Args {
    /// market, paper, static, hpa, knative or consolidate, with any settings: knative:target=1.2,minimum=2
    #[arg(long, default_value = "market")]
    policy: PolicyChoice,
    /// The market's goal, balance or pack [default: the scenario's or the manifest's]
    #[arg(long)]
    goal: Option<Goal>,
    /// The time that a server takes to wake [default: the scenario's, or 120]
    #[arg(long, value_name = "SECONDS")]
    wake_s: Option<f64>,
    /// The same seed repeats a run exactly
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Use this many servers, repeating the scenario's
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=Scenario::MAX_NODES as i64))]
    nodes: Option<u32>,
    /// Find the fewest servers that serve this much of the value [default with --trace: 99.9]
    #[arg(long, value_name = "PERCENT", num_args = 0..=1, default_missing_value = DEFAULT_GOAL)]
    #[arg(conflicts_with = "nodes", value_parser = goal)]
    size: Option<f64>,
    /// Write the instances at the end of each step to this file, as lines of JSON
    #[arg(long, value_name = "FILE")]
    plans: Option<PathBuf>,
    /// Write an HTML page with charts to this file
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// With --jobs, the use that they follow, as CSV: seconds,vm,cpu,memory,disk_io,network
    #[arg(long, value_name = "FILE", requires = "jobs")]
    usage: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
}

#[derive(serde::Serialize)]
struct Document<'a> {
    policy: String,
    seed: u64,
    nodes: usize,
    /// Present after a search, and null if no number was enough.
    #[serde(skip_serializing_if = "Option::is_none")]
    servers_needed: Option<Option<usize>>,
    #[serde(flatten)]
    outcome: &'a Outcome,
}

fn goal(text: &str) -> Result<f64> {
    let goal = text.trim_end_matches('%').trim().parse().unwrap_or(0.0);
    ensure!(goal > 1.0 && goal <= 100.0, "write a percentage above 1 and up to 100, such as {DEFAULT_GOAL}");
    Ok(goal)
}

impl Args {
    pub fn run(self) -> Result<()> {
        if let Some((trace, size)) = self.source.jobs() {
            return self.play_jobs(trace, size);
        }
        if let Some((trace, demand)) = self.source.machines() {
            return self.play_machines(trace, demand);
        }
        let given = self.scenario().context(Refusal("cannot simulate".to_owned()))?;
        // Opened first, so that a bad path does not cost a long run.
        let mut plans = self.plans.as_deref().map(|path| self.create(path)).transpose()?;
        let report = self.report.as_deref().map(|path| self.create(path)).transpose()?;

        let sizes_by_default = self.source.is_manifest() && self.nodes.is_none();
        let goal = self.size.or(sizes_by_default.then(|| goal(DEFAULT_GOAL)).transpose()?);
        let sizing = goal.map(|goal| given.size(1.0 - goal / 100.0, |it| self.play(it, None))).transpose()?;
        let verdict = sizing.as_ref().zip(goal).map(|(sizing, goal)| verdict(sizing, goal));
        let servers_needed = sizing.as_ref().map(|sizing| sizing.enough.then_some(sizing.scenario.nodes.len()));
        let (scenario, outcome) = match (sizing, self.nodes) {
            (Some(sizing), _) => (sizing.scenario, plans.is_none().then_some(sizing.outcome)),
            (None, Some(count)) => (given.with_nodes(count as usize), None),
            (None, None) => (given, None),
        };
        let outcome = &outcome.map_or_else(|| self.play(&scenario, plans.as_mut()), Ok)?;

        let (policy, seed, verdict) = (&self.policy, self.seed, verdict.as_deref());
        if let Some(mut file) = report {
            let report = Report { title: &self.source.title(), scenario: &scenario, policy, seed, outcome, verdict };
            file.write_all(report.html().as_bytes()).and_then(|()| file.flush()).context("writing the report")?;
        }
        let document =
            Document { policy: policy.to_string(), seed, nodes: scenario.nodes.len(), servers_needed, outcome };
        let text = if self.json { serde_json::to_string(&document)? } else { summary(&document, verdict) };
        Ok(writeln!(std::io::stdout(), "{text}")?)
    }

    fn scenario(&self) -> Result<Scenario> {
        let mut scenario = self.source.load()?;
        scenario.power.goal = self.goal.unwrap_or(scenario.power.goal);
        scenario.power.wake_s = self.wake_s.unwrap_or(scenario.power.wake_s);
        scenario.check()?;
        Ok(scenario)
    }

    fn create(&self, path: &Path) -> Result<BufWriter<File>> {
        ensure!(!self.source.reads(path), Refusal(format!("{} is an input; write to another file", path.display())));
        Ok(BufWriter::new(File::create(path).with_context(|| format!("creating {}", path.display()))?))
    }

    fn play(&self, scenario: &Scenario, mut plans: Option<&mut BufWriter<File>>) -> Result<Outcome> {
        let (nodes, seconds) = (scenario.nodes.len(), scenario.duration().as_secs());
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%, {eta} left")?;
        let bar = ProgressBar::new(seconds).with_style(style).with_message(format!("{nodes} servers"));
        let mut logged = (!std::io::stderr().is_terminal()).then(Instant::now);
        let mut progress = |now: bourse_protocol::Moment| {
            bar.set_position(now.0.as_secs());
            if let Some(logged) = logged.as_mut().filter(|logged| logged.elapsed() > LOG_PERIOD) {
                eprintln!("{nodes} servers: {} of {seconds} s simulated", now.0.as_secs());
                *logged = Instant::now();
            }
        };
        let mut simulation = self.policy.simulation(scenario, self.seed);
        while simulation.step(&mut progress)?.is_some() {
            if let Some(plans) = &mut plans {
                let plan = serde_json::to_string(&simulation.plan())?;
                writeln!(plans, "{plan}").and_then(|()| plans.flush()).context("writing the plans")?;
            }
        }
        bar.finish_and_clear();
        Ok(simulation.finish()?)
    }
}

fn verdict(sizing: &Sizing, goal: f64) -> String {
    let count = sizing.scenario.nodes.len();
    if sizing.enough {
        format!("Servers needed to serve {goal}% of the value: {count}.")
    } else {
        format!(
            "Even {count} servers do not serve {goal}% of the value. Look at the worst served: an instance may start \
             too slowly, be capped, or fit no server."
        )
    }
}

fn summary(Document { policy, nodes, outcome, .. }: &Document, verdict: Option<&str>) -> String {
    let mut lines: Vec<_> = verdict.map(|verdict| format!("{verdict}\n")).into_iter().collect();
    lines.extend([
        format!("Policy        {policy}"),
        format!("Servers       {nodes}"),
        format!("Powered       {:.1} node-hours, with {} switch-offs", outcome.powered_node_hours, outcome.switch_offs),
        format!("Value lost    {}", percent(outcome.lost_value)),
        format!("Instances     {} started, {} stopped", outcome.starts, outcome.stops),
        format!("Messages      {:.1} for each node and second", outcome.messages_per_node_per_s),
    ]);
    let worst = outcome.worst_served().into_iter().take(NAMED).filter(|app| app.unserved > 0.0);
    let worst: Vec<_> = worst.map(|app| format!("{} {}", app.name, percent(app.unserved))).collect();
    if !worst.is_empty() {
        lines.push(format!("Most unserved {}", worst.join(", ")));
    }
    lines.join("\n")
}
