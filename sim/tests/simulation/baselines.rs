use bourse_protocol::Mib;
use bourse_sim::{PolicyChoice, Scenario};
use proptest::prelude::{Strategy, prop_assert, prop_assert_eq};
use proptest::test_runner::{Config, RngSeed};
use proptest::{array, collection, proptest};

use crate::{assert_near, play, scenario};

/// Pods of one core, on nodes of eight.
const ONE_CORE: &str = "pod=100,largest_pod=0.125";

fn instances(policy: &str, scenario: &Scenario) -> Vec<usize> {
    play(policy, scenario).steps.iter().map(|step| step.instances).collect()
}

#[test]
fn static_parts_follow_mean_demand_and_never_move() {
    let outcome = play("static", &scenario(&[4.0, 4.0], &[[1.0, 1.0], [1.0, 6.0], [6.0, 1.0]]));
    assert_eq!((outcome.starts, outcome.stops), (2, 0));
    assert_near(outcome.lost_value, 2.0 / 7.0);
}

#[test]
fn the_paper_sells_only_what_a_node_cannot_serve() {
    let scenario = scenario(&[4.0, 4.0], &[[3.9], [3.9], [6.0], [6.0]]);
    let outcome = play("paper", &scenario);
    assert_eq!(instances("paper", &scenario), [1, 1, 2, 2]);
    assert_eq!((outcome.steps[1].counts.messages, outcome.steps[3].value_lost), (0, 0.0));
    assert_near(outcome.steps[2].value_lost, 2.0 * 2.55 / 60.0);
}

#[test]
fn a_buyer_under_the_paper_unloads_what_is_worth_less() {
    let mut scenario = scenario(&[4.0], &[[0.5, 0.0], [0.5, 3.0]]);
    scenario.apps.iter_mut().for_each(|app| app.memory_mib = Mib(3000));
    assert_near(play("paper", &scenario).steps[1].value_at_end, 3.0);
    assert_near(play("paper:unload=false", &scenario).steps[1].value_at_end, 0.5);
}

#[test]
fn hpa_grows_by_doubling_and_shrinks_after_five_minutes() {
    let mut scenario = scenario(&[8.0; 6], &[vec![[12.0]; 5], vec![[0.5]; 21]].concat());
    scenario.step_s = 15.0;
    let counts = instances(&format!("hpa:{ONE_CORE}"), &scenario);
    assert_eq!(counts[..5], [1, 4, 8, 15, 15]);
    assert_eq!(counts[24..], [15, 1]);
}

#[test]
fn knative_panics_at_a_surge_and_follows_a_small_rise_slowly() {
    let after_rise_to = |cores| {
        let mut scenario = scenario(&[8.0; 6], &[vec![[2.8]; 20], vec![[cores]; 7]].concat());
        scenario.step_s = 10.0;
        instances(&format!("knative:{ONE_CORE}"), &scenario).split_off(19)
    };
    assert_eq!(after_rise_to(8.4)[..2], [4, 12]);
    assert_eq!(after_rise_to(4.2), [4, 5, 5, 5, 6, 6, 6, 6]);
}

#[test]
fn knative_scales_to_zero_and_back_at_once() {
    let scenario = scenario(&[8.0], &[[0.5], [0.0], [0.0], [0.5]]);
    let policy = format!("knative:{ONE_CORE}");
    assert_eq!(instances(&policy, &scenario), [1, 1, 0, 1]);
    assert_near(play(&policy, &scenario).lost_value, 2.05 / 60.0);
}

fn last_placement(scenario: &Scenario) -> Vec<String> {
    let mut simulation = format!("knative:{ONE_CORE}").parse::<PolicyChoice>().unwrap().simulation(scenario, 1);
    while simulation.step(|_| ()).unwrap().is_some() {}
    simulation.plan().instances.iter().map(|(node, app, _)| format!("{node} {app}")).collect()
}

#[test]
fn the_scheduler_spreads_pods_even_where_one_node_is_roomier() {
    let mut scenario = scenario(&[8.0, 64.0], &[[1.0]]);
    scenario.nodes[1].memory_mib = Mib(65_536);
    assert_eq!(last_placement(&scenario), ["node0 app0", "node1 app0"]);
}

#[test]
fn the_scheduler_evicts_the_least_important() {
    let mut scenario = scenario(&[8.0], &[[0.5, 0.5, 0.0], [0.5, 0.5, 0.5]]);
    for (app, priority) in scenario.apps.iter_mut().zip([1.0, 2.0, 3.0]) {
        (app.priority, app.memory_mib) = (priority, Mib(2048));
    }
    assert_eq!(last_placement(&scenario), ["node0 app1", "node0 app2"]);
}

#[test]
fn a_policy_is_written_as_it_is_read() {
    let policy: PolicyChoice = "Knative: target = 1.2, minimum=0".parse().unwrap();
    assert_eq!(policy.to_string(), "knative:target=1.2");
    for (text, complaint) in [("nomad", "`knative`"), ("hpa:size=1", "`pod`"), ("hpa:target=0", "0.01"), ("hpa:x", "=")]
    {
        assert!(text.parse::<PolicyChoice>().unwrap_err().to_string().contains(complaint), "{text}");
    }
}

fn crowded_scenarios() -> impl Strategy<Value = Scenario> {
    let apps = array::uniform6((200..3000u64, 1..4u8, 0.0..20.0));
    let demand = collection::vec(array::uniform6((-1.0..4.0).prop_map(|cores: f64| cores.max(0.0))), 2..4);
    (collection::vec(0.5..8.0, 1..5), demand, apps).prop_map(|(nodes, demand, apps)| {
        let mut scenario = scenario(&nodes, &demand);
        for (app, (mib, priority, start_s)) in scenario.apps.iter_mut().zip(apps) {
            (app.memory_mib, app.priority, app.start_s) = (Mib(mib), priority.into(), start_s);
        }
        scenario
    })
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_baseline_overfills_a_node_or_beats_the_bound_and_each_repeats(scenario in crowded_scenarios()) {
        for policy in ["static:minimum=2", "paper", "hpa", "knative", "knative:assisted=true,minimum=2"] {
            let outcome = play(policy, &scenario);
            for (step, rates) in outcome.steps.iter().zip(&scenario.demand) {
                prop_assert!(step.value_at_end <= scenario.value_bound(rates) + 1e-6, "{}", policy);
            }
            prop_assert_eq!(outcome, play(policy, &scenario));
        }
    }
}
