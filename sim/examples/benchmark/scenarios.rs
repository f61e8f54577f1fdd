//! Scenarios made from a seed: synthetic families, and replays of real traces.

use anyhow::{Result, ensure};
use bourse_protocol::{Cores, Mib, Resources};
use bourse_sim::{AppModel, NetworkModel, NodeModel, PowerModel, Scenario, Trace};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub type Rng = Xoshiro256PlusPlus;

/// How steeply demand falls with an application's rank, where it does.
const ZIPF_EXPONENT: f64 = 0.9;
const REQUEST_MS: [f64; 4] = [1.0, 2.0, 5.0, 20.0];
const EQUAL: &[f64] = &[1.0];
pub const TIERED: &[f64] = &[1.0, 1.0, 5.0, 25.0];

/// The sizes from which servers and instances are drawn.
struct Fleet {
    servers: [(f64, u64); 4],
    instance_mib: &'static [u64],
}

const SMALL: Fleet =
    Fleet { servers: [(1.0, 1000), (1.6, 2000), (2.4, 3000), (3.0, 4000)], instance_mib: &[400, 800, 1200, 1600] };
const LARGE: Fleet = Fleet {
    servers: [(16.0, 32 << 10), (32.0, 32 << 10), (16.0, 64 << 10), (64.0, 128 << 10)],
    instance_mib: &[512, 1 << 10, 2 << 10, 4 << 10, 8 << 10],
};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Family {
    Tight,
    Reshuffle,
    Overload,
    Skewed,
    Crowded,
}

pub fn pick<T: Copy>(rng: &mut Rng, from: &[T]) -> T {
    from[rng.random_range(0..from.len())]
}

fn zipf(index: usize) -> f64 {
    (index as f64 + 1.0).powf(-ZIPF_EXPONENT)
}

/// A scenario with no demand yet, in which one instance of each application takes `memory_load` of all memory.
fn populate(rng: &mut Rng, fleet: &Fleet, nodes: usize, memory_load: f64, priorities: &[f64]) -> Result<Scenario> {
    let node = |index| {
        let (cores, mib) = pick(rng, &fleet.servers);
        NodeModel::new(format!("node{index}"), Resources { cpu: Cores(cores), memory: Mib(mib) })
    };
    let nodes: Vec<_> = (0..nodes).map(node).collect();
    let budget = memory_load * nodes.iter().map(|node| node.memory_mib).sum::<Mib>().0 as f64;
    let (mut apps, mut taken) = (Vec::new(), Mib(0));
    while (taken.0 as f64) < budget {
        let name = format!("app{}", apps.len()).parse()?;
        let app = AppModel::new(name, pick(rng, &REQUEST_MS), Mib(pick(rng, fleet.instance_mib)), 2.0);
        taken += app.memory_mib;
        apps.push(AppModel { priority: pick(rng, priorities), ..app });
    }
    Ok(Scenario {
        step_s: 30.0,
        nodes,
        apps,
        demand: Vec::new(),
        network: NetworkModel::default(),
        power: PowerModel::default(),
    })
}

/// Adds a step in which an application whose weight is `whole` would want all of the cluster's CPU.
pub fn push_step(scenario: &mut Scenario, weights: &[f64], whole: f64) {
    let cores: Cores = scenario.nodes.iter().map(NodeModel::power).sum();
    let rates = scenario.apps.iter().zip(weights).map(|(app, weight)| app.rate(cores * (weight / whole)));
    scenario.demand.push(rates.collect());
}

impl Family {
    pub fn scenario(self, nodes: usize, steps: usize, seed: u64) -> Result<Scenario> {
        let (fleet, priorities, cpu_load, memory_load) = match self {
            Self::Tight => (&SMALL, EQUAL, 0.99, 0.6),
            Self::Reshuffle => (&SMALL, EQUAL, 0.9, 0.4),
            Self::Overload => (&SMALL, TIERED, 1.4, 0.6),
            Self::Skewed => (&LARGE, TIERED, 0.97, 0.6),
            Self::Crowded => (&LARGE, TIERED, 0.9, 1.2),
        };
        let rng = &mut Rng::seed_from_u64(seed);
        let mut scenario = populate(rng, fleet, nodes, memory_load, priorities)?;
        let usual = |index| if self == Self::Skewed { zipf(index) } else { rng.random() };
        let usual: Vec<f64> = (0..scenario.apps.len()).map(usual).collect();
        for _ in 0..steps {
            let vary = |usual| if self == Self::Reshuffle { rng.random() } else { usual * rng.random_range(0.8..1.2) };
            let weights: Vec<f64> = usual.iter().copied().map(vary).collect();
            push_step(&mut scenario, &weights, weights.iter().sum::<f64>() / cpu_load);
        }
        Ok(scenario)
    }
}

/// Twenty large servers for 240 rows of a trace. Each application follows a stretch of one of its series.
#[derive(Clone, Copy)]
pub struct Replay {
    /// The part of all CPU that the busiest step wants.
    pub peak_load: f64,
    pub start_s: f64,
}

impl Replay {
    const NODES: usize = 20;
    const STEPS: usize = 240;

    pub fn scenario(self, traces: &[Trace], seed: u64) -> Result<Scenario> {
        let rng = &mut Rng::seed_from_u64(seed);
        let mut scenario = populate(rng, &LARGE, Self::NODES, 0.4, TIERED)?;
        scenario.step_s = traces[0].step_s()?;
        for trace in traces {
            ensure!(trace.step_s()? == scenario.step_s, "the rows of all traces must be equally far apart");
        }
        let all: Vec<&[f64]> = traces.iter().flat_map(Trace::series).map(|(_, rates)| rates).collect();
        ensure!(all.iter().all(|rates| rates.len() >= Self::STEPS), "each trace needs {} rows", Self::STEPS);

        let mut steps = vec![Vec::new(); Self::STEPS];
        for (index, app) in scenario.apps.iter_mut().enumerate() {
            app.start_s = self.start_s;
            let rates = pick(rng, &all);
            let highest = rates.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
            let stretch = &rates[rng.random_range(0..=rates.len() - Self::STEPS)..];
            steps.iter_mut().zip(stretch).for_each(|(weights, rate)| weights.push(rate / highest * zipf(index)));
        }
        let peak = steps.iter().map(|weights| weights.iter().sum()).fold(f64::MIN_POSITIVE, f64::max);
        steps.iter().for_each(|weights| push_step(&mut scenario, weights, peak / self.peak_load));
        Ok(scenario)
    }
}
