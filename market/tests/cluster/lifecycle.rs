//! Instances starting, changing, failing and stopping.

use std::time::Duration;

use bourse_protocol::{Cause, ContentId, Digest, Mib, Revision};

use crate::rig::{Rig, app, name};

/// A cluster that serves a light load of `shop`.
fn serving(sizes: &[(f64, u64)]) -> Rig {
    let mut rig = Rig::new(sizes);
    rig.apply(app("shop", 1.0, 400));
    rig.load("shop", 0.3);
    rig.run(10.0);
    assert!(rig.serves_all("shop"), "{}", rig.describe());
    rig
}

fn runs_only(rig: &Rig, revision: u64) -> bool {
    let instances = rig.instances("shop");
    !rig.holders("shop").is_empty() && instances.iter().all(|(_, found)| found.revision == Revision(revision))
}

#[test]
fn a_cluster_with_no_dispatcher_keeps_minimums_and_removes() {
    let mut rig = Rig::seeded(1, &[(1.0, 1000); 3], 0);
    let mut shop = app("shop", 1.0, 100);
    shop.spec.min_instances = 2;
    rig.apply(shop);
    rig.within(4.0, |rig| rig.holders("shop").len() == 2);
    rig.run(200.0);
    assert_eq!(rig.starts_and_stops(), 2);

    rig.remove("shop");
    rig.within(0.5, |rig| rig.instances("shop").is_empty());
}

#[test]
fn of_equal_nodes_the_one_that_has_the_files_wins() {
    let files = ContentId(Digest::default());
    for stocked in 0..5 {
        let mut rig = Rig::new(&[(1.0, 1000); 5]);
        rig.nodes[stocked].trader.handle_stock([files].into());
        let mut shop = app("shop", 1.0, 100);
        shop.spec.files = Some(files.to_source());
        rig.apply(shop);
        rig.within(4.0, |rig| rig.holders("shop") == [stocked]);
    }
}

#[test]
fn a_removed_application_stops_without_failing_a_request() {
    let mut rig = serving(&[(1.0, 1000)]);
    rig.remove("shop");
    rig.within(1.0, |rig| rig.instances("shop").is_empty());
    assert_eq!(rig.failed(), 0.0);
}

#[test]
fn an_update_makes_before_it_breaks_even_if_a_dispatcher_hears_late() {
    let mut rig = serving(&[(1.0, 1000)]);
    rig.network.late.insert(rig.dispatchers[0].id, Duration::from_secs(2));
    rig.edit("shop", |app| app.revision = Revision(2));
    rig.within(5.0, |rig| {
        assert!(rig.serves_all("shop"));
        runs_only(rig, 2)
    });
    assert_eq!(rig.failed(), 0.0);
}

#[test]
fn an_update_with_no_room_for_both_holds_requests_across_the_swap() {
    let mut rig = serving(&[(1.0, 500)]);
    rig.edit("shop", |app| app.revision = Revision(2));
    rig.within(3.0, |rig| runs_only(rig, 2) && rig.serves_all("shop"));
    assert_eq!((rig.failed(), rig.workload("shop").refused), (0.0, 0.0));
}

#[test]
fn a_broken_update_leaves_the_old_revision_serving() {
    let mut rig = serving(&[(1.0, 1000)]);
    rig.workload("shop").broken = Some(Revision(2));
    rig.edit("shop", |app| app.revision = Revision(2));
    rig.run(30.0);
    assert!(rig.serves_all("shop"));
    assert!(matches!(rig.obstacles("shop")[..], [Cause::Failing { revision: Revision(2), .. }]));
}

#[test]
fn an_update_too_large_for_its_node_moves() {
    let mut rig = serving(&[(1.0, 500)]);
    rig.nodes.push(crate::rig::Machine::new(&mut rig.rng, 1.0, Mib(1000)));
    rig.announce();
    rig.edit("shop", |app| (app.revision, app.spec.memory, app.spec.max_memory) = (Revision(2), Mib(800), Mib(800)));
    rig.within(5.0, |rig| {
        assert!(rig.serves_all("shop"));
        runs_only(rig, 2)
    });
}

