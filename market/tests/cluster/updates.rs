//! Trials, rollouts and rollbacks.

use std::time::Duration;

use bourse_market::steward_of;
use bourse_protocol::{InstanceState, Mib, Revision};

use crate::rig::{Rig, app, name};

/// Nodes of one core, which serve `cores` of `shop` with at least `instances` of 400 MiB.
pub fn serving(seed: u64, memories: &[u64], instances: u32, cores: f64) -> Rig {
    let mut rig = Rig::seeded(seed, &memories.iter().map(|memory| (1.0, *memory)).collect::<Vec<_>>(), 1);
    let mut shop = app("shop", 1.0, 400);
    shop.spec.min_instances = instances;
    rig.apply(shop);
    rig.load("shop", cores);
    rig.run(15.0);
    assert!(rig.serves_all("shop"), "{}", rig.describe());
    rig.workload("shop").refused = 0.0;
    rig
}

#[track_caller]
pub fn assert_nothing_lost(rig: &mut Rig) {
    assert!(rig.failed() == 0.0 && rig.workload("shop").refused < 1e-6, "{}", rig.describe());
}

fn count(rig: &Rig, revision: u64) -> usize {
    rig.instances("shop").iter().filter(|(_, found)| found.revision == Revision(revision)).count()
}

fn settled_on(rig: &Rig, revision: u64) -> bool {
    rig.app("shop").trial.is_none() && count(rig, revision) == rig.instances("shop").len() && rig.serves_all("shop")
}

fn fault(rig: &Rig) -> Option<&str> {
    Some(&rig.app("shop").rejection.as_ref()?.fault.as_ref()?.detail)
}

#[test]
fn one_instance_is_tried_first_and_the_rest_follow_in_batches() {
    for seed in 0..4 {
        let mut rig = serving(seed, &[1000; 8], 8, 2.0);
        (rig.network.loss, rig.network.repeats) = (0.05, 0.05);
        rig.update("shop", 2, |_| ());
        rig.run(5.0);
        rig.within(40.0, |rig| {
            let starting = rig.instances("shop").iter().filter(|(_, it)| it.state == InstanceState::Starting).count();
            assert!(starting <= 2 && (rig.app("shop").trial.is_none() || count(rig, 2) <= 1), "{}", rig.describe());
            settled_on(rig, 2)
        });
        assert_nothing_lost(&mut rig);
    }
}

#[test]
fn a_version_that_crashes_or_hangs_is_rolled_back_and_the_old_one_still_scales() {
    for hangs in [false, true] {
        let mut rig = serving(1, &[1000; 3], 1, 0.3);
        *if hangs { &mut rig.workload("shop").hangs } else { &mut rig.workload("shop").broken } = Some(Revision(2));
        rig.update("shop", 2, |app| app.spec.start_timeout = Some(Duration::from_secs(8)));
        rig.within(10.0, |rig| {
            assert!(rig.serves_all("shop"));
            settled_on(rig, 1)
        });
        assert_eq!(fault(&rig), Some("exit status 1"));
        assert_nothing_lost(&mut rig);
        rig.load("shop", 2.5);
        rig.within(6.0, |rig| settled_on(rig, 1));
    }
}

#[test]
fn capacity_that_is_added_during_a_trial_is_of_the_old_version() {
    let mut rig = serving(1, &[1000; 3], 1, 0.3);
    rig.workload("shop").hangs = Some(Revision(2));
    rig.update("shop", 2, |_| ());
    rig.run(2.0);
    rig.load("shop", 2.5);
    rig.within(6.0, |rig| rig.serves_all("shop"));
    assert_eq!((count(&rig, 1), count(&rig, 2)), (3, 1));
}

#[test]
fn a_jump_in_errors_brings_the_old_instance_back_without_a_start() {
    let mut rig = serving(1, &[1000], 1, 0.3);
    let old = rig.instances("shop")[0].1.id;
    rig.workload("shop").error_rates.insert(Revision(2), 0.5);
    rig.update("shop", 2, |_| ());
    rig.within(3.0, |rig| settled_on(rig, 1));
    assert!(fault(&rig).unwrap().ends_with("requests failed, against 0% before"));
    assert_eq!(rig.instances("shop")[0].1.id, old);
    assert!(rig.workload("shop").errors < 15.0);
    assert_nothing_lost(&mut rig);
}

#[test]
fn errors_that_the_old_version_had_too_are_no_jump() {
    let mut rig = serving(1, &[1000], 1, 0.3);
    rig.workload("shop").error_rates.extend([(Revision(1), 0.2), (Revision(2), 0.25)]);
    rig.run(120.0);
    rig.update("shop", 2, |_| ());
    rig.within(8.0, |rig| settled_on(rig, 2));
}

