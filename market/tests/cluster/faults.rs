//! A network that loses, delays and repeats messages, and splits.
//!
//! The rig itself checks at every start and resize that no node is overfilled, and of every route that its shares add
//! up to 1.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::rig::{Network, Rig, app, name};

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Default::default()
    })]

    #[test]
    fn bad_delivery_overfills_no_node_fails_no_request_and_is_repaired(
        seed: u64,
        dispatchers in 1..3_usize,
        (loss, repeats, jitter) in (0.0..0.3, 0.0..0.3, 0..1500_u64),
        apps in prop::collection::vec((1.0..10.0, 100..700_u64, prop::array::uniform4(0.0..2.0)), 2..6),
    ) {
        let mut rig = Rig::seeded(seed, &[(1.0, 1000), (2.0, 1500), (1.0, 2000), (0.5, 1000)], dispatchers);
        rig.network = Network { loss, repeats, jitter: Duration::from_millis(jitter), ..Network::default() };
        let names: Vec<_> = (0..apps.len()).map(|index| format!("app{index}")).collect();
        for (name, (priority, memory, _)) in names.iter().zip(&apps) {
            rig.apply(app(name, *priority, *memory));
        }
        for step in 0..4 {
            names.iter().zip(&apps).for_each(|(name, (.., loads))| rig.load(name, loads[step]));
            rig.run(8.0);
        }

        rig.network = Network::default();
        names.iter().for_each(|name| rig.load(name, 0.15));
        rig.run(30.0);
        prop_assert!(names.iter().all(|name| rig.serves_all(name)), "{}", rig.describe());
        prop_assert_eq!(rig.failed(), 0.0);
        for app in &names {
            let instances = rig.instances(app);
            let total: f64 = instances.iter().map(|(_, found)| found.weight).sum();
            for target in rig.dispatchers.iter().flat_map(|dispatcher| &dispatcher.routes[&name(app)].targets) {
                let (_, found) = instances.iter().find(|(_, found)| found.id == target.instance).unwrap();
                prop_assert!((target.share - found.weight / total).abs() < 1e-9);
            }
        }
    }
}

#[test]
fn a_share_that_is_sold_whole_fails_no_request_at_a_dispatcher_that_hears_late() {
    let mut rig = Rig::seeded(1, &[(1.0, 1000); 2], 2);
    rig.nodes
        .iter_mut()
        .zip(["old", "new"])
        .for_each(|(node, age)| drop(node.config.labels.insert("age".into(), age.into())));
    (0..2).for_each(|node| rig.restart(node));
    let mut shop = app("shop", 1.0, 100);
    shop.spec.requires.insert("age".into(), "old".into());
    rig.apply(shop);
    rig.load("shop", 0.3);
    rig.run(10.0);

    rig.network.late.insert(rig.dispatchers[1].id, Duration::from_secs(2));
    rig.edit("shop", |app| drop(app.spec.requires.insert("age".into(), "new".into())));
    rig.within(8.0, |rig| {
        assert!(rig.serves_all("shop"), "{}", rig.describe());
        rig.nodes[0].guests.is_empty()
    });
    assert_eq!(rig.failed(), 0.0);
}

#[test]
fn each_side_of_a_partition_serves_and_healing_stops_nothing() {
    let mut rig = Rig::seeded(1, &[(1.0, 1000); 4], 2);
    rig.apply(app("shop", 1.0, 400));
    rig.load("shop", 0.3);
    rig.run(10.0);
    rig.network.island = [rig.nodes[0].config.id, rig.nodes[1].config.id, rig.dispatchers[0].id].into();
    rig.announce();
    rig.within(4.0, |rig| rig.holders("shop").len() == 2);

    rig.run(5.0);
    rig.network.island.clear();
    rig.announce();
    for _ in 0..50 {
        rig.run(0.2);
        assert!(rig.serves_all("shop"));
    }
    assert!(rig.nodes.iter().all(|node| node.stops == 0));
    assert!(rig.dispatchers.iter().all(|dispatcher| dispatcher.routes[&name("shop")].targets.len() == 2));
}

#[test]
fn a_dispatcher_that_loses_the_mesh_keeps_its_routes() {
    let mut rig = Rig::new(&[(1.0, 1000); 3]);
    rig.apply(app("shop", 1.0, 400));
    rig.load("shop", 1.5);
    rig.run(10.0);
    rig.network.island = [rig.dispatchers[0].id].into();
    rig.announce();
    rig.run(200.0);
    assert!(rig.serves_all("shop"));

    let dispatcher = &mut rig.dispatchers[0];
    let last_routes = std::mem::take(&mut dispatcher.routes).into_values().collect();
    dispatcher.router = bourse_market::Router::new(rig.now, dispatcher.id, 2, last_routes);
    rig.announce();
    rig.run(10.0);
    assert!(rig.serves_all("shop") && rig.failed() == 0.0);
}
