//! Minimums, maximums, labels and reservations.

use std::collections::BTreeSet;

use bourse_protocol::{Cause, Cores, Reservation, ZONE_LABEL};
use jiff::Timestamp;

use crate::rig::{Rig, app};

fn label(rig: &mut Rig, node: usize, key: &str, value: &str) {
    rig.nodes[node].config.labels.insert(key.into(), value.into());
    rig.restart(node);
}

fn reservation(from: i64, until: i64, cpu: f64, instances: u32) -> Reservation {
    let at = |second| Timestamp::from_second(second).unwrap();
    Reservation { from: at(from), until: at(until), cpu: Cores(cpu), instances }
}

#[test]
fn a_minimum_is_spread_over_zones_even_if_one_comes_late() {
    let mut rig = Rig::new(&[(1.0, 1000); 6]);
    for (node, zone) in ["a", "a", "a", "a", "b", "c"].into_iter().enumerate() {
        label(&mut rig, node, ZONE_LABEL, zone);
    }
    rig.kill(5);
    let mut shop = app("shop", 1.0, 100);
    shop.spec.min_instances = 3;
    rig.apply(shop);
    rig.within(4.0, |rig| rig.holders("shop").len() == 3 && rig.holders("shop").contains(&4));
    rig.run(100.0);
    rig.restart(5);
    rig.within(5.0, |rig| rig.holders("shop").contains(&5));
}

#[test]
fn a_maximum_holds_through_a_surge_and_when_it_is_lowered() {
    let mut rig = Rig::new(&[(1.0, 1000); 6]);
    let mut shop = app("shop", 1.0, 100);
    shop.spec.max_instances = Some(3);
    rig.apply(shop);
    rig.load("shop", 5.0);
    for _ in 0..300 {
        rig.run(0.1);
        assert!(rig.instances("shop").len() <= 3, "{}", rig.describe());
    }
    assert!(rig.served("shop") > 2.99, "{}", rig.describe());

    rig.edit("shop", |app| app.spec.max_instances = Some(1));
    rig.within(2.0, |rig| rig.instances("shop").len() == 1);
    assert_eq!(rig.failed(), 0.0);
}

#[test]
fn guaranteed_cpu_comes_before_a_higher_priority_and_is_lent_while_idle() {
    let mut rig = Rig::new(&[(1.0, 1000); 2]);
    let mut small = app("small", 1.0, 100);
    small.spec.min_cpu = Cores(0.5);
    rig.apply(small);
    rig.apply(app("large", 100.0, 100));
    rig.load("large", 3.0);
    rig.run(15.0);
    assert!(rig.served("large") > 1.99, "{}", rig.describe());

    rig.load("small", 2.0);
    rig.run(10.0);
    assert!((rig.served("small") - 0.5).abs() < 0.01 && rig.served("large") > 1.49, "{}", rig.describe());
}

#[test]
fn an_idle_application_scales_to_zero_and_a_request_wakes_it() {
    let mut rig = Rig::new(&[(1.0, 1000); 3]);
    let mut shop = app("shop", 1.0, 100);
    shop.spec.min_instances = 0;
    rig.apply(shop);
    rig.run(5.0);
    assert!(rig.instances("shop").is_empty());

    rig.load("shop", 0.5);
    rig.within(2.0, |rig| rig.serves_all("shop"));
    assert_eq!(rig.workload("shop").refused, 0.0);
    rig.run(30.0);
    rig.load("shop", 0.0);
    rig.within(65.0, |rig| rig.instances("shop").is_empty());
}

#[test]
fn an_application_that_is_kept_warm_yields_its_memory_to_any_use() {
    let mut rig = Rig::new(&[(1.0, 1000)]);
    for (name, priority) in [("idle", 50.0), ("used", 1.0)] {
        let mut app = app(name, priority, 600);
        (app.spec.min_instances, app.spec.keep_warm) = (0, name == "idle");
        rig.apply(app);
    }
    rig.run(200.0);
    assert_eq!(rig.holders("idle").len(), 1);
    rig.load("used", 0.1);
    rig.within(3.0, |rig| rig.serves_all("used"));
}

#[test]
fn only_a_node_with_the_label_runs_an_application_that_requires_it() {
    let mut rig = Rig::new(&[(1.0, 1000); 40]);
    label(&mut rig, 17, "gpu", "yes");
    let mut shop = app("shop", 1.0, 100);
    shop.spec.requires.insert("gpu".into(), "yes".into());
    rig.apply(shop);
    rig.load("shop", 2.0);
    rig.within(5.0, |rig| rig.served("shop") > 0.99);
    rig.run(5.0);
    assert_eq!(rig.instances("shop").iter().map(|(node, _)| *node).collect::<Vec<_>>(), [17]);
}

#[test]
fn a_high_priority_joins_a_full_cluster_without_a_cascade() {
    let mut rig = Rig::new(&[(1.0, 1000); 3]);
    for priority in 1..=6 {
        rig.apply(app(&format!("app{priority}"), f64::from(priority), 500));
        rig.load(&format!("app{priority}"), 0.15);
    }
    rig.run(20.0);
    let before = rig.starts_and_stops();

    rig.apply(app("vip", 50.0, 500));
    rig.load("vip", 2.0);
    rig.run(60.0);
    assert_eq!(rig.starts_and_stops() - before, 2, "{}", rig.describe());
    assert!(rig.instances("app1").is_empty() && rig.obstacles("app1").contains(&Cause::NoMemory));
    assert!((2..=6).all(|priority| rig.holders(&format!("app{priority}")).len() == 1));
    let prices = || rig.reports().map(|(_, report)| report.prices);
    assert!(
        prices().any(|prices| prices.core == 50.0) && prices().any(|prices| prices.gib > 50.0),
        "{:?}",
        Vec::from_iter(prices())
    );
}

#[test]
fn a_reservation_is_warm_before_the_surge() {
    let mut rig = Rig::new(&[(1.0, 1000); 5]);
    let mut exam = app("exam", 1.0, 400);
    exam.reservations.push(reservation(300, 600, 2.5, 2));
    rig.apply(exam).start_time = std::time::Duration::from_secs(20);
    rig.apply(app("other", 10.0, 400));
    rig.load("other", 0.3);
    rig.run(170.0);
    assert_eq!(rig.instances("exam").len(), 1);

    rig.run(130.0);
    assert!(rig.holders("exam").into_iter().collect::<BTreeSet<_>>().len() >= 3, "{}", rig.describe());
    rig.load("exam", 2.5);
    rig.within(1.0, |rig| rig.serves_all("exam"));
}