#[test]
fn a_quiet_application_is_watched_for_longer_once_it_has_failed_a_request() {
    let mut rig = serving(1, &[1000], 1, 0.003);
    rig.workload("shop").error_rates.insert(Revision(2), 1.0);
    rig.update("shop", 2, |_| ());
    rig.within(20.0, |rig| settled_on(rig, 1));
}

#[test]
fn with_no_room_anywhere_requests_queue_across_the_swap_and_the_way_back() {
    for (broken, end) in [(None, 2), (Some(Revision(2)), 1)] {
        let mut rig = serving(1, &[500], 1, 0.3);
        rig.workload("shop").broken = broken;
        rig.update("shop", 2, |_| ());
        rig.within(8.0, |rig| settled_on(rig, end));
        assert_nothing_lost(&mut rig);
    }
}

#[test]
fn a_lone_instance_with_no_room_beside_it_is_updated_by_way_of_another_node() {
    for (broken, end) in [(None, 2), (Some(Revision(2)), 1)] {
        let mut rig = serving(1, &[500; 2], 1, 0.3);
        rig.workload("shop").broken = broken;
        rig.update("shop", 2, |_| ());
        rig.within(12.0, |rig| {
            assert!(rig.serves_all("shop"), "{}", rig.describe());
            settled_on(rig, end)
        });
    }
}

#[test]
fn a_version_that_fits_nowhere_is_rolled_back_and_displaces_nothing() {
    let mut rig = serving(1, &[1000], 1, 0.3);
    rig.apply(app("bank", 5.0, 500));
    rig.run(3.0);
    let changes = rig.starts_and_stops();
    rig.update("shop", 2, |app| (app.spec.memory, app.spec.max_memory) = (Mib(800), Mib(800)));
    rig.within(17.0, |rig| settled_on(rig, 1));
    assert_eq!((fault(&rig), rig.starts_and_stops()), (Some("no node has room for it"), changes));
    assert_nothing_lost(&mut rig);
}

#[test]
fn a_rollout_outlasts_the_restart_of_any_node_and_the_death_of_its_steward() {
    for (seed, moment) in (0..12).zip([0.5, 3.0, 7.0].into_iter().cycle()) {
        let mut rig = serving(seed, &[1000; 4], 3, 0.6);
        rig.update("shop", 2, |_| ());
        rig.run(moment);
        rig.restart(seed as usize % 4);
        rig.run(0.5);
        let steward = steward_of(&name("shop"), &rig.roster());
        rig.kill(rig.nodes.iter().position(|node| Some(node.config.id) == steward).unwrap());
        rig.within(25.0, |rig| settled_on(rig, 2) && rig.holders("shop").len() == 3);
    }
}

#[test]
fn a_broken_revision_with_no_fallback_stops_at_its_first_holder() {
    let mut rig = serving(1, &[500; 3], 3, 0.6);
    rig.workload("shop").broken = Some(Revision(2));
    rig.edit("shop", |app| app.revision = Revision(2));
    rig.run(120.0);
    assert_eq!(count(&rig, 1), 2);
    rig.edit("shop", |app| app.revision = Revision(3));
    rig.within(10.0, |rig| settled_on(rig, 3));
}

#[test]
fn a_stopped_application_is_started_for_its_trial() {
    let mut rig = serving(1, &[1000], 0, 0.0);
    rig.workload("shop").broken = Some(Revision(2));
    rig.update("shop", 2, |_| ());
    rig.within(5.0, |rig| fault(rig).is_some());
}

#[test]
fn a_high_priority_that_joins_a_full_cluster_displaces_only_the_lowest_even_if_its_node_bids_late() {
    for seed in 0..6 {
        let mut rig = Rig::seeded(seed, &[(1.0, 500); 3], 1);
        for (name, priority) in [("blog", 1.0), ("wiki", 3.0), ("shop", 5.0)] {
            rig.apply(app(name, priority, 400));
            rig.run(3.0);
        }
        let (changes, slow) = (rig.starts_and_stops(), rig.nodes[rig.holders("blog")[0]].config.id);
        rig.network.late.insert(slow, Duration::from_millis(300));
        rig.apply(app("bank", 10.0, 400));
        rig.run(20.0);
        assert_eq!((rig.holders("bank").len(), rig.holders("blog").len()), (1, 0));
        assert_eq!(rig.starts_and_stops(), changes + 2, "{}", rig.describe());
    }
}
