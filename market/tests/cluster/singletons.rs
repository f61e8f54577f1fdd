//! Singletons. The rig itself checks, at every tick, that none runs twice.

use std::time::Duration;

use bourse_protocol::{Charter, CharterId, Custody, Drain, Revision};
use rand::RngExt;

use crate::rig::{Rig, app, name};

/// Makes `bank` a singleton under a new charter. Its witnesses are all the nodes but those that are dead.
fn charter(rig: &mut Rig, home: usize) {
    let witnesses = rig.nodes.iter().filter(|node| node.up).map(|node| node.config.id).collect();
    let home = rig.nodes[home].config.id;
    rig.edit("bank", |bank| {
        let id = CharterId(bank.custody.as_ref().map_or(1, |custody| custody.id.0 + 1), 0);
        bank.custody = Some(Custody { id, charter: Charter { first: home, witnesses, disk: None }, home });
        bank.revision.0 += u64::from(!bank.spec.singleton);
        (bank.spec.singleton, bank.spec.min_instances, bank.spec.max_instances) = (true, 1, Some(1));
    });
}

fn move_home(rig: &mut Rig, node: usize) {
    let home = rig.nodes[node].config.id;
    rig.edit("bank", |bank| bank.custody.as_mut().unwrap().home = home);
}

/// Three nodes, of which the first runs the singleton `bank`. It takes two seconds to stop.
fn bank(seed: u64) -> Rig {
    let mut rig = Rig::seeded(seed, &[(1.0, 1000); 3], 1);
    rig.apply(app("bank", 1.0, 400)).stop_time = Duration::from_secs(2);
    charter(&mut rig, 0);
    rig.load("bank", 0.3);
    rig.within(3.0, |rig| rig.holders("bank") == [0] && rig.serves_all("bank"));
    rig
}

fn lost_requests(rig: &mut Rig) -> f64 {
    rig.failed() + rig.workload("bank").refused
}

#[test]
fn a_singleton_stays_put_under_overload_and_a_higher_priority() {
    let mut rig = bank(1);
    rig.load("bank", 2.5);
    let mut rival = app("shop", 100.0, 900);
    rival.spec.min_instances = 3;
    rig.apply(rival);
    rig.run(120.0);
    assert_eq!((rig.holders("bank"), rig.nodes[0].starts, rig.holders("shop")), (vec![0], 1, vec![1, 2]));
}

#[test]
fn an_update_stops_then_starts_and_requests_wait() {
    let mut rig = bank(1);
    rig.edit("bank", |bank| bank.revision = Revision(9));
    rig.within(5.0, |rig| {
        rig.instances("bank").iter().any(|(_, it)| it.revision == Revision(9)) && rig.serves_all("bank")
    });
    assert_eq!((rig.holders("bank"), lost_requests(&mut rig)), (vec![0], 0.0));
}

#[test]
fn a_broken_update_goes_back_to_the_last_version() {
    let mut rig = bank(1);
    let before = rig.app("bank").revision;
    rig.workload("bank").broken = Some(Revision(9));
    rig.update("bank", 9, |_| ());
    rig.within(10.0, |rig| rig.app("bank").rejection.is_some() && rig.serves_all("bank"));
    assert_eq!((rig.instances("bank")[0].1.revision, lost_requests(&mut rig)), (before, 0.0));
}

#[test]
fn a_handover_holds_requests_however_long_the_stop_takes() {
    let mut rig = bank(1);
    rig.workload("bank").stop_time = Duration::from_secs(20);
    rig.drain(0, Some(Drain { force: false }));
    move_home(&mut rig, 2);
    rig.within(23.0, |rig| rig.holders("bank") == [2] && rig.serves_all("bank"));
    assert_eq!(lost_requests(&mut rig), 0.0);
}

#[test]
fn a_crashed_singleton_restarts_where_it_was() {
    let mut rig = bank(1);
    rig.nodes[0].crashes = Some(name("bank"));
    rig.run(30.0);
    rig.nodes[0].crashes = None;
    rig.within(60.0, |rig| rig.holders("bank") == [0]);
    assert_eq!(rig.starts_and_stops(), rig.nodes[0].starts);
}