#[test]
fn a_share_moves_from_the_one_node_where_it_crashes() {
    let mut rig = serving(&[(1.0, 1000); 3]);
    let node = rig.holders("shop")[0];
    rig.nodes[node].crashes = Some(name("shop"));
    rig.within(2.0, |rig| rig.holders("shop").iter().any(|other| *other != node));
    assert!(matches!(&rig.obstacles("shop")[..], [Cause::Failing { detail, .. }] if detail == "exit status 1"));
}

#[test]
fn an_application_that_crashes_everywhere_backs_off() {
    let mut rig = Rig::new(&[(1.0, 1000); 3]);
    rig.apply(app("shop", 1.0, 400)).broken = Some(Revision(1));
    rig.load("shop", 0.5);
    rig.run(300.0);
    let (starts, messages) = (rig.starts_and_stops(), rig.messages);
    rig.run(300.0);
    assert!((3..=18).contains(&(rig.starts_and_stops() - starts)));
    assert!(rig.messages - messages < 1000);
    assert_eq!(rig.obstacles("shop").len(), 3);
}

#[test]
fn the_shares_of_a_dead_node_are_sold_again_at_once() {
    for seed in 0..8 {
        let mut rig = Rig::seeded(seed, &[(1.0, 1000); 3], 1);
        rig.apply(app("shop", 1.0, 400));
        rig.load("shop", 0.3);
        rig.run(10.0);
        rig.kill(rig.holders("shop")[0]);
        rig.within(1.3, |rig| !rig.instances("shop").is_empty());
        rig.within(1.5, |rig| rig.serves_all("shop"));
    }
}

#[test]
fn a_restarted_daemon_adopts_its_instances_without_a_gap() {
    for seed in 0..8 {
        let mut rig = Rig::seeded(seed, &[(1.0, 1000); 3], 1);
        rig.apply(app("shop", 1.0, 400));
        rig.load("shop", 0.3);
        rig.run(10.0);
        rig.restart(rig.holders("shop")[0]);
        for _ in 0..50 {
            rig.run(0.2);
            assert!(rig.serves_all("shop"));
        }
        assert_eq!((rig.starts_and_stops(), rig.holders("shop").len()), (1, 1));
    }
}

#[test]
fn memory_follows_the_working_set_and_only_what_came_back_is_sold() {
    let mut rig = Rig::new(&[(1.0, 1000)]);
    rig.nodes[0].config.runtimes[0].overhead = Mib(50);
    rig.restart(0);
    let mut shop = app("shop", 1.0, 200);
    shop.spec.max_memory = Mib(800);
    rig.apply(shop).working_set = Mib(700);
    let granted = |rig: &Rig| rig.instances("shop").first().map(|(_, found)| found.grant.memory);
    rig.within(3.0, |rig| granted(rig) == Some(Mib(800)));

    let workload = rig.workload("shop");
    (workload.working_set, workload.clings_to) = (Mib(100), Mib(500));
    rig.within(7.0, |rig| granted(rig) == Some(Mib(200)));
    rig.apply(app("wiki", 1.0, 420));
    rig.run(10.0);
    assert!(rig.instances("wiki").is_empty());

    rig.workload("shop").clings_to = Mib(0);
    rig.within(6.0, |rig| rig.holders("wiki").len() == 1);
}

#[test]
fn a_filled_node_leaves_each_instances_overhead_unsold() {
    let mut rig = Rig::new(&[(1.0, 1000)]);
    rig.nodes[0].config.runtimes[0].overhead = Mib(100);
    rig.restart(0);
    for index in 0..8 {
        rig.apply(app(&format!("app{index}"), 1.0, 150));
    }
    rig.run(60.0);
    assert_eq!((rig.nodes[0].guests.len(), rig.starts_and_stops()), (4, 4));
}

#[test]
fn a_burst_on_an_idle_node_is_admitted_at_once() {
    let mut rig = serving(&[(4.0, 1000)]);
    for cores in [0.01, 3.5, 0.01, 3.5] {
        rig.load("shop", cores);
        rig.run(30.0);
    }
    assert_eq!(rig.workload("shop").refused, 0.0);
}

#[test]
fn the_cpu_grant_follows_the_share() {
    let mut rig = serving(&[(4.0, 1000)]);
    for cores in [3.0, 0.5] {
        rig.load("shop", cores);
        rig.within(0.5, |rig| (rig.instances("shop")[0].1.grant.cpu.0 - cores).abs() < 0.1 * cores);
    }
}
