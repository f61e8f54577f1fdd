use bourse_control::*;
use bourse_protocol::Drain;
use bourse_protocol::InstanceState::{Ready, Spare};

use crate::fixture::*;

/// `shop` on n1 and `blog` on n2, each using `cores`.
fn busy(cores: f64) -> Fixture {
    let mut cluster = Fixture::new(2);
    for (app, settings, node) in [("shop", "priority = 5", 1), ("blog", "", 2)] {
        cluster.apply(app, settings);
        let instance = cluster.run(app, node, Ready, 1.0);
        cluster.route(app, 100.0 * cores, 0.0, &[instance]);
    }
    cluster
}

fn losses(cluster: &Fixture, settings: &str) -> Vec<String> {
    let view = cluster.view();
    Plan::new(&manifest("bank", settings), &view).unwrap().losses(&view)
}

fn misfits(cluster: &Fixture) -> Vec<String> {
    let view = cluster.view();
    drain_misfits(&view, view.node("n1").unwrap())
}

#[test]
fn a_new_guarantee_takes_cpu_from_the_lowest_priority() {
    assert!(losses(&busy(1.0), "min_cpu = 1").is_empty());
    assert_eq!(losses(&busy(2.0), "min_cpu = 1"), ["blog loses 100 requests a second (50% of its demand)"]);
}

#[test]
fn a_minimum_that_is_displaced_loses_only_if_it_has_nowhere_else_to_go() {
    let cluster = busy(0.1);
    assert!(losses(&cluster, "priority = 9\nmemory = '1GiB'").is_empty());
    let everywhere = "memory = '1GiB'\nmin_instances = 2\npriority = ";
    assert_eq!(losses(&cluster, &format!("{everywhere} 9")).len(), 2);
    assert_eq!(
        losses(&cluster, &format!("{everywhere} 0.5")),
        ["bank needs 2 nodes with 1.0 GiB free, and there would be 0"]
    );
}

#[test]
fn a_drain_needs_the_cpu_and_the_memory_of_nodes_that_are_not_drained() {
    assert_eq!(misfits(&busy(1.5)), ["blog loses 100 requests a second (67% of its demand)"]);

    let mut cluster = busy(0.5);
    (0..3).for_each(|_| _ = cluster.run("blog", 2, Spare, 0.0));
    assert!(misfits(&cluster).is_empty());
    let n2 = cluster.view().node("n2").unwrap().id;
    cluster.catalogue.drains.insert(n2, Drain { force: false });
    assert!(misfits(&cluster)[0].starts_with("shop needs 1 node"));
}
