//! The simulator, through its public interface.

mod baselines;
mod jobs;
mod power;
mod scenarios;
mod what_if;
mod world;

use bourse_protocol::{Cores, Mib, Resources, Rps};
use bourse_sim::{AppModel, NetworkModel, NodeModel, Outcome, PolicyChoice, PowerModel, Scenario};

/// Nodes of so many cores and 4 GiB, and applications of 1 GiB that start in 2 s and want `cores[step][app]`.
fn scenario<const APPS: usize>(nodes: &[f64], cores: &[[f64; APPS]]) -> Scenario {
    let size = |cpu| Resources { cpu: Cores(cpu), memory: Mib(4096) };
    let app = |index| AppModel::new(format!("app{index}").parse().unwrap(), 10.0, Mib(1024), 2.0);
    Scenario {
        step_s: 60.0,
        nodes: nodes
            .iter()
            .enumerate()
            .map(|(index, &cpu)| NodeModel::new(format!("node{index}"), size(cpu)))
            .collect(),
        apps: (0..APPS).map(app).collect(),
        demand: cores.iter().map(|step| step.iter().map(|cores| Rps(cores * 100.0)).collect()).collect(),
        network: NetworkModel::default(),
        power: PowerModel::default(),
    }
}

fn play(policy: &str, scenario: &Scenario) -> Outcome {
    policy.parse::<PolicyChoice>().unwrap().simulation(scenario, 1).finish().unwrap()
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found - expected).abs() <= 1e-6 + expected * 0.005, "{found} is not {expected}");
}
