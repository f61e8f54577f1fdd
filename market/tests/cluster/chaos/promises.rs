//! Particular failures, with the real failure detector.

use std::time::Duration;

use jiff::SignedDuration;

use super::administrator::apply;
use super::checker;
use crate::rig::{Daemon, Rig, name};

/// One dispatcher, and `shop` under this many cores of load.
fn serving(seed: u64, nodes: usize, min_instances: u32, cores: f64) -> Rig {
    let mut rig = Rig::seeded(seed, &vec![(1.0, 1000); nodes], 1).with_mesh();
    rig.within(10.0, Rig::has_one_view);
    rig.publish(0, apply("shop", 0, min_instances, None));
    rig.load("shop", cores);
    rig.run(8.0);
    settle(&mut rig);
    rig
}

#[track_caller]
fn settle(rig: &mut Rig) {
    rig.within(30.0, |rig| checker::converged(rig).is_ok());
}

fn starts(rig: &Rig) -> u32 {
    rig.nodes.iter().map(|node| node.starts).sum()
}

#[test]
fn among_a_hundred_nodes_a_silent_ones_share_is_awarded_again_within_five_seconds() {
    let mut rig = serving(1, 100, 1, 0.1);
    for also_the_steward in [false, true, false, true] {
        let steward = bourse_market::steward_of(&name("shop"), rig.mesh.peers[100].membership.roster());
        let is_lost =
            |node: &usize| !rig.nodes[*node].guests.is_empty() || also_the_steward && Some(rig.id(*node)) == steward;
        let lost: Vec<_> = (0..100).filter(is_lost).collect();
        lost.iter().for_each(|node| rig.crash(*node));
        let (silent_since, before) = (rig.now, starts(&rig));
        rig.within(5.0, |rig| starts(rig) > before);
        println!("{} went silent; awarded again after {:?}", lost.len(), rig.now - silent_since);
        rig.within(2.0, |rig| rig.serves_all("shop"));
        rig.run(2.1);
    }
    assert_eq!(rig.workload("shop").refused, 0.0, "requests wait for the new instance");
}

#[test]
fn a_busy_node_that_stalls_again_and_again_starts_no_cascade() {
    let mut rig = serving(2, 8, 2, 2.4);
    let busy = rig.holders("shop")[0];
    let starts_after_stalls = [4, 12].map(|stalls| {
        for _ in 0..stalls {
            rig.pause(busy, 4.0);
            rig.run(7.0);
        }
        starts(&rig)
    });
    settle(&mut rig);
    assert_eq!(starts_after_stalls[0], starts_after_stalls[1], "only its first stalls may move anything");
    assert!(rig.nodes[busy].stops == 0 && rig.failed() == 0.0);
}

#[test]
fn a_node_that_restarts_at_any_point_of_a_deploy_ends_on_the_new_version_and_fails_no_request() {
    for (tenths, away) in (0..16).zip([0.1, 5.0].into_iter().cycle()) {
        let mut rig = serving(tenths, 2, 2, 0.3);
        rig.publish(1, apply("shop", 1, 2, None));
        rig.run(tenths as f64 / 10.0);
        rig.set_daemon(0, Daemon::Gone);
        rig.run(away);
        rig.boot(0);
        settle(&mut rig);
        assert_eq!(rig.failed(), 0.0, "killed after {tenths} tenths of a second");
    }
}

#[test]
fn after_two_hundred_restarts_no_ghost_holds_a_share_and_no_removed_application_is_back() {
    let mut rig = serving(3, 3, 2, 0.3);
    rig.publish(0, apply("old", 0, 3, None));
    rig.run(4.0);
    rig.crash(2);
    rig.publish(0, bourse_protocol::Change::Remove { app: name("old") });
    for restart in 0..200 {
        rig.crash(1);
        if restart % 2 == 0 {
            rig.wipe(1);
        }
        rig.boot(1);
        rig.run(if restart % 10 == 0 { 3.0 } else { 0.3 });
    }
    rig.boot(2);
    settle(&mut rig);
    assert!(rig.instances("old").is_empty());
    assert!(rig.mesh.peers.iter().all(|peer| peer.membership.roster().members().count() == 4));
}

#[test]
fn a_steward_whose_clock_leaps_forgets_no_holder() {
    let mut rig = serving(5, 5, 2, 0.1);
    let steward = bourse_market::steward_of(&name("shop"), rig.mesh.peers[0].membership.roster());
    let (steward, before) = ((0..5).find(|node| Some(rig.id(*node)) == steward).unwrap(), starts(&rig));
    rig.clock(steward).leapt += Duration::from_secs(3600);
    rig.run(10.0);
    assert_eq!(starts(&rig), before);
}

#[test]
fn a_node_an_hour_behind_or_two_years_ahead_is_accepted_and_later_changes_still_win() {
    for (hours, keeps_disk) in [(-1, true), (-1, false), (17_520, true), (17_520, false)] {
        let mut rig = serving(4, 3, 3, 0.3);
        rig.crash(1);
        if !keeps_disk {
            rig.wipe(1);
        }
        rig.run(5.0);
        rig.clock(1).skew = SignedDuration::from_hours(hours);
        rig.boot(1);
        settle(&mut rig);
        for (member, min_instances) in [(1, 2), (0, 1), (1, 3)] {
            rig.publish(member, apply("shop", 0, min_instances, None));
            settle(&mut rig);
            assert_eq!(rig.dispatchers[0].routes[&name("shop")].app.spec.min_instances, min_instances);
        }
    }
}

#[test]
fn members_whose_catalogues_are_damaged_serve_on_alone_and_obey_what_they_then_learn() {
    let mut rig = serving(6, 2, 2, 0.3);
    let before = starts(&rig);
    rig.set_daemon(1, Daemon::Gone);
    for member in [0, 2] {
        rig.damage(member);
        rig.boot(member);
    }
    rig.run(60.0);
    assert!(rig.serves_all("shop") && rig.failed() == 0.0);
    assert_eq!((rig.nodes[0].stops, starts(&rig)), (0, before));

    rig.network.island.insert(rig.id(1));
    rig.boot(1);
    rig.publish(1, bourse_protocol::Change::Remove { app: name("shop") });
    rig.network.island.clear();
    settle(&mut rig);
    assert!(rig.instances("shop").is_empty() && rig.dispatchers[0].routes.is_empty());
}

#[test]
fn a_member_that_is_rolled_back_to_a_snapshot_is_heard() {
    for member in [0, 1] {
        let mut rig = serving(7, 1, 1, 0.3);
        let snapshot = rig.mesh.peers[member].disk.clone();
        for _ in 0..5 {
            rig.boot(member);
            rig.run(5.0);
        }
        rig.crash(member);
        rig.roll_back(member, snapshot);
        rig.network.island.insert(rig.id(member));
        rig.boot(member);
        rig.run(10.0);
        rig.network.island.clear();
        rig.publish(0, apply("shop", 1, 1, None));
        settle(&mut rig);
    }
}
