//! What is simulated: servers, applications, and the demand for them.

mod check;
mod from_manifest;

use std::sync::Arc;
use std::time::Duration;

use bourse_market::Equipment;
use bourse_protocol::{
    App, AppName, AppSpec, Catalogue, Cores, Goal, Labels, Mib, Priority, ProcessSpec, Program, Resources, Revision,
    Rps, Worth,
};
use serde::{Deserialize, Deserializer, Serialize, de};

pub use self::check::ScenarioError;
pub use self::from_manifest::Measurements;

/// A node's place in [`Scenario::nodes`].
pub type NodeIndex = usize;
/// An application's place in [`Scenario::apps`].
pub type AppIndex = usize;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    pub step_s: f64,
    pub nodes: Vec<NodeModel>,
    pub apps: Vec<AppModel>,
    /// `demand[step][app]`, which holds for the whole step.
    pub demand: Vec<Vec<Rps>>,
    #[serde(default)]
    pub network: NetworkModel,
    #[serde(default)]
    pub power: PowerModel,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeModel {
    pub name: String,
    pub cpu: Cores,
    #[serde(deserialize_with = "whole_mib")]
    pub memory_mib: Mib,
    /// The work that one of its cores does, beside the core on which `cpu_ms_per_request` was measured.
    #[serde(default = "one")]
    pub speed: f64,
    #[serde(default)]
    pub labels: Labels,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AppModel {
    pub name: AppName,
    #[serde(default = "one")]
    pub priority: f64,
    pub cpu_ms_per_request: f64,
    #[serde(deserialize_with = "whole_mib")]
    pub memory_mib: Mib,
    /// From an instance's start until it serves.
    pub start_s: f64,
    #[serde(default)]
    pub min_instances: u32,
    #[serde(default)]
    pub max_instances: Option<u32>,
    /// Whether the market must stop it while it is idle. Otherwise any policy may keep it warm.
    #[serde(default)]
    pub scale_to_zero: bool,
    #[serde(default)]
    pub min_cpu: Cores,
    /// The most that one instance serves however much CPU it has. The market is not told of it.
    #[serde(default)]
    pub max_rps_per_instance: Option<Rps>,
    /// Labels that a node must have.
    #[serde(default)]
    pub requires: Labels,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NetworkModel {
    /// A message takes from half to one and a half times this.
    pub delay_ms: f64,
    /// The fraction of messages that never arrive.
    pub loss: f64,
}

impl Default for NetworkModel {
    fn default() -> Self {
        Self { delay_ms: 1.0, loss: 0.001 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PowerModel {
    /// The market's. Under `pack` it switches nodes off.
    #[serde(deserialize_with = "Goal::deserialize_known")]
    pub goal: Goal,
    /// From a wake until the node can start instances.
    pub wake_s: f64,
    pub shutdown_s: f64,
}

impl Default for PowerModel {
    fn default() -> Self {
        Self { goal: Goal::Balance, wake_s: Equipment::WAKE_TIME.as_secs_f64(), shutdown_s: 30.0 }
    }
}

/// Takes `2000.0` too, as many programs write it.
fn whole_mib<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Mib, D::Error> {
    let mib = f64::deserialize(deserializer)?;
    let whole = Some(Mib(mib as u64)).filter(|whole| whole.0 as f64 == mib);
    whole.ok_or_else(|| de::Error::invalid_value(de::Unexpected::Float(mib), &"a whole number of MiB"))
}

fn one() -> f64 {
    1.0
}

impl Scenario {
    /// Reads and checks a scenario.
    pub fn from_json(text: &str) -> Result<Self, ScenarioError> {
        let scenario: Self = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(ScenarioError::Json)?;
        scenario.check()?;
        Ok(scenario)
    }

    pub fn step(&self) -> Duration {
        Duration::from_secs_f64(self.step_s)
    }

    pub fn duration(&self) -> Duration {
        self.step() * self.demand.len() as u32
    }

    /// The cores that an application wants, on average over the whole run.
    pub fn mean_cores(&self, app: AppIndex) -> Cores {
        self.apps[app].cores(self.demand.iter().map(|rates| rates[app]).sum::<Rps>() / self.demand.len() as f64)
    }
}

impl NodeModel {
    pub fn new(name: String, size: Resources) -> Self {
        Self { name, cpu: size.cpu, memory_mib: size.memory, speed: 1.0, labels: Labels::new() }
    }

    pub fn capacity(&self) -> Resources {
        Resources { cpu: self.cpu, memory: self.memory_mib }
    }

    /// Its CPU, in cores of speed 1.
    pub fn power(&self) -> Cores {
        self.cpu * self.speed
    }

    pub fn admits(&self, app: &AppModel) -> bool {
        app.requires.iter().all(|(label, value)| self.labels.get(label) == Some(value))
    }
}

impl AppModel {
    /// An application of priority 1, with no minimum, limit or constraint.
    pub fn new(name: AppName, cpu_ms_per_request: f64, memory_mib: Mib, start_s: f64) -> Self {
        Self {
            name,
            priority: 1.0,
            cpu_ms_per_request,
            memory_mib,
            start_s,
            min_instances: 0,
            max_instances: None,
            scale_to_zero: false,
            min_cpu: Cores(0.0),
            max_rps_per_instance: None,
            requires: Labels::new(),
        }
    }

    /// The cores of speed 1 that serve `rate`.
    pub fn cores(&self, rate: Rps) -> Cores {
        Cores(rate.0 * self.cpu_ms_per_request / 1000.0)
    }

    /// The rate that `cores` of speed 1 serve.
    pub fn rate(&self, cores: Cores) -> Rps {
        Rps(cores.0 * 1000.0 / self.cpu_ms_per_request)
    }

    /// What an administrator would have declared: nothing that the cluster has to measure.
    fn declared(&self) -> App {
        let spec = AppSpec {
            worth: Worth::Priority(Priority(self.priority)),
            min_cpu: self.min_cpu,
            min_instances: self.min_instances,
            max_instances: self.max_instances,
            keep_warm: !self.scale_to_zero,
            requires: self.requires.clone(),
            ..AppSpec::new(self.memory_mib, Program::Process(ProcessSpec::default()))
        };
        App::new(self.name.clone(), Revision(1), spec)
    }
}

/// The catalogue of a cluster that runs `apps`, each as a process.
pub fn catalogue_of(apps: &[AppModel]) -> Catalogue {
    let mut catalogue = Catalogue::default();
    catalogue.apps.extend(apps.iter().map(|app| (app.name.clone(), Arc::new(app.declared()))));
    catalogue
}
