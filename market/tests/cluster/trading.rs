//! Who gets the CPU and the memory.

use bourse_protocol::{Cause, Priority, Worth};

use crate::rig::{Rig, app, name};

#[test]
fn a_surge_is_sold_in_parts_and_a_buyer_unloads_a_cheaper_application() {
    let mut rig = Rig::new(&[(1.0, 1000); 3]);
    rig.apply(app("shop", 10.0, 600));
    rig.load("shop", 0.3);
    let mut cheap = app("cheap", 1.0, 600);
    cheap.spec.min_instances = 0;
    rig.apply(cheap);
    rig.load("cheap", 0.2);
    rig.within(6.0, |rig| rig.serves_all("shop") && rig.serves_all("cheap"));
    rig.run(5.0);

    rig.load("shop", 2.7);
    rig.within(4.0, |rig| rig.serves_all("shop"));
    assert_eq!(rig.holders("shop").len(), 3);
    assert!(rig.instances("cheap").is_empty());
    assert_eq!(rig.failed(), 0.0);
}

#[test]
fn a_surge_starts_an_instance_within_a_second() {
    let mut rig = Rig::new(&[(1.0, 1000); 3]);
    rig.apply(app("shop", 1.0, 600)).noise = 0.1;
    rig.load("shop", 0.35);
    rig.run(20.0);
    assert_eq!(rig.instances("shop").len(), 1);

    rig.load("shop", 1.05);
    rig.within(0.6, |rig| rig.instances("shop").len() > 1);
}

#[test]
fn raising_a_starved_priority_wins_the_capacity() {
    let mut rig = Rig::new(&[(0.3, 1000); 3]);
    for (name, priority) in [("rich", 5.0), ("poor", 1.0)] {
        rig.apply(app(name, priority, 100));
        rig.load(name, 1.2);
    }
    rig.run(15.0);
    assert!(rig.served("rich") > 0.89 && rig.served("poor") < 0.01, "{}", rig.describe());
    assert!(rig.obstacles("poor").contains(&Cause::Outbid { by: name("rich") }));

    rig.edit("poor", |app| app.priority = Some(Priority(20.0)));
    rig.within(2.0, |rig| rig.served("poor") > 0.89);
}

#[test]
fn a_value_for_each_request_favours_the_cheaper_request() {
    let mut rig = Rig::new(&[(1.0, 1000)]);
    for (name, value, cost) in [("heavy", 3.0, 0.02), ("light", 1.0, 0.002)] {
        let mut app = app(name, 1.0, 100);
        app.spec.worth = Worth::PerRequest(value);
        rig.apply(app).cost = cost;
        rig.load(name, 0.8);
    }
    rig.run(10.0);
    assert!(rig.serves_all("light") && (rig.served("heavy") - 0.2).abs() < 0.01, "{}", rig.describe());
}

#[test]
fn an_idle_instance_stays_warm_until_its_memory_is_wanted() {
    let mut rig = Rig::new(&[(1.0, 1000); 2]);
    rig.apply(app("shop", 1.0, 600));
    rig.load("shop", 1.5);
    rig.within(8.0, |rig| rig.serves_all("shop") && rig.holders("shop").len() == 2);
    rig.load("shop", 0.0);
    rig.run(300.0);
    assert_eq!(rig.instances("shop").len(), 2);

    rig.apply(app("wiki", 1.0, 600));
    rig.within(4.0, |rig| rig.holders("wiki").len() == 1);
    assert_eq!(rig.instances("shop").len(), 1);
}

#[test]
fn three_dispatchers_together_respect_one_limit() {
    let mut rig = Rig::seeded(1, &[(0.5, 1000)], 3);
    rig.apply(app("shop", 1.0, 100));
    rig.load("shop", 2.0);
    rig.run(10.0);
    let admitted: f64 = rig.dispatchers.iter().map(|d| d.routes[&name("shop")].targets[0].rate.unwrap().0).sum();
    assert!((admitted - 50.0).abs() < 1.0, "{admitted}");
}

#[test]
fn cpu_at_boot_and_at_rest_is_not_the_cost_of_a_request() {
    let mut rig = Rig::new(&[(1.0, 1000); 3]);
    let workload = rig.apply(app("shop", 1.0, 100));
    (workload.boot_cpu, workload.idle_cpu) = (1.0, 0.05);
    rig.run(6.0);
    rig.load("shop", 0.1);
    rig.run(60.0);
    let cost = rig.instances("shop")[0].1.cpu_ms_per_request.unwrap();
    assert!((cost - 10.0).abs() < 0.5, "{cost}");
    assert_eq!(rig.starts_and_stops(), 1);
}

#[test]
fn an_idle_cluster_is_nearly_silent() {
    let mut rig = Rig::new(&[(1.0, 1000); 5]);
    for name in ["a", "b", "c", "d", "e"] {
        rig.apply(app(name, 1.0, 100));
    }
    rig.run(60.0);
    let before = rig.messages;
    rig.run(120.0);
    let rate = (rig.messages - before) as f64 / 120.0 / 5.0;
    assert!(rate < 0.25, "{rate} messages for each node and second");
}
