//! The benchmark behind `docs/benchmarks/market.md`. It prints that page's tables, in Markdown.

mod decision;
mod jobs;
mod power;
mod scenarios;
mod tuning;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use bourse_sim::{BackTest, Chart, Line, Outcome, PolicyChoice, Scenario, Trace, percent};
use clap::{Parser, ValueEnum};
use rayon::iter::{IntoParallelRefIterator, ParallelIterator};

use crate::scenarios::{Family, Replay};
use crate::tuning::{BASELINES, mean, mean_loss, play};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures the market against its baselines and an upper bound
#[derive(Parser)]
enum Benchmark {
    /// Value served and instances moved, in each family of scenarios at 100 nodes
    Families(Policies),
    /// The `tight` family at 100, 1,000 and 10,000 nodes
    Scale(Policies),
    /// The time that a node with 100 applications takes to decide
    Decision,
    /// Value lost on real traces, at two peak loads and two start times
    Replay {
        #[command(flatten)]
        replays: Replays,
        #[command(flatten)]
        policies: Policies,
    },
    /// Each baseline's best settings for those replays
    Tune(Replays),
    /// The servers that serve 99.9% of the value in those replays
    Servers {
        #[command(flatten)]
        replays: Replays,
        #[command(flatten)]
        policies: Policies,
    },
    /// An SVG chart of the value lost over one replay
    Chart {
        #[command(flatten)]
        replays: Replays,
        #[command(flatten)]
        policies: Policies,
    },
    /// Powered node-hours and value lost under the goal `pack`, on days of a trace
    Power(power::Args),
    /// Waits and SLA conflicts on a trace of jobs, against round robin
    Jobs(jobs::Queues),
    /// The value lost in the replays when jobs fill the cluster
    Fill(Replays),
    /// The forecast's error on each trace
    Forecast {
        #[arg(required = true)]
        traces: Vec<PathBuf>,
    },
}

#[derive(clap::Args)]
struct Policies {
    /// As for `bourse simulate`; may be repeated
    #[arg(long, default_value = "market")]
    policy: Vec<PolicyChoice>,
}

#[derive(clap::Args)]
struct Replays {
    /// CSV files of requests for each second, or scenarios of your own in JSON, which then make one case
    #[arg(required = true)]
    traces: Vec<PathBuf>,
    #[arg(long, default_value_t = 6, value_parser = clap::value_parser!(u64).range(1..=1000))]
    seeds: u64,
    #[arg(long, default_value_t = 1)]
    first_seed: u64,
    #[arg(long, value_delimiter = ',', default_value = "0.8,0.95")]
    peak_load: Vec<f64>,
    #[arg(long, value_delimiter = ',', default_value = "2,30")]
    start_s: Vec<f64>,
}

/// Scenarios whose results are averaged.
struct Case {
    name: String,
    scenarios: Vec<Scenario>,
}

impl Replays {
    fn cases(&self) -> Result<Vec<Case>> {
        if self.traces.iter().all(|path| path.extension().is_some_and(|extension| extension == "json")) {
            let scenarios = self.traces.iter().map(|path| read(path, Scenario::from_json)).collect::<Result<_>>()?;
            return Ok(vec![Case { name: "as given".to_owned(), scenarios }]);
        }
        let traces: Vec<_> = self.traces.iter().map(|path| read(path, Trace::parse)).collect::<Result<_>>()?;
        let mut cases = Vec::new();
        for &peak_load in &self.peak_load {
            for &start_s in &self.start_s {
                let scenarios = (self.first_seed..self.first_seed + self.seeds)
                    .map(|seed| Replay { peak_load, start_s }.scenario(&traces, seed));
                cases.push(Case {
                    name: format!("{peak_load}, {start_s} s"),
                    scenarios: scenarios.collect::<Result<_>>()?,
                });
            }
        }
        Ok(cases)
    }
}

fn read<T, E: Into<anyhow::Error>>(path: &Path, parse: impl Fn(&str) -> Result<T, E>) -> Result<T> {
    let parsed =
        std::fs::read_to_string(path).map_err(anyhow::Error::from).and_then(|it| parse(&it).map_err(Into::into));
    parsed.with_context(|| path.display().to_string())
}

