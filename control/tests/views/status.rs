use std::time::Duration;

use bourse_control::*;
use bourse_protocol::InstanceState::{Ready, Spare, Starting};
use bourse_protocol::{Amounts, Cause, MemberId, Priority, Replies};

use crate::fixture::*;

/// Two cores' worth of demand for each of two applications, and three cores' worth served.
fn shortage() -> Fixture {
    let mut cluster = Fixture::new(2);
    for (app, settings, unserved) in [("shop", "priority = 10", 0.0), ("blog", "", 100.0)] {
        cluster.apply(app, settings);
        let instance = cluster.run(app, 1, Ready, 1.0);
        cluster.route(app, 200.0, unserved, &[instance]);
    }
    cluster.hinder("blog", 1, Cause::Outbid { by: "shop".parse().unwrap() });
    cluster
}

#[test]
fn only_ready_instances_have_shares_and_they_add_up_to_one() {
    let mut cluster = Fixture::new(4);
    cluster.apply("shop", "");
    for (node, state, weight) in [(1, Ready, 3.0), (2, Ready, 1.0), (3, Starting, 2.0), (4, Spare, 0.0)] {
        cluster.run("shop", node, state, weight);
    }
    let shares: Vec<_> = cluster.view().status.apps[0].instances.iter().map(|instance| instance.share).collect();
    assert_eq!(shares, [0.75, 0.25, 0.0, 0.0]);
}

#[test]
fn value_is_priority_times_cpu_and_a_shortage_names_its_cause() {
    let status = shortage().view().status;
    assert_eq!((status.summary.value_served, status.summary.value_demanded), (21.0, 22.0));
    assert_eq!(status.headline(), "1 thing needs attention");
    assert_eq!(status.problems[0].text, "blog has 50% of its requests unserved: outbid by shop on n1");
}

#[test]
fn an_explanation_says_what_would_help() {
    let advice = explain(&shortage().view(), " Blog").unwrap().advice;
    assert_eq!(advice, ["A priority above 10 would take capacity from shop", "Adding 1 core would serve the rest"]);
}

#[test]
fn an_application_that_no_node_can_run_says_what_excludes_it() {
    let mut cluster = Fixture::new(2);
    cluster.nodes[0].labels.insert("gpu".into(), "true".into());
    cluster.apply("train", "memory = '2GiB'\nrequires = { gpu = true }");
    let expected = "train is down: no label gpu=true on n2; too little memory for an instance of 2.0 GiB on n1";
    assert_eq!(explain(&cluster.view(), "train").unwrap().verdict, expected);
}

#[test]
fn a_preview_shows_who_would_lose() {
    let view = shortage().view();
    let shifts = |priority| {
        let shifts = preview_priority(&view, view.app("blog").unwrap().0, Priority(priority));
        shifts.iter().map(|shift| (shift.app.to_string(), shift.served_rps.0)).collect::<Vec<_>>()
    };
    assert_eq!(shifts(5.0), []);
    assert_eq!(shifts(10.0), [("shop".into(), -50.0), ("blog".into(), 50.0)]);
    assert_eq!(shifts(20.0), [("shop".into(), -100.0), ("blog".into(), 100.0)]);
}

#[test]
fn unenforced_limits_are_told_without_raising_an_alarm() {
    let mut cluster = Fixture::new(2);
    cluster.nodes[1].runtimes[0].unenforced = Some("no cgroup".into());
    let status = cluster.view().status;
    assert_eq!(status.headline(), "All is well");
    assert_eq!(status.problems[0].text, "CPU and memory limits are not enforced on n2: no cgroup");
}

#[test]
fn a_cluster_without_nodes_is_not_well() {
    assert!(Fixture::new(0).view().status.problems[0].text.starts_with("No node is known"));
}

#[test]
fn a_mistyped_name_gets_a_suggestion() {
    assert!(shortage().view().app("shpo").unwrap_err().to_string().ends_with("did you mean `shop`?"));
}

