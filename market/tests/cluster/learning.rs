//! What the market has to find out for itself.

use bourse_protocol::{Cores, Drain, InstanceState, Reason};

use crate::rig::{Rig, app};

#[test]
fn an_application_with_one_thread_gets_more_instances_not_more_cores() {
    let mut rig = Rig::new(&[(8.0, 4000)]);
    rig.apply(app("shop", 1.0, 100)).saturation = 1.0;
    rig.load("shop", 3.0);
    rig.within(10.0, |rig| rig.serves_all("shop"));
    rig.run(120.0);
    assert_eq!((rig.holders("shop").len(), rig.starts_and_stops()), (4, 4), "{}", rig.describe());

    rig.load("shop", 0.2);
    rig.run(55.0);
    for left in [3, 2, 1] {
        rig.within(11.0, |rig| rig.instances("shop").len() == left);
    }
}

#[test]
fn an_application_that_waits_spreads_to_other_nodes_when_memory_runs_out() {
    let mut rig = Rig::new(&[(4.0, 1000); 3]);
    rig.apply(app("shop", 1.0, 500)).saturation = 0.1;
    rig.load("shop", 0.45);
    rig.within(20.0, |rig| rig.serves_all("shop"));
}

#[test]
fn instances_are_not_added_for_ever_when_the_limit_is_shared() {
    let mut rig = Rig::new(&[(8.0, 8000)]);
    rig.apply(app("shop", 1.0, 100));
    rig.load("shop", 2.0);
    for _ in 0..1500 {
        let instances = rig.holders("shop").len().max(1);
        rig.workload("shop").saturation = 1.0 / instances as f64;
        rig.run(0.2);
    }
    // Four instances would serve the load if each had a limit of its own, so that many are tried once.
    assert_eq!((rig.nodes[0].starts, rig.instances("shop").len()), (4, 1), "{}", rig.describe());
}

#[test]
fn a_cap_on_each_instance_is_kept_by_running_several() {
    let mut rig = Rig::new(&[(4.0, 4000)]);
    let mut shop = app("shop", 1.0, 100);
    shop.spec.max_cpu = Some(Cores(0.5));
    rig.apply(shop);
    rig.load("shop", 1.4);
    rig.run(10.0);
    assert!(rig.serves_all("shop") && rig.instances("shop").iter().all(|(_, found)| found.cpu_used <= Cores(0.5)));
}

#[test]
fn nodes_of_unequal_speed_get_shares_to_match() {
    let mut rig = Rig::new(&[(1.0, 1000); 2]);
    rig.nodes[1].speed = 3.0;
    rig.apply(app("shop", 1.0, 100));
    rig.load("shop", 3.8);
    rig.run(30.0);
    let weights: Vec<_> = rig.instances("shop").iter().map(|(_, found)| found.weight).collect();
    assert!(rig.serves_all("shop") && (weights[1] / weights[0] - 3.0).abs() < 0.15, "{}", rig.describe());
}

#[test]
fn a_spare_takes_a_surge_long_before_an_instance_could_start() {
    let mut rig = Rig::new(&[(1.0, 1000); 4]);
    rig.apply(app("shop", 1.0, 200)).start_time = std::time::Duration::from_secs(30);
    rig.load("shop", 0.55);
    rig.run(100.0);
    assert!(rig.instances("shop").iter().any(|(_, found)| found.reason == Reason::Spare));

    rig.load("shop", 1.8);
    rig.within(0.5, |rig| rig.serves_all("shop"));
}

/// Twelve applications that have just made two small nodes busy, so that each wants a spare.
fn twelve_in_want_of_spares(boot_cpu: f64) -> (Rig, Vec<String>) {
    let mut rig = Rig::new(&[(1.0, 4000); 2]);
    let names: Vec<_> = (0..12).map(|index| format!("app{index}")).collect();
    for name in &names {
        let workload = rig.apply(app(name, 1.0, 100));
        (workload.start_time, workload.boot_cpu) = (std::time::Duration::from_secs(10), boot_cpu);
    }
    rig.run(15.0);
    names.iter().for_each(|name| rig.load(name, 0.1));
    (rig, names)
}

fn count(rig: &Rig, names: &[String], is_counted: impl Fn(InstanceState) -> bool) -> usize {
    names.iter().flat_map(|name| rig.instances(name)).filter(|(_, found)| is_counted(found.state)).count()
}

#[test]
fn spares_that_need_cpu_to_boot_take_turns() {
    let (mut rig, names) = twelve_in_want_of_spares(0.2);
    rig.within(100.0, |rig| {
        assert!(count(rig, &names, |state| state == InstanceState::Starting) <= 2, "{}", rig.describe());
        count(rig, &names, |state| state != InstanceState::Starting) == 24
    });
}

#[test]
fn spares_that_only_wait_while_they_boot_hold_up_no_others() {
    let (mut rig, names) = twelve_in_want_of_spares(0.0);
    rig.within(25.0, |rig| count(rig, &names, |state| state != InstanceState::Starting) == 24);
}

#[test]
fn a_spare_that_is_needed_does_not_wait_for_its_turn() {
    let (mut rig, names) = twelve_in_want_of_spares(0.2);
    rig.run(6.0);
    let waiting = names.iter().find(|name| rig.instances(name).len() == 1).unwrap();
    names.iter().for_each(|name| rig.load(name, if name == waiting { 1.2 } else { 0.01 }));
    rig.within(1.5, |rig| rig.instances(waiting).len() == 2);
}

#[test]
fn a_spare_that_must_relieve_a_drained_node_does_not_wait_for_its_turn() {
    for minimum in [0, 1] {
        let (mut rig, names) = twelve_in_want_of_spares(0.2);
        names.iter().for_each(|name| rig.edit(name, |app| app.spec.min_instances = minimum));
        let waiting = &names[0];
        rig.load(waiting, 0.001);
        rig.run(6.0);
        let node = rig.instances(waiting)[0].0;
        assert_eq!(rig.instances(waiting).len(), 1);
        rig.drain(node, Some(Drain { force: false }));
        rig.within(1.5, |rig| rig.instances(waiting).len() == 2);
    }
}

#[test]
fn starts_and_stops_cease_under_noise() {
    for seed in 0..3 {
        let mut rig = Rig::seeded(seed, &[(2.0, 2000); 6], 1);
        let names: Vec<_> = (0..9).map(|index| format!("app{index}")).collect();
        for name in &names {
            rig.apply(app(name, 1.0, 600)).noise = 0.05;
        }
        let wander = |rig: &mut Rig, steps| {
            for _ in 0..steps {
                for (index, name) in names.iter().enumerate() {
                    let drift = rand::RngExt::random_range(&mut rig.rng, 0.95..1.05);
                    rig.load(name, 0.24 * (index + 1) as f64 * drift);
                }
                rig.run(10.0);
            }
        };
        wander(&mut rig, 12);
        let settled = rig.starts_and_stops();
        wander(&mut rig, 30);
        assert_eq!(rig.starts_and_stops(), settled);
        assert!(names.iter().all(|name| rig.served(name) > 0.0));
    }
}
