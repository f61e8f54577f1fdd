//! Draining, the access log and metrics.

use std::time::Duration;

use bourse_dispatcher::{Limits, Proxy, ProxyConfig};
use http::Response;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use crate::support::*;

#[tokio::test]
async fn a_drain_refuses_new_clients_and_finishes_open_requests() {
    static GATE: Semaphore = Semaphore::const_new(0);
    let backend = Backend::http(async |_| Response::new(full(GATE.acquire().await.map(|_| "done").unwrap()))).await;
    let limits = Limits { drain: 2 * DEADLINE, ..Limits::default() };
    let dispatcher = Dispatcher::with(route([backend.target(1.0)]), limits, |_| {});
    let mut client = dispatcher.connect().await;
    let _idle = raw::open(dispatcher.address, "GET / HTTP/1.1\r\nHost: unknown.test\r\n\r\n").await;

    let (answer, ()) = tokio::join!(client.get("/"), async {
        until("the request is open", async || backend.requests() == 1).await;
        let drained = tokio::spawn(dispatcher.proxy.drain());
        until("it stops listening", async || TcpStream::connect(dispatcher.address).await.is_err()).await;
        assert!(!drained.is_finished());
        GATE.add_permits(1);
        tokio::time::timeout(DEADLINE, drained).await.unwrap().unwrap();
    });
    assert_eq!((answer.text.as_str(), answer.headers["connection"].to_str().unwrap()), ("done", "close"));
}

#[tokio::test]
async fn a_drain_has_a_deadline() {
    let backend = Backend::http(|_| std::future::pending()).await;
    let limits = Limits { drain: Duration::from_millis(300), ..Limits::default() };
    let dispatcher = Dispatcher::with(route([backend.target(1.0)]), limits, |_| {});
    let mut stuck = raw::open(dispatcher.address, "GET / HTTP/1.1\r\nHost: shop.test\r\n\r\n").await;
    until("the request is open", async || backend.requests() == 1).await;
    dispatcher.proxy.drain().await;
    assert_eq!(raw::read_rest(&mut stuck).await, "");
}

#[tokio::test]
async fn a_port_that_another_dispatcher_holds_is_an_error() {
    let first = Dispatcher::start(route([]));
    let error = Proxy::start(ProxyConfig::new(first.address), first.routes.clone()).err().unwrap();
    assert!(format!("{error:#}").contains("in use"), "{error:#}");
}

#[tokio::test]
async fn the_log_and_the_metrics_tell_of_each_request() {
    let (backend, folder) = (Backend::named("hello").await, tempfile::tempdir().unwrap());
    let log = folder.path().join("access.log");
    let dispatcher = Dispatcher::with(route([backend.target(1.0)]), Limits::default(), |config| {
        (config.access_log, config.metrics) = (Some(log.clone()), Some(any_port()));
    });
    let mut client = dispatcher.connect().await;
    client.get("/a\"b?token=secret").await;
    client.ask(http::Request::get("/").header("host", "unknown.test"), "").await;

    let metrics = Client::connect(dispatcher.proxy.metrics.unwrap()).await.get("/metrics").await.text;
    for line in [
        r#"bourse_requests_total{app="shop"} 1"#,
        r#"bourse_refused_total{app="shop"} 0"#,
        r#"bourse_instances{app="shop"} 1"#,
        r#"bourse_reply_seconds_count{app="shop"} 1"#,
        r#"bourse_own_replies_total{reason="unknown_host"} 1"#,
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line} in {metrics}");
    }

    drop(client);
    dispatcher.proxy.drain().await;
    let lines = std::fs::read_to_string(log).unwrap();
    let pick = |line: Value| json!(["client", "path", "status", "app", "instance"].map(|key| &line[key]));
    let picked: Vec<_> = lines.lines().map(|line| pick(serde_json::from_str(line).unwrap())).collect();
    let served = json!(["127.0.0.1", "/a\"b", 200, "shop", backend.address]);
    assert_eq!(picked, [served, json!(["127.0.0.1", "/", 404, null, null])]);
    assert!(lines.contains(r#""bytes":5,"#) && !lines.contains("secret"));
}
