//! Switching nodes off and on.

use bourse_protocol::Goal;
use bourse_sim::{PowerModel, Scenario};

use crate::{assert_near, play, scenario};

/// Six nodes of one core for half an hour: a quiet spell, and then a steady rise.
fn morning(goal: Goal) -> Scenario {
    let cores: Vec<_> = (0..30).map(|minute: i32| [0.5 + 0.2 * f64::from((minute - 15).max(0))]).collect();
    Scenario { power: PowerModel { goal, wake_s: 30.0, shutdown_s: 10.0 }, ..scenario(&[1.0; 6], &cores) }
}

#[test]
fn pack_powers_fewer_nodes_than_balance_and_wakes_them_as_demand_rises() {
    let (balance, pack) = (play("market", &morning(Goal::Balance)), play("market", &morning(Goal::Pack)));
    assert_near(balance.powered_node_hours, 3.0);
    assert_eq!((balance.switch_offs, pack.switch_offs), (0, 4));
    assert_near(pack.steps[14].powered, 2.0);
    assert!(pack.steps[29].powered >= 4.0 && pack.powered_node_hours < 1.8, "{pack:?}");
    assert!(pack.lost_value < 0.01, "{}", pack.lost_value);
}

#[test]
fn consolidate_keeps_only_the_hosts_that_first_fit_fills_and_wakes_more() {
    let outcome = play("consolidate", &morning(Goal::Pack));
    assert_near(outcome.steps[14].powered, 1.0);
    assert_near(outcome.steps[14].unserved.0, 0.0);
    assert!(outcome.steps[29].powered >= 3.0 && outcome.lost_value < 0.05, "{outcome:?}");
}
