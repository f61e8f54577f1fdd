//! Whole workloads on small nodes, which magnify any waiting.

use super::Score;
use crate::rig::{Rig, Server};

const SMALL_NODES: [(f64, u64); 3] = [(0.3, 1024); 3];

fn uneven(seed: u64, dispatchers: usize, server: Server) -> Score {
    let mut rig = Rig::with_crowd(seed, &SMALL_NODES, dispatchers);
    rig.deploy("shop", 1.0, server);
    rig.uneven("shop", 0.67, 0.0..38.0);
    rig.score(8.0, 1.0)
}

fn pages(seed: u64, dispatchers: usize, server: Server) -> Score {
    let mut rig = Rig::with_crowd(seed, &SMALL_NODES, dispatchers);
    for app in ["a", "b", "c"] {
        rig.deploy(app, 1.0, server);
        rig.alike(app, 2.0, 0.0..38.0, (0.06, 0.0));
        for at in rig.arrivals(0.5, 0.0..38.0) {
            rig.request(app, at, 0.03, 0.0);
            (0..30).for_each(|asset| rig.request(app, at + 0.1 + f64::from(asset) / 1000.0, 0.0005, 0.0));
        }
    }
    rig.score(8.0, 1.0)
}

fn shifting_mix(seed: u64, dispatchers: usize, server: Server) -> Score {
    let mut rig = Rig::with_crowd(seed, &SMALL_NODES, dispatchers);
    rig.deploy("shop", 1.0, server);
    for (turn, cpu) in (0..6).map(f64::from).zip([0.04, 0.002].into_iter().cycle()) {
        rig.alike("shop", 0.45 / cpu, 6.0 * turn..6.0 * turn + 6.0, (cpu, 0.0));
    }
    rig.score(8.0, 1.0)
}

fn doubling(seed: u64, dispatchers: usize, server: Server) -> Score {
    let mut rig = Rig::with_crowd(seed, &SMALL_NODES, dispatchers);
    rig.deploy("shop", 1.0, Server { workers: server.workers.saturating_mul(2), ..server });
    rig.alike("shop", 80.0, 0.0..18.0, (0.001, 0.1));
    rig.alike("shop", 160.0, 18.0..38.0, (0.001, 0.1));
    rig.score(8.0, 1.0)
}

fn overload(seed: u64, dispatchers: usize, server: Server) -> Score {
    let mut rig = Rig::with_crowd(seed, &SMALL_NODES, dispatchers);
    for (app, priority) in [("a", 1.0), ("b", 5.0), ("c", 25.0)] {
        rig.deploy(app, priority, server);
        rig.uneven(app, 0.45, 0.0..38.0);
    }
    rig.score(8.0, 1.0)
}

fn crowded(seed: u64, dispatchers: usize, server: Server) -> Score {
    let mut rig = Rig::with_crowd(seed, &[(0.3, 6 * 64 + 24); 3], dispatchers);
    for app in (0..12).map(|index| format!("a{index}")) {
        rig.deploy(&app, 1.0, server);
        rig.uneven(&app, 0.012, 0.0..38.0);
    }
    for (turn, start) in [8.0, 18.0, 28.0].into_iter().enumerate() {
        rig.uneven(&format!("a{}", (seed as usize + 5 * turn) % 12), 0.54, start..start + 10.0);
    }
    rig.score(8.0, 1.0)
}

/// The mean loss, the requests that went unserved, and the mean p99, over three seeds.
fn mean(workload: fn(u64, usize, Server) -> Score, dispatchers: usize, server: Server) -> (f64, usize, f64) {
    let scores: Vec<_> = (101..104).map(|seed| workload(seed, dispatchers, server)).collect();
    let mean = |of: fn(&Score) -> f64| scores.iter().map(of).sum::<f64>() / 3.0;
    (mean(|score| score.lost), scores.iter().map(|score| score.unserved).sum(), mean(|score| score.p99))
}

#[test]
fn nothing_is_lost_while_the_cluster_has_room() {
    for (workload, longest) in [(uneven as fn(_, _, _) -> _, 0.5), (pages, 0.7), (shifting_mix, 0.3), (doubling, 0.3)] {
        for dispatchers in [1, 3] {
            let (lost, unserved, p99) = mean(workload, dispatchers, Server::pool(2));
            assert!(lost < 0.002 && unserved == 0 && p99 < longest, "{lost}, {unserved}, {p99} with {dispatchers}");
        }
    }
}

/// A third of the work cannot be done, and the cheapest third is 3% of the value.
#[test]
fn overload_costs_little_more_than_the_cheapest_requests() {
    let (lost, _, p99) = mean(overload, 1, Server::pool(2));
    assert!(lost < 0.08 && p99 < 0.6, "{lost}, {p99}");
}

#[test]
fn quiet_applications_make_room_for_a_busy_one() {
    for (server, most) in [(Server::pool(2), 0.05), (Server::THREADED, 0.1)] {
        let (lost, ..) = mean(crowded, 1, server);
        assert!(lost < most, "{lost}");
    }
}
