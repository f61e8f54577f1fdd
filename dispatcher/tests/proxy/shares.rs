//! Requests follow shares and rates, and are counted.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bourse_dispatcher::Limits;
use bourse_protocol::{Priority, Route, Rps, Target, Worth};
use futures::future::join_all;
use http::Response;
use tokio::sync::Semaphore;

use crate::support::*;

#[tokio::test]
async fn traffic_is_within_a_point_of_the_shares() {
    let backends = [Backend::named("a").await, Backend::named("b").await, Backend::named("c").await];
    let shares = [0.55, 0.35, 0.1];
    let dispatcher = Dispatcher::start(route(backends.iter().zip(shares).map(|(b, share)| b.target(share))));
    join_all((0..100).map(async |_| {
        let mut client = dispatcher.connect().await;
        for _ in 0..100 {
            assert_eq!(client.get("/").await.status, 200);
        }
    }))
    .await;

    let traffic = dispatcher.routes.take_traffic().remove(0);
    assert_eq!((traffic.arrived, traffic.refused), (10_000.0, 0.0));
    for ((backend, share), counted) in backends.iter().zip(shares).zip(traffic.instances) {
        assert!((backend.requests() as f64 / 10_000.0 - share).abs() < 0.01);
        assert_eq!((counted.instance, counted.completed), (backend.id(), backend.requests() as f64));
    }
}

#[tokio::test]
async fn a_small_share_survives_frequent_refreshes() {
    let (large, small) = (Backend::named("large").await, Backend::named("small").await);
    let table = || route([large.target(0.99), small.target(0.01)]);
    let dispatcher = Dispatcher::start(table());
    let mut client = dispatcher.connect().await;
    for sent in 0..1000 {
        if sent % 10 == 0 {
            dispatcher.set(table());
        }
        client.get("/").await;
    }
    assert_eq!(small.requests(), 10);
}

#[tokio::test]
async fn a_spare_takes_what_the_holder_cannot_before_anything_is_shed() {
    let (holder, spare) = (Backend::named("holder").await, Backend::named("spare").await);
    let limited = |backend: &Backend, share| Target { rate: Some(Rps(0.001)), ..backend.target(share) };
    let dispatcher = Dispatcher::start(route([limited(&holder, 1.0), limited(&spare, 0.0)]));
    let mut client = dispatcher.connect().await;
    for expected in ["holder", "holder", "spare", "spare"] {
        assert_eq!(client.get("/").await.text, expected);
    }
    let shed = client.get("/").await;
    assert_eq!((shed.status, shed.headers["retry-after"].to_str().unwrap()), (503, "1"));
    let traffic = dispatcher.routes.take_traffic().remove(0);
    assert_eq!((traffic.arrived, traffic.refused), (5.0, 1.0));
}

#[tokio::test]
async fn three_dispatchers_together_keep_to_an_instances_rate() {
    let backend = Backend::named("small").await;
    let began = Instant::now();
    let third = || route([Target { rate: Some(Rps(20.0)), ..backend.target(1.0) }]);
    join_all((0..3).map(async |_| {
        let dispatcher = Dispatcher::start(third());
        let mut client = dispatcher.connect().await;
        let mut served = 0;
        while served < 40 {
            dispatcher.set(third());
            served += usize::from(client.get("/").await.status == 200);
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }))
    .await;
    assert!(backend.requests() as f64 <= 60.0 * (began.elapsed().as_secs_f64() + 0.5));
}

#[tokio::test]
async fn an_instance_is_in_use_until_its_last_request_ends() {
    let gate = Arc::new(Semaphore::new(0));
    let opened = gate.clone();
    let old = Backend::http(move |_| {
        let gate = opened.clone();
        async move { Response::new(full(gate.acquire().await.map(|_| "old").unwrap())) }
    })
    .await;
    let dispatcher = Dispatcher::start(route([old.target(1.0)]));
    let (answer, ()) = tokio::join!(dispatcher.get("/"), async {
        until("the request is with the instance", async || old.requests() == 1).await;
        dispatcher.set(route([]));
        assert!(dispatcher.uses(&old) && dispatcher.uses(&old));
        gate.add_permits(1);
    });
    assert_eq!(answer.text, "old");
    until("the instance is let go", async || !dispatcher.uses(&old)).await;
}

#[tokio::test]
async fn a_crowd_waits_for_the_first_instance_without_flooding_it() {
    static AT_ONCE: AtomicUsize = AtomicUsize::new(0);
    static PEAK: AtomicUsize = AtomicUsize::new(0);
    static ONE_THREAD: Semaphore = Semaphore::const_new(1);
    let backend = Backend::http(|_| async {
        PEAK.fetch_max(AT_ONCE.fetch_add(1, Ordering::Relaxed) + 1, Ordering::Relaxed);
        let _turn = ONE_THREAD.acquire().await;
        tokio::time::sleep(Duration::from_millis(1)).await;
        AT_ONCE.fetch_sub(1, Ordering::Relaxed);
        Response::new(full("ok"))
    })
    .await;
    let limits = balancing(|limits| (limits.wait, limits.length) = (DEADLINE, 1024));
    let dispatcher = Dispatcher::with(Route { expecting: true, ..route([]) }, limits, |_| {});

    let (answers, ()) = tokio::join!(join_all((0..2000).map(|_| dispatcher.get("/"))), async {
        let mut arrived = 0.0;
        until("all have arrived", async || {
            arrived += dispatcher.routes.take_traffic().iter().map(|app| app.arrived).sum::<f64>();
            arrived == 2000.0
        })
        .await;
        assert_eq!(dispatcher.routes.take_traffic()[0].waiting, 1024.0);
        dispatcher.set(route([backend.target(1.0)]));
    });
    let count = |status| answers.iter().filter(|answer| answer.status == status).count();
    assert_eq!((count(200), count(503)), (1024, 976));
    assert!(PEAK.load(Ordering::Relaxed) < 300, "{PEAK:?} at once");
}

#[tokio::test]
async fn when_all_queues_are_full_the_lowest_priority_is_shed() {
    let backend = Backend::named("ok").await;
    let starting = |name, priority, targets: Vec<Target>| Route {
        expecting: true,
        ..route_of(name, targets, |spec| spec.worth = Worth::Priority(Priority(priority)))
    };
    let limits = Limits { waiting: 10, ..Limits::default() };
    let dispatcher = Dispatcher::with(starting("shop", 10.0, vec![]), limits, |_| {});
    dispatcher.set(starting("blog", 1.0, vec![]));
    let ask =
        async |host| dispatcher.connect().await.ask(http::Request::get("/").header("host", host), "").await.status;

    let (shop, blog) = tokio::join!(join_all((0..10).map(|_| ask("shop.test"))), async {
        let statuses = join_all((0..10).map(|_| ask("blog.test"))).await;
        dispatcher.set(starting("shop", 10.0, vec![backend.target(1.0)]));
        statuses
    });
    assert_eq!((shop, blog), (vec![200; 10], vec![503; 10]));
}

#[tokio::test]
async fn a_request_waits_no_longer_than_its_deadline_and_counts_as_refused() {
    let limits = balancing(|limits| limits.wait = Duration::from_millis(200));
    let dispatcher = Dispatcher::with(route([]), limits, |_| {});
    assert_eq!(dispatcher.get("/").await.status, 503);
    let traffic = dispatcher.routes.take_traffic().remove(0);
    assert_eq!((traffic.arrived, traffic.refused, traffic.waiting), (1.0, 1.0, 0.0));
}
