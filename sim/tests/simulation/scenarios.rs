use bourse_protocol::Mib;
use bourse_sim::Scenario;

use crate::{assert_near, scenario};

const TEXT: &str = r#"{"step_s": 30,
 "nodes": [{"name": "node0", "cpu": 2.4, "memory_mib": 3000}],
 "apps": [{"name": "app0", "priority": 5, "cpu_ms_per_request": 2, "memory_mib": 800, "start_s": 2}],
 "demand": [[410.5], [388.0]]}"#;

#[test]
fn a_byte_order_mark_line_ends_and_a_decimal_point_make_no_difference() {
    let saved = format!("\u{feff}{}", TEXT.replace('\n', "\r\n").replace("3000", "3000.0"));
    assert_eq!(Scenario::from_json(&saved).unwrap(), Scenario::from_json(TEXT).unwrap());
}

#[test]
fn a_mistake_is_named() {
    for (right, wrong, complaint) in [
        ("30,", "0,", "step_s is 0"),
        ("2.4", "-1", "cpu of node `node0` is -1"),
        ("800", "\"512M\"", "\"512M\", expected a plain number at line 3"),
        ("2.4", "2,4", "this is not JSON"),
        ("{\"step_s", "// A sale\n{\"step_s", "no comments"),
        ("priority", "priorty", "unknown field `priorty`"),
        ("[388.0]", "[1, 2]", "demand[1] has 2 rates"),
        ("388.0", "-3", "demand[1][0] is -3"),
        ("\"start_s\": 2", "\"start_s\": 2, \"min_instances\": 3, \"max_instances\": 2", "max_instances of"),
        ("3000}", "3000}, {\"name\": \"node0\", \"cpu\": 1, \"memory_mib\": 1}", "two nodes are named `node0`"),
    ] {
        let error = Scenario::from_json(&TEXT.replace(right, wrong)).unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}

#[test]
fn the_bound_gives_scarce_cpu_and_scarce_memory_to_the_most_valuable() {
    let mut scenario = scenario(&[4.0], &[[3.0, 3.0]]);
    scenario.apps[1].priority = 5.0;
    assert_near(scenario.value_bound(&scenario.demand[0]), 16.0);
    scenario.apps.iter_mut().for_each(|app| app.memory_mib = Mib(4096));
    assert_near(scenario.value_bound(&scenario.demand[0]), 15.0);
}