#[test]
fn it_waits_for_its_dead_node_which_then_needs_only_one_other() {
    let mut rig = bank(1);
    rig.kill(0);
    move_home(&mut rig, 1);
    rig.run(600.0);
    assert!(rig.instances("bank").is_empty());

    rig.kill(1);
    rig.restart(0);
    rig.within(2.0, |rig| rig.holders("bank") == [0]);
}

#[test]
fn a_release_starts_it_elsewhere_and_the_dead_node_never_starts_it_again() {
    let mut rig = bank(1);
    rig.kill(0);
    rig.nodes[0].stale = Some(rig.catalogue.clone());
    charter(&mut rig, 1);
    rig.within(3.0, |rig| rig.holders("bank") == [1]);
    rig.network.island.insert(rig.nodes[0].config.id);
    rig.restart(0);
    rig.run(30.0);
    rig.network.island.clear();
    rig.announce();
    rig.run(30.0);
    assert_eq!((rig.holders("bank"), rig.nodes[0].starts), (vec![1], 1));
}

#[test]
fn an_application_becomes_a_singleton_only_once_every_copy_has_gone() {
    let mut rig = Rig::new(&[(1.0, 1000); 3]);
    let mut bank = app("bank", 1.0, 400);
    bank.spec.min_instances = 3;
    rig.apply(bank);
    rig.within(5.0, |rig| rig.holders("bank").len() == 3);

    rig.nodes[2].stale = Some(rig.catalogue.clone());
    charter(&mut rig, 0);
    rig.run(120.0);
    assert_eq!((rig.nodes[0].starts, rig.nodes[2].guests.len()), (1, 1));
    rig.nodes[2].stale = None;
    rig.announce();
    rig.within(12.0, |rig| rig.holders("bank") == [0] && rig.instances("bank").len() == 1);
}

/// One mishap, or one thing that an administrator might do whatever the state of the cluster.
fn disturb(rig: &mut Rig) {
    let node = rig.rng.random_range(0..rig.nodes.len());
    let id = rig.nodes[node].config.id;
    match rig.rng.random_range(0..12) {
        0..=2 => move_home(rig, node),
        3 => rig.edit("bank", |bank| bank.revision.0 += 1),
        4 => rig.kill(node),
        5 | 6 => (0..rig.nodes.len()).for_each(|at| {
            if at == node || !rig.nodes[at].up {
                rig.restart(at);
            }
        }),
        7 => _ = rig.network.island.insert(id),
        8 => rig.nodes[node].stale = rig.nodes[node].stale.take().or_else(|| Some(rig.catalogue.clone())),
        9 => rig.nodes[node].disk_full = true,
        // A release, on the true word that the dead run nothing. They hear of it before they start anything again.
        10 if rig.nodes[node].up => {
            charter(rig, node);
            rig.nodes.iter_mut().filter(|node| !node.up).for_each(|node| node.stale = None);
        }
        _ => mend(rig),
    }
    rig.announce();
}

fn mend(rig: &mut Rig) {
    rig.network.island.clear();
    rig.nodes.iter_mut().for_each(|node| (node.stale, node.disk_full) = (None, false));
}

#[test]
fn no_mix_of_loss_partitions_crashes_and_changes_runs_it_twice_or_loses_it_for_good() {
    let mut starts = 0;
    for seed in 0..100 {
        let mut rig = bank(seed);
        (rig.network.loss, rig.network.repeats, rig.network.jitter) = (0.3, 0.3, Duration::from_secs(seed % 4));
        for _ in 0..40 {
            disturb(&mut rig);
            let pause = rig.rng.random_range(0.0..2.0_f64).powi(3);
            rig.run(pause);
        }
        starts += rig.nodes.iter().map(|node| node.starts).sum::<u32>();

        mend(&mut rig);
        (0..3).for_each(|node| rig.restart(node));
        rig.network.loss = 0.0;
        let home = rig.catalogue.apps[&name("bank")].custody.as_ref().unwrap().home;
        let home = rig.nodes.iter().position(|node| node.config.id == home).unwrap();
        rig.within(120.0, |rig| rig.holders("bank") == [home] && rig.serves_all("bank"));
    }
    assert!(starts > 300, "only {starts} starts: it was hardly ever moved");
}
