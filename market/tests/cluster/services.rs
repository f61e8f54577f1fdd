//! Services on demand. The rig itself checks that nothing starts before what it needs, or overfills a node.

use bourse_market::InstanceEvent;
use bourse_protocol::{App, Cause, Listen, Mib, Revision, ServiceReport};

use crate::rig::{Rig, app, name};

fn needing(mut app: App, services: &[&str]) -> App {
    app.spec.needs = services.iter().copied().map(name).collect();
    app
}

fn service(service: &str, memory: u64, needs: &[&str]) -> App {
    let mut service = needing(app(service, 1.0, memory), needs);
    service.spec.service = Some(Listen::Loopback);
    service
}

/// All that runs on a node, in order of name.
fn running(rig: &Rig, node: usize) -> Vec<&str> {
    let mut names: Vec<_> = rig.nodes[node].guests.values().map(|guest| guest.app.name.as_str()).collect();
    names.sort();
    names
}

fn cache(rig: &Rig) -> ServiceReport {
    rig.nodes[0].trader.report(rig.now).services.into_iter().find(|service| service.name == name("cache")).unwrap()
}

/// One node, on which `shop` serves with a `cache`.
fn shop_with_cache(memory: u64) -> Rig {
    let mut rig = Rig::new(&[(1.0, memory)]);
    rig.apply(service("cache", 300, &[]));
    rig.apply(needing(app("shop", 1.0, 100), &["cache"]));
    rig.load("shop", 0.2);
    rig.within(5.0, |rig| rig.serves_all("shop"));
    rig
}

#[test]
fn services_start_in_order_are_shared_and_stop_in_reverse_after_their_last_user() {
    let mut rig = Rig::new(&[(1.0, 1000)]);
    rig.apply(service("cache", 100, &[]));
    rig.apply(service("proxy", 100, &["cache"]));
    rig.run(5.0);
    assert_eq!(running(&rig, 0), [""; 0]);

    rig.apply(needing(app("shop", 1.0, 100), &["proxy"]));
    rig.apply(needing(app("wiki", 1.0, 100), &["cache"]));
    rig.within(5.0, |rig| rig.holders("shop").len() == 1);
    assert_eq!(running(&rig, 0), ["cache", "proxy", "shop", "wiki"]);
    assert_eq!(cache(&rig).users, [name("proxy"), name("wiki")]);

    rig.remove("wiki");
    rig.within(1.0, |rig| running(rig, 0) == ["cache", "proxy", "shop"]);
    rig.workloads.values_mut().for_each(|workload| workload.stop_time = std::time::Duration::from_secs(1));
    rig.remove("shop");
    for left in [&["cache", "proxy"][..], &["cache"], &[]] {
        rig.within(2.0, |rig| running(rig, 0) == left);
    }
    assert_eq!(rig.starts_and_stops(), 8);
}

#[test]
fn a_service_is_part_of_a_bid_and_is_counted_once() {
    let mut rig = shop_with_cache(500);
    rig.apply(service("queue", 50, &[]));
    rig.apply(needing(app("mail", 1.0, 100), &["queue"]));
    rig.run(10.0);
    assert_eq!(running(&rig, 0), ["cache", "shop"]);

    rig.apply(needing(app("wiki", 1.0, 100), &["cache"]));
    rig.within(3.0, |rig| running(rig, 0) == ["cache", "shop", "wiki"]);
}

#[test]
fn a_shared_service_yields_its_memory_only_with_all_its_users() {
    let mut rig = shop_with_cache(500);
    rig.apply(needing(app("wiki", 1.0, 100), &["cache"]));
    rig.within(3.0, |rig| rig.holders("wiki").len() == 1);

    rig.apply(app("bank", 10.0, 200));
    rig.within(5.0, |rig| running(rig, 0) == ["bank"]);
}

#[test]
fn a_newcomer_that_displaces_a_services_only_user_keeps_the_service_running() {
    let mut rig = shop_with_cache(450);
    rig.apply(needing(app("bank", 10.0, 150), &["cache"]));
    rig.within(5.0, |rig| running(rig, 0) == ["bank", "cache"]);
    assert_eq!(rig.nodes[0].starts, 3);
}