fn heading<'a>(columns: impl IntoIterator<Item = &'a str>) {
    let columns: Vec<_> = columns.into_iter().collect();
    println!("| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

/// The mean, over the steps, of the value being served as each ends beside the most that could be.
fn value_of_bound(scenario: &Scenario, outcome: &Outcome) -> f64 {
    mean(
        outcome.steps.iter().zip(&scenario.demand).map(|(step, rates)| step.value_at_end / scenario.value_bound(rates)),
    )
}

/// Prints a row for each policy on scenarios of one family.
fn score(name: &str, scenarios: &[Scenario], policies: &Policies) -> Result<()> {
    for policy in &policies.policy {
        let started = Instant::now();
        let outcomes = play(policy, scenarios)?;
        let seconds = started.elapsed().as_secs_f64();
        let value = mean(scenarios.iter().zip(&outcomes).map(|(scenario, outcome)| value_of_bound(scenario, outcome)));
        let changes = mean(outcomes.iter().map(|outcome| outcome.starts_and_stops_per_node_and_step));
        let messages = mean(outcomes.iter().map(|outcome| outcome.messages_per_node_per_s));
        println!("| {name} | `{policy}` | {value:.4} | {changes:.2} | {messages:.1} | {seconds:.1} s |");
    }
    Ok(())
}

fn score_heading(first: &str) {
    heading([first, "Policy", "Value of bound", "Starts and stops", "Messages", "Run time"]);
}

/// Prints a row for each policy, with a column for each case.
fn compare(
    replays: &Replays,
    policies: &Policies,
    cell: fn(&PolicyChoice, &[Scenario]) -> Result<String>,
) -> Result<()> {
    let cases = replays.cases()?;
    heading(["Peak load, start time"].into_iter().chain(cases.iter().map(|case| case.name.as_str())));
    for policy in &policies.policy {
        let cells: Vec<_> = cases.iter().map(|case| cell(policy, &case.scenarios)).collect::<Result<_>>()?;
        println!("| `{policy}` | {} |", cells.join(" | "));
    }
    Ok(())
}

/// The servers that each scenario needs, or a dash where no number is enough.
fn servers(policy: &PolicyChoice, scenarios: &[Scenario]) -> Result<String> {
    let counts = scenarios.par_iter().map(|scenario| {
        let sizing = scenario.size(0.001, |resized| policy.simulation(resized, 1).finish())?;
        Ok(if sizing.enough { sizing.scenario.nodes.len().to_string() } else { "–".to_owned() })
    });
    Ok(counts.collect::<Result<Vec<_>>>()?.join(", "))
}

fn tune(cases: &[Case]) -> Result<()> {
    heading(["Case", "Lost, untuned", "Lost, tuned", "Best settings"]);
    for Case { name, scenarios } in cases {
        for baseline in &BASELINES {
            let untuned = mean_loss(&baseline.untuned()?, scenarios)?;
            let (policy, loss) = baseline.tune(scenarios)?;
            println!("| {name} | {} | {} | `{policy}` |", percent(untuned), percent(loss));
        }
    }
    Ok(())
}

/// The first case's losses as they add up, as the mean of its scenarios.
fn chart(replays: &Replays, policies: &Policies) -> Result<()> {
    let Case { name, scenarios } = replays.cases()?.swap_remove(0);
    let lines = policies.policy.iter().map(|policy| {
        let mut points = vec![0.0; scenarios[0].demand.len()];
        for outcome in play(policy, &scenarios)? {
            let whole: f64 = outcome.steps[1..].iter().map(|step| step.value_wanted).sum();
            let mut lost = 0.0;
            for (point, step) in points.iter_mut().zip(&outcome.steps).skip(1) {
                lost += step.value_lost;
                *point += 100.0 * lost / whole / scenarios.len() as f64;
            }
        }
        let settings = policy.to_string();
        let name = settings.split(':').next().unwrap_or_default();
        Ok(Line { name: if settings.contains("assisted") { format!("{name}, assisted") } else { name.into() }, points })
    });
    let title = format!("Percent of all value lost so far (peak load and start time: {name})");
    println!(
        "{}",
        Chart { title, step_s: scenarios[0].step_s, lines: lines.collect::<Result<_>>()? }.svg().into_string()
    );
    Ok(())
}

fn forecast(traces: &[PathBuf]) -> Result<()> {
    heading(["Trace", "Series", "Of last value's error", "Of the mean of 15's", "Series worse than both"]);
    for path in traces {
        let result = BackTest::new(&read(path, Trace::parse)?);
        let ratios = result.median_ratio(|it| it.last_value).zip(result.median_ratio(|it| it.window_mean));
        let (last, mean) = ratios.context("the trace is too short")?;
        let worse = result.errors.iter().filter(|it| it.forecast > it.last_value.max(it.window_mean)).count();
        let name = path.file_stem().unwrap_or_default().display();
        println!("| {name} | {} | {last:.2} | {mean:.2} | {worse} |", result.errors.len());
    }
    Ok(())
}

fn main() -> Result<()> {
    match Benchmark::parse() {
        Benchmark::Families(policies) => {
            score_heading("Family");
            Family::value_variants().iter().try_for_each(|family| {
                let scenarios: Vec<_> = (1..=3).map(|seed| family.scenario(100, 10, seed)).collect::<Result<_>>()?;
                score(&format!("{family:?}").to_lowercase(), &scenarios, &policies)
            })
        }
        Benchmark::Scale(policies) => {
            score_heading("Nodes");
            let at = |nodes: usize| score(&nodes.to_string(), &[Family::Tight.scenario(nodes, 3, 1)?], &policies);
            [100, 1000, 10_000].into_iter().try_for_each(at)
        }
        Benchmark::Replay { replays, policies } => {
            compare(&replays, &policies, |policy, scenarios| Ok(percent(mean_loss(policy, scenarios)?)))
        }
        Benchmark::Decision => {
            let (times, bids) = decision::time_decisions()?;
            let at = |percent: usize| times[(times.len() - 1) * percent / 100];
            heading(["Rounds", "Bids", "Median", "90th percentile", "99th percentile"]);
            println!("| {} | {bids} | {:.2?} | {:.2?} | {:.2?} |", times.len(), at(50), at(90), at(99));
            Ok(())
        }
        Benchmark::Tune(replays) => tune(&replays.cases()?),
        Benchmark::Servers { replays, policies } => compare(&replays, &policies, servers),
        Benchmark::Chart { replays, policies } => chart(&replays, &policies),
        Benchmark::Power(args) => args.run(),
        Benchmark::Jobs(queues) => queues.run(),
        Benchmark::Fill(replays) => jobs::fill(&replays.cases()?),
        Benchmark::Forecast { traces } => forecast(&traces),
    }
}
