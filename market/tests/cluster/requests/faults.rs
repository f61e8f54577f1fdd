//! Cases in which a request could be refused, or wait, while capacity stands idle.

use std::time::Duration;

use super::BEGIN;
use crate::rig::{Rig, Server, name};

const NODES: [(f64, u64); 3] = [(1.0, 1024); 3];

/// For requests so slow that a coarse clock will do.
fn slow_cluster(seed: u64, server: Server) -> Rig {
    let mut rig = Rig::with_crowd(seed, &NODES, 1);
    rig.tick = Duration::from_millis(20);
    rig.deploy("shop", 1.0, server);
    rig
}

fn one_core(server: Server) -> Rig {
    let mut rig = Rig::with_crowd(1, &NODES[..1], 1);
    rig.deploy("shop", 1.0, server);
    rig
}

#[test]
fn dear_requests_that_come_at_random_are_all_served() {
    for server in [Server::pool(1), Server::THREADED] {
        let mut rig = one_core(server);
        rig.tick = Duration::from_millis(10);
        rig.alike("shop", 1.0, 0.0..200.0, (0.3, 0.0));
        assert_eq!(rig.score(0.0, 5.0).unserved, 0);
    }
}

#[test]
fn cpu_that_is_spent_in_the_background_is_not_charged_to_requests() {
    let mut rig = one_core(Server::THREADED);
    rig.workload("shop").idle_cpu = 0.1;
    rig.alike("shop", 0.5, 0.0..30.0, (0.0002, 0.0));
    (0..30).for_each(|_| rig.request("shop", BEGIN + 30.0, 0.0002, 0.0));
    assert_eq!(rig.score(0.0, 0.2).lost, 0.0);
}

#[test]
fn one_huge_request_does_not_hold_back_the_small_ones_after_it() {
    let mut rig = one_core(Server::THREADED);
    rig.request("shop", BEGIN, 0.5, 0.0);
    rig.alike("shop", 50.0, 1.0..5.0, (0.0005, 0.0));
    assert_eq!(rig.score(1.0, 0.1).lost, 0.0);
}

#[test]
fn many_quiet_applications_lose_nothing_when_their_daemon_restarts() {
    let mut rig = Rig::with_crowd(1, &[(1.0, 8192)], 1);
    rig.tick = Duration::from_millis(5);
    for index in 0..61 {
        let app = format!("a{index}");
        rig.deploy(&app, if index == 0 { 1.0 } else { 2.0 }, Server::THREADED);
        rig.alike(&app, 10.0, 0.0..12.0, (0.0002, 0.0));
    }
    rig.run(BEGIN + 6.0);
    let measurements = rig.nodes[0].trader.measurements();
    rig.restart(0);
    rig.nodes[0].trader.restore(&measurements);
    assert_eq!(measurements.len(), 61);
    assert_eq!(rig.score(0.0, 1.0).lost, 0.0);
}

#[test]
fn a_server_with_one_thread_scales_out_and_stays_so() {
    for seed in 1..=10 {
        let mut rig = slow_cluster(seed, Server::pool(1));
        rig.alike("shop", 15.0, 0.0..600.0, (0.001, 0.18));
        let score = rig.score(20.0, 3.0);
        let stops: u32 = rig.nodes.iter().map(|node| node.stops).sum();
        assert!(score.lost == 0.0 && score.p50 < 0.3 && stops <= 4, "{score:?} and {stops} stops with seed {seed}");
    }
}

#[test]
fn slow_requests_spread_over_instances_with_few_workers() {
    let mut rig = slow_cluster(1, Server::pool(2));
    rig.crowd().patience = 60.0;
    rig.alike("shop", 1.0, 0.0..240.0, (0.001, 3.0));
    let score = rig.score(40.0, 10.0);
    assert!(score.lost == 0.0 && score.p50 < 3.3, "{score:?}");
}

#[test]
fn long_polls_are_not_taken_for_a_queue() {
    let mut rig = slow_cluster(1, Server::THREADED);
    rig.crowd().patience = 60.0;
    rig.alike("shop", 5.0, 0.0..200.0, (0.001, 40.0));
    let score = rig.score(0.0, 42.0);
    assert!(score.lost == 0.0 && score.starts == 1, "{score:?}");
}

#[test]
fn long_polls_do_not_block_a_server_that_seemed_to_have_one_worker() {
    let mut rig = one_core(Server::pool(1));
    rig.crowd().patience = 60.0;
    (0..200).for_each(|_| rig.request("shop", BEGIN, 0.005, 0.0));
    rig.play();
    // As Node does: it computes for one request at a time, and waits for any number.
    rig.crowd().reshape("shop", Server::THREADED);
    (0..10).for_each(|_| rig.request("shop", BEGIN + 2.0, 0.001, 12.0));
    rig.alike("shop", 10.0, 5.0..10.0, (0.005, 0.0));
    let score = rig.score(5.0, 0.5);
    assert!(score.lost == 0.0 && score.unserved == 0, "{score:?}");
}

#[test]
fn a_threaded_server_that_is_as_slow_to_answer_a_probe_gets_all_its_requests() {
    let mut rig = slow_cluster(1, Server { slow_probes: true, ..Server::THREADED });
    rig.crowd().patience = 60.0;
    rig.alike("shop", 20.0, 0.0..100.0, (0.001, 3.0));
    let score = rig.score(15.0, 3.5);
    assert!(score.lost < 0.01 && score.unserved == 0, "{score:?}");
}

#[test]
fn a_high_priority_is_served_where_weights_have_no_effect() {
    for seed in 1..=10 {
        let mut rig = Rig::with_crowd(seed, &[(0.3, 256)], 1);
        rig.crowd().weighted = false;
        for (app, priority, rate, cpu) in [("dear", 5.0, 45.0, 0.0045), ("cheap", 1.0, 15.0, 0.02)] {
            rig.deploy(app, priority, Server::pool(1));
            rig.alike(app, rate, 0.0..30.0, (cpu, 0.0));
        }
        let score = rig.score(8.0, 1.0);
        assert!(score.p99 < 2.0, "{score:?} with seed {seed}");
    }
}

#[test]
fn applications_that_are_applied_together_spread_evenly() {
    let mut rig = Rig::with_crowd(1, &[(1.0, 8192); 3], 1);
    rig.tick = Duration::from_millis(10);
    (0..50).for_each(|index| rig.deploy(&format!("a{index}"), 1.0, Server::THREADED));
    rig.run(5.0);
    let counts: Vec<_> = rig.nodes.iter().map(|node| node.guests.len()).collect();
    assert!(counts.iter().sum::<usize>() == 50 && counts.iter().all(|count| (14..=19).contains(count)), "{counts:?}");
}

#[test]
fn an_instance_that_its_dispatcher_cannot_reach_is_replaced() {
    for seed in 1..=4 {
        let mut rig = slow_cluster(seed, Server::pool(2));
        rig.crowd().patience = 10.0;
        rig.alike("shop", 10.0, 0.0..30.0, (0.005, 0.0));
        rig.run(BEGIN + 10.0);
        let (dispatcher, node) = (rig.dispatchers[0].id, rig.nodes[rig.holders("shop")[0]].config.id);
        rig.network.cuts.extend([(dispatcher, node), (node, dispatcher)]);
        rig.within(2.0, |rig| rig.dispatchers[0].router.unreachable() == [node]);
        rig.within(3.0, |rig| rig.dispatchers[0].routes[&name("shop")].targets.iter().any(|it| it.node != node));
        assert_eq!(rig.score(0.0, 6.0).lost, 0.0, "with seed {seed}");
    }
}