#[test]
fn a_failed_service_is_restarted_under_its_users() {
    let mut rig = shop_with_cache(1000);
    rig.nodes[0].crashes = Some(name("cache"));
    rig.within(0.1, |rig| running(rig, 0) == ["shop"]);
    rig.run(60.0);
    assert!(rig.nodes[0].starts < 10 && cache(&rig).failure.is_some() && rig.serves_all("shop"));

    rig.nodes[0].crashes = None;
    rig.within(120.0, |rig| cache(rig).failure.is_none() && running(rig, 0) == ["cache", "shop"]);
}

#[test]
fn an_application_goes_elsewhere_if_its_service_cannot_start() {
    for seed in 0..4 {
        let mut rig = Rig::seeded(seed, &[(1.0, 1000); 2], 1);
        rig.nodes[0].crashes = Some(name("cache"));
        rig.apply(service("cache", 300, &[]));
        rig.apply(needing(app("shop", 1.0, 100), &["cache"]));
        rig.within(60.0, |rig| rig.holders("shop") == [1]);
    }
    let mut rig = Rig::new(&[(1.0, 1000)]);
    rig.apply(service("cache", 300, &[])).broken = Some(Revision(1));
    rig.apply(needing(app("shop", 1.0, 100), &["cache"]));
    let blames = |cause: &Cause| matches!(cause, Cause::Failing { detail, .. } if detail.contains("`cache` failed"));
    rig.within(3.0, |rig| rig.obstacles("shop").iter().any(blames));
}

#[test]
fn a_service_is_replaced_under_its_users_and_a_broken_one_is_given_up() {
    let mut rig = shop_with_cache(400);
    let is_at = |rig: &Rig, revision| cache(rig).revision == Revision(revision) && cache(rig).address.is_some();
    rig.edit("cache", |cache| cache.revision = Revision(2));
    rig.within(2.0, |rig| is_at(rig, 2));
    assert_eq!(rig.nodes[0].starts, 3);

    rig.workload("cache").broken = Some(Revision(3));
    rig.edit("cache", |cache| cache.revision = Revision(3));
    rig.within(6.0, |rig| cache(rig).reverted && is_at(rig, 2));
    rig.run(600.0);
    assert!(cache(&rig).reverted && rig.serves_all("shop"));
    assert_eq!((rig.nodes[0].starts, rig.failed()), (6, 0.0));
}

#[test]
fn an_update_to_another_service_finishes_with_no_room_for_both() {
    let mut rig = shop_with_cache(550);
    rig.apply(service("store", 300, &[]));
    rig.edit("shop", |shop| (shop.revision, shop.spec.needs) = (Revision(2), [name("store")].into()));
    rig.within(5.0, |rig| running(rig, 0) == ["shop", "store"] && rig.serves_all("shop"));
}

#[test]
fn an_update_whose_new_service_cannot_start_is_rolled_back() {
    let mut rig = shop_with_cache(1000);
    rig.apply(service("store", 300, &[])).broken = Some(Revision(1));
    rig.update("shop", 2, |shop| shop.spec.needs = [name("store")].into());
    rig.within(10.0, |rig| {
        assert!(rig.serves_all("shop"));
        rig.app("shop").rejection.is_some() && running(rig, 0) == ["cache", "shop"]
    });
}

#[test]
fn a_restarted_daemon_adopts_its_services() {
    let mut rig = shop_with_cache(1000);
    rig.restart(0);
    rig.run(10.0);
    assert_eq!((rig.starts_and_stops(), cache(&rig).users), (2, vec![name("shop")]));
}

#[test]
fn a_kill_for_lack_of_memory_is_reported_for_an_hour() {
    let mut rig = shop_with_cache(1000);
    let (now, node) = (rig.now, &mut rig.nodes[0]);
    for id in std::mem::take(&mut node.guests).into_keys() {
        node.trader.handle_instance(now, id, InstanceEvent::OutOfMemory { limit: Mib(100) });
        node.trader.handle_instance(now, id, InstanceEvent::Ended { detail: String::new() });
    }
    let kills = |rig: &Rig| rig.nodes[0].trader.report(rig.now).memory_kills.len();
    rig.run(3500.0);
    assert!(kills(&rig) == 2 && rig.serves_all("shop"));
    rig.run(200.0);
    assert_eq!(kills(&rig), 0);
}