#[test]
fn an_application_that_replies_with_errors_is_not_well() {
    let mut cluster = shortage();
    cluster.dispatcher.apps[0].replies = Some(Replies { count: 100, errors: 40, ..Replies::default() });
    assert_eq!(cluster.view().status.problems[1].text, "shop is degraded: 40% of its replies are errors");
}

#[test]
fn a_fault_that_applications_share_is_told_once_and_a_nodes_instances_are_one_share() {
    let mut cluster = Fixture::new(2);
    for app in ["a", "b", "c"] {
        cluster.apply(app, "requires.gpu = 'yes'");
    }
    cluster.apply("large", "memory = '8GiB'");
    cluster.apply("shop", "");
    for node in [1, 2, 1, 1] {
        cluster.run("shop", node, bourse_protocol::InstanceState::Ready, 1.0);
    }
    let view = cluster.view();
    let faults: Vec<_> = view.status.faults().into_iter().map(|(fault, others)| (&*fault.text, others)).collect();
    let too_large = "large is down: too little memory for an instance of 8.0 GiB on n1 and n2";
    assert_eq!(faults, [("a is down: no label gpu=yes on n1 and n2", 2), (too_large, 0)]);
    let shares: Vec<_> = view.app("shop").unwrap().1.holders().map(|holder| (holder.node, holder.share)).collect();
    assert_eq!(shares, [("n1", 0.75), ("n2", 0.25)]);
}

#[test]
fn an_application_that_stays_starting_is_down() {
    let mut cluster = Fixture::new(1);
    cluster.apply("shop", "");
    cluster.run("shop", 1, Starting, 1.0);
    cluster.nodes[0].instances[0].age = Duration::from_secs(19);
    assert_eq!(cluster.view().status.apps[0].state, AppState::Starting);
    cluster.nodes[0].instances[0].age = Duration::from_secs(45);
    let explanation = explain(&cluster.view(), "shop").unwrap();
    assert_eq!(explanation.verdict, "shop is down: its instance on n1 has not become healthy in 45.0 s");
    assert!(explanation.advice[0].starts_with("Check that it starts"));
}

#[test]
fn an_application_that_cannot_start_is_not_idle() {
    let mut cluster = Fixture::new(1);
    let revision = cluster.apply("shop", "min_instances = 0").revision;
    assert_eq!(cluster.view().status.apps[0].state, AppState::Idle);
    cluster.hinder("shop", 1, Cause::Failing { revision, failures: 1, detail: "it exited".into() });
    assert_eq!(cluster.view().status.problems[0].text, "shop is down: failing (it exited) on n1");
}

#[test]
fn a_full_disk_is_a_problem() {
    let mut cluster = Fixture::new(3);
    // The third does not say how full it is.
    for (node, written) in cluster.nodes.iter_mut().zip([500.0, 1000.0]) {
        node.occupancy.capacity = Amounts { memory: 1024.0, disk: 1000.0, ..Amounts::default() };
        node.occupancy.used.disk = written;
    }
    let problems: Vec<_> = cluster.view().status.problems.into_iter().map(|it| (it.severity, it.text)).collect();
    assert_eq!(problems, [(Severity::Warning, "The disk of node n2 is full, or down to its reserve".to_owned())]);
}

#[test]
fn a_cut_link_is_named_by_both_its_ends() {
    let mut cluster = Fixture::new(2);
    cluster.dispatcher.unreachable = vec![MemberId(2)];
    let link = "Dispatcher d1 cannot reach the instances on node n2, though both are up";
    assert_eq!(cluster.view().status.problems[0].text, link);

    cluster.apply("shop", "");
    let instance = cluster.run("shop", 2, Ready, 1.0);
    cluster.route("shop", 10.0, 10.0, &[instance]);
    let verdict = "shop has 100% of its requests unserved: dispatcher d1 cannot reach its instance on n2";
    assert_eq!(explain(&cluster.view(), "shop").unwrap().verdict, verdict);
}
