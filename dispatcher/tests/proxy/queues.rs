//! Requests that wait, clients that give up, and instances that are only busy.

use std::sync::Arc;
use std::time::Duration;

use bourse_protocol::{InFlight, MemberId, Route, Sequence, Shortage};
use futures::future::join_all;
use http::{Request, Response};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Semaphore;

use crate::support::*;

const GET: &str = "GET / HTTP/1.1\r\nHost: shop.test\r\n\r\n";

/// It answers one thing at a time, probes too. `/slow` takes 3 s.
async fn one_thread() -> Backend {
    let thread = Arc::new(Semaphore::new(1));
    Backend::http(move |request: Request<_>| {
        let (thread, is_slow) = (thread.clone(), request.uri() == "/slow");
        async move {
            let _turn = thread.acquire().await;
            tokio::time::sleep(Duration::from_millis(if is_slow { 3000 } else { 5 })).await;
            Response::new(full("ok"))
        }
    })
    .await
}

#[tokio::test]
async fn a_slow_request_that_holds_up_the_probes_runs_once() {
    let backends = [one_thread().await, one_thread().await, one_thread().await];
    let dispatcher = Dispatcher::start(route(backends.iter().map(|backend| backend.target(1.0 / 3.0))));
    assert_eq!(dispatcher.get("/slow").await.text, "ok");
    assert_eq!(backends.iter().map(Backend::requests).sum::<usize>(), 1);
    assert_eq!(dispatcher.metric("bourse_ejected_instances").await, 0.0);
}

#[tokio::test]
async fn a_spare_takes_what_would_wait_behind_a_busy_holder() {
    let holder = Backend::http(|_| std::future::pending()).await;
    let spare = Backend::named("spare").await;
    let dispatcher = Dispatcher::start(route([holder.target(1.0), spare.target(0.0)]));
    let _stuck = raw::open(dispatcher.address, GET).await;
    until("the holder is busy", async || holder.requests() == 1).await;
    assert_eq!(dispatcher.get("/").await.text, "spare");
}

#[tokio::test]
async fn an_instance_that_is_busy_with_another_dispatchers_request_is_passed_over() {
    let holder = Backend::http(async |request: Request<_>| {
        if request.uri() == "/" {
            std::future::pending::<()>().await;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
        Response::new(full("holder"))
    })
    .await;
    let spare = Backend::named("spare").await;
    let table = || route([holder.target(1.0), spare.target(0.0)]);
    let (first, second) = (Dispatcher::start(table()), Dispatcher::start(table()));
    let _stuck = raw::open(first.address, GET).await;
    let apps = first.routes.changed_in_flight().await;
    assert_eq!(apps[0].1, [(holder.id(), 1)]);

    assert_eq!(second.get("/quick").await.text, "holder");
    let mut count = 0;
    until("it is passed over", async || {
        count += 1;
        let in_flight = InFlight { sequence: Sequence { boot: 1, count }, apps: apps.clone() };
        second.routes.handle_in_flight(MemberId(1), &in_flight);
        second.get("/quick").await.text == "spare"
    })
    .await;
}

#[tokio::test]
async fn a_wait_is_reported_with_its_cause_and_with_who_gave_up() {
    let backend = Backend::named("ok").await;
    let dispatcher = Dispatcher::start(Route { expecting: true, ..route([]) });
    let waiting = || dispatcher.routes.recent(&"shop".parse().unwrap()).1.unwrap_or_default();
    let (answers, ()) = tokio::join!(join_all((0..3).map(|_| dispatcher.get("/"))), async {
        let impatient = raw::open(dispatcher.address, GET).await;
        until("all wait", async || waiting().queued == 4).await;
        drop(impatient);
        until("one has left", async || waiting().queued == 3).await;
        let waited = "bourse_waited_seconds_total{app=\"shop\",cause=\"start\"}";
        until("they have waited a while", async || dispatcher.metric(waited).await > 2.0).await;
        dispatcher.set(route([backend.target(1.0)]));
    });
    assert!(answers.iter().all(|answer| answer.status == 200) && backend.requests() == 3);

    let waiting = waiting();
    assert_eq!((waiting.queued, waiting.cause), (0, Some(Shortage::Start)));
    assert!(waiting.p50_ms > 300.0, "{waiting:?}");
    assert_eq!(dispatcher.metric("bourse_gave_up_total").await, 1.0);
    assert_eq!(dispatcher.metric("bourse_queue_seconds_count").await, 4.0);
}

#[tokio::test]
async fn an_instance_hears_that_a_client_left_and_is_busy_until_it_replies() {
    static TOLD: Semaphore = Semaphore::const_new(0);
    static FINISH: Semaphore = Semaphore::const_new(0);
    let holder = Backend::tcp(async |mut stream| {
        if raw::read_head(&mut stream).await.is_some_and(|head| head.starts_with("GET")) {
            TOLD.add_permits(1);
            assert_eq!(stream.read(&mut [0]).await.unwrap(), 0);
            TOLD.add_permits(1);
            FINISH.acquire().await.unwrap().forget();
        }
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").await.unwrap();
    })
    .await;
    let spare = Backend::named("spare").await;
    let dispatcher = Dispatcher::start(route([holder.target(1.0), spare.target(0.0)]));
    let impatient = raw::open(dispatcher.address, GET).await;
    TOLD.acquire().await.unwrap().forget();
    drop(impatient);
    TOLD.acquire().await.unwrap().forget();

    assert_eq!(dispatcher.get("/").await.text, "spare");
    assert_eq!(dispatcher.routes.take_traffic()[0].abandoned, 1.0);
    FINISH.add_permits(1);
    until("its work is counted", async || {
        let mut counted = dispatcher.routes.take_traffic().into_iter().flat_map(|app| app.instances);
        counted.any(|counted| counted.instance == holder.id() && counted.completed == 1.0)
    })
    .await;
}
