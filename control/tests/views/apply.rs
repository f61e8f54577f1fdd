use bourse_control::*;
use bourse_protocol::InstanceState::{Draining, Ready};
use bourse_protocol::{Cause, Change, Priority};

use crate::fixture::*;

#[test]
fn a_priority_set_by_hand_stands_until_the_manifests_own_is_edited() {
    let mut cluster = Fixture::new(1);
    cluster.apply("shop", "priority = 2").priority = Some(Priority(50.0));
    let plan = |settings| Plan::new(&manifest("shop", settings), &cluster.view()).unwrap();

    let kept = plan("priority = 2\nsticky = true");
    assert!(matches!(kept.changes[..], [Change::Apply { .. }]));
    assert!(kept.steps[0].notes[0].starts_with("keeps priority 50"));

    let replaced = plan("priority = 3");
    assert!(matches!(replaced.changes[..], [Change::Apply { .. }, Change::SetPriority { priority: None, .. }]));
    assert!(replaced.steps[0].notes[0].contains("replaces priority 50"));
}

#[test]
fn a_plan_shows_what_differs_but_no_variables_value() {
    let mut cluster = Fixture::new(1);
    cluster.apply("shop", "process.env.KEY = 'old'");
    let plan = |settings| Plan::new(&manifest("shop", settings), &cluster.view()).unwrap();
    assert!(plan("process.env.KEY = 'old'").changes.is_empty());
    let differences = &plan("process.env.KEY = 'new'\nmin_instances = 2").steps[0].differences;
    assert_eq!(differences, &["min_instances: 1 → 2", "process.env.KEY: changed"]);
}

#[test]
fn an_update_is_live_once_every_dispatcher_routes_to_the_new_revision_alone() {
    let mut cluster = Fixture::new(2);
    cluster.apply("shop", "");
    let old = cluster.run("shop", 1, Ready, 1.0);
    cluster.route("shop", 0.0, 0.0, &[old]);
    // Three are asked for, and there are nodes for two.
    let update = "min_instances = 3\nprocess.env.V = 2";
    let apps = manifest("shop", update).apps;
    let rollout = Rollout::new(&apps, &cluster.view());
    let pending = |cluster: &Fixture| rollout.pending(&cluster.view()).unwrap().unwrap_or_default();

    cluster.apply("shop", update);
    let first = cluster.run("shop", 1, Ready, 1.0);
    assert!(pending(&cluster).starts_with("shop to have 2 healthy instances (1 so far"));
    let second = cluster.run("shop", 2, Ready, 1.0);
    assert_eq!(pending(&cluster), "shop to replace 1 older instance");
    cluster.nodes[0].instances[0].state = Draining;
    cluster.route("shop", 0.0, 0.0, &[old, first, second]);
    assert_eq!(pending(&cluster), "dispatcher d1 to route to shop");
    cluster.route("shop", 0.0, 0.0, &[first, second]);
    assert_eq!(pending(&cluster), "");
    cluster.silent.push("d1");
    assert_eq!(pending(&cluster), "dispatcher d1 to answer");

    cluster.apply("shop", "");
    assert!(matches!(rollout.pending(&cluster.view()), Err(Error::Superseded(_))));
}

#[test]
fn a_rollout_fails_on_its_own_failures_and_not_on_earlier_ones() {
    let mut cluster = Fixture::new(1);
    let revision = cluster.apply("shop", "").revision;
    let failing = |failures| Cause::Failing { revision, failures, detail: "no database".into() };
    cluster.hinder("shop", 1, failing(5));
    let apps = manifest("shop", "").apps;
    let rollout = Rollout::new(&apps, &cluster.view());

    assert!(rollout.pending(&cluster.view()).unwrap().is_some());
    cluster.hinder("shop", 1, failing(6));
    assert_eq!(rollout.pending(&cluster.view()).unwrap_err().to_string(), "shop failed to start on n1: no database");
}

#[test]
fn a_new_path_is_live_only_once_the_dispatcher_has_it() {
    let mut cluster = Fixture::new(1);
    cluster.apply("shop", "");
    let instance = cluster.run("shop", 1, Ready, 1.0);
    cluster.route("shop", 0.0, 0.0, &[instance]);
    cluster.apply("shop", "paths = '/store'");
    let apps = manifest("shop", "paths = '/store'").apps;
    let pending = |view: View| Rollout::new(&apps, &view).pending(&view).unwrap();

    assert!(pending(cluster.view()).is_some());
    cluster.route("shop", 0.0, 0.0, &[instance]);
    assert_eq!(pending(cluster.view()), None);
}
