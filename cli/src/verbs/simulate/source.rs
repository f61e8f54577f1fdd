//! Where a scenario comes from: a file of its own, or a manifest and a trace.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use bourse_protocol::{Amounts, AppName, Cores, Manifest, Mib, Resources};
use bourse_sim::{Measurements, Scenario, Trace, Workload};

use crate::input::{parse_file, read_manifest};

const ASSUMED_CPU_MS: f64 = 10.0;
const ASSUMED_START_S: f64 = 2.0;

#[derive(clap::Args)]
pub struct Source {
    /// A scenario in JSON; with --trace, a manifest; with --jobs, CSV: arrival_s,duration_s,cpu,memory_mib; with
    /// --machines, CSV: seconds,vm,cpu,memory,disk_io,network
    scenario: PathBuf,
    /// Play a trace of jobs on --nodes servers, beside round robin
    #[arg(long, group = "servers", conflicts_with_all = ["policy", "size", "plans", "report"])]
    jobs: bool,
    /// Place machines that ask for this much of --nodes servers, beside "most free memory first"
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u8).range(1..=200))]
    #[arg(conflicts_with_all = ["servers", "policy", "size", "plans", "report"])]
    machines: Option<u8>,
    /// Requests for each second, as CSV: the time, then a column named for each application
    #[arg(long, value_name = "FILE", group = "servers", help_heading = "From a manifest")]
    trace: Option<PathBuf>,
    /// The cores of each server
    #[arg(long, default_value_t = 8.0, requires = "servers", help_heading = "From a manifest")]
    cpu: f64,
    /// The memory of each server
    #[arg(long, default_value = "32GiB", requires = "servers", help_heading = "From a manifest")]
    memory: Mib,
    /// The CPU time of a request, for one application or all; may be repeated [default: 10]
    #[arg(long, value_name = "[APP=]MS", requires = "trace", help_heading = "From a manifest")]
    cpu_ms: Vec<Setting>,
    /// The time that an instance takes to start, likewise [default: 2]
    #[arg(long, value_name = "[APP=]SECONDS", requires = "trace", help_heading = "From a manifest")]
    start_s: Vec<Setting>,
}

/// A number for one application, or for all that have none of their own.
#[derive(Clone)]
struct Setting {
    app: Option<AppName>,
    value: f64,
}

impl FromStr for Setting {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (app, value) = text.split_once('=').map_or((None, text), |(app, value)| (Some(app.trim()), value));
        let value = value.trim().parse().context("write a plain number, such as 5 or shop=5")?;
        Ok(Self { app: app.map(str::parse).transpose()?, value })
    }
}

fn setting_for(settings: &[Setting], app: &AppName) -> Option<f64> {
    let named = |name: Option<&AppName>| settings.iter().rfind(|setting| setting.app.as_ref() == name);
    named(Some(app)).or_else(|| named(None)).map(|setting| setting.value)
}

pub fn workloads(path: &Path) -> Result<Vec<Workload>> {
    parse_file(path, Trace::MAX_BYTES, |text| anyhow::Ok(Workload::all_in(&Trace::parse(text)?)?))
}

impl Source {
    pub fn is_manifest(&self) -> bool {
        self.trace.is_some()
    }

    /// The trace of jobs, if that is what it is, and the size of a server.
    pub fn jobs(&self) -> Option<(&Path, Amounts)> {
        let size = Amounts { cpu: self.cpu, memory: self.memory.0 as f64, ..Amounts::default() };
        self.jobs.then_some((&self.scenario, size))
    }

    /// The trace of machines' use, if that is what it is, and the part of the servers that they ask for.
    pub fn machines(&self) -> Option<(&Path, f64)> {
        self.machines.map(|percent| (&*self.scenario, f64::from(percent) / 100.0))
    }

    pub fn title(&self) -> String {
        self.scenario.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn reads(&self, path: &Path) -> bool {
        let inputs = self.trace.iter().chain([&self.scenario]);
        path.canonicalize().is_ok_and(|path| inputs.flat_map(|input| input.canonicalize()).any(|input| input == path))
    }

    pub fn load(&self) -> Result<Scenario> {
        match &self.trace {
            Some(_) if self.has_extension("json") => {
                bail!("a scenario has its own demand; --trace goes with a manifest")
            }
            Some(trace) => self.load_manifest(trace),
            None if self.has_extension("csv") => {
                bail!("a trace needs a manifest: simulate APPS.toml --trace REQUESTS.csv")
            }
            None if self.has_extension("toml") => {
                bail!("a manifest says nothing of demand; add --trace REQUESTS.csv")
            }
            None => parse_file(&self.scenario, Scenario::MAX_BYTES, Scenario::from_json),
        }
    }

    fn has_extension(&self, extension: &str) -> bool {
        self.scenario.extension().is_some_and(|it| it.eq_ignore_ascii_case(extension))
    }

    fn load_manifest(&self, trace: &Path) -> Result<Scenario> {
        let Manifest { apps, goal, .. } = read_manifest(&self.scenario)?;
        for app in self.cpu_ms.iter().chain(&self.start_s).filter_map(|setting| setting.app.as_ref()) {
            ensure!(apps.contains_key(app), "{} has no application `{app}`", self.scenario.display());
        }
        let measurements = |app: &AppName| Measurements {
            cpu_ms_per_request: setting_for(&self.cpu_ms, app).unwrap_or(ASSUMED_CPU_MS),
            start_s: setting_for(&self.start_s, app).unwrap_or(ASSUMED_START_S),
        };
        let trace = parse_file(trace, Trace::MAX_BYTES, Trace::parse)?;
        let node_size = Resources { cpu: Cores(self.cpu), memory: self.memory };
        let mut scenario = Scenario::from_manifest(&apps, measurements, &trace, node_size)?;
        scenario.power.goal = goal.unwrap_or_default();

        eprintln!("Each server has {} cores and {}.", self.cpu, self.memory);
        if let Some(app) = apps.keys().find(|app| setting_for(&self.cpu_ms, app).is_none()) {
            eprintln!(
                "Assuming {ASSUMED_CPU_MS} ms of CPU for a request; give the real figure, as in --cpu-ms {app}=5."
            );
        }
        if trace.columns().len() > apps.len() {
            eprintln!("Columns left out, which name no application: {}.", trace.columns().len() - apps.len());
        }
        Ok(scenario)
    }
}
