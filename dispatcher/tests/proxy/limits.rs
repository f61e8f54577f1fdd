//! Clients and instances that take too much or too long.

use std::time::Duration;

use bourse_dispatcher::Limits;
use futures::SinkExt;
use http::Response;
use tokio::io::AsyncWriteExt;

use crate::support::*;

const SHORT: Duration = Duration::from_millis(400);
const NEVER: Duration = Duration::from_secs(3600);
const GET: &str = "GET / HTTP/1.1\r\nHost: shop.test\r\n";

fn patient() -> Limits {
    Limits { head: NEVER, idle: NEVER, stall: NEVER, reply: NEVER, ..Limits::default() }
}

#[tokio::test]
async fn a_head_that_is_too_large_is_refused() {
    let backend = Backend::named("ok").await;
    let dispatcher = Dispatcher::start(route([backend.target(1.0)]));
    let status = async |headers: String| {
        raw::exchange(dispatcher.address, &format!("{GET}Connection: close\r\n{headers}\r\n")).await[9..12].to_owned()
    };
    assert_eq!(status(format!("Cookie: {}\r\n", "x".repeat(60_000))).await, "200");
    assert_eq!(status(format!("Cookie: {}\r\n", "x".repeat(70_000))).await, "431");
    assert_eq!(status("A: b\r\n".repeat(200)).await, "431");
}

#[tokio::test]
async fn a_head_that_trickles_in_is_cut_off() {
    let dispatcher = Dispatcher::with(route([]), Limits { head: SHORT, ..patient() }, |_| {});
    let mut stream = raw::open(dispatcher.address, &format!("{GET}X-Slow: ")).await;
    until("it is cut off", async || stream.write_all(b"x").await.is_err()).await;
}

#[tokio::test]
async fn an_idle_connection_works_after_a_rest_and_is_closed_in_the_end() {
    let backend = Backend::named("ok").await;
    let dispatcher = Dispatcher::with(route([backend.target(1.0)]), patient(), |_| {});
    let mut client = dispatcher.connect().await;
    for _ in 0..2 {
        assert_eq!(client.get("/").await.text, "ok");
        tokio::time::sleep(Duration::from_millis(1600)).await;
    }
    assert_eq!(client.get("/").await.text, "ok");

    let dispatcher = Dispatcher::with(route([backend.target(1.0)]), Limits { idle: SHORT, ..patient() }, |_| {});
    assert!(raw::exchange(dispatcher.address, &format!("{GET}\r\n")).await.ends_with("ok"));
}

#[tokio::test]
async fn a_body_that_stalls_is_cut_off() {
    let backend = Backend::mirror().await;
    let dispatcher = Dispatcher::with(route([backend.target(1.0)]), Limits { stall: SHORT, ..patient() }, |_| {});
    assert_eq!(raw::exchange(dispatcher.address, &format!("{GET}Content-Length: 9\r\n\r\nhalf")).await, "");
}

#[tokio::test]
async fn a_client_that_takes_no_reply_is_cut_off() {
    let endless = Backend::http(async |request: http::Request<_>| {
        let (mut pieces, body) = channel();
        tokio::spawn(async move { while pieces.send(vec![0; 65_536].into()).await.is_ok() {} });
        let sized = (request.uri() == "/sized").then(|| (http::header::CONTENT_LENGTH, (1_u64 << 40).into()));
        let mut reply = Response::new(body);
        reply.headers_mut().extend::<Option<(_, http::HeaderValue)>>(sized);
        reply
    })
    .await;
    let dispatcher = Dispatcher::with(route([endless.target(1.0)]), Limits { stall: SHORT, ..patient() }, |_| {});
    let _copied = raw::open(dispatcher.address, &format!("{GET}\r\n")).await;
    let _spliced = raw::open(dispatcher.address, "GET /sized HTTP/1.1\r\nHost: shop.test\r\n\r\n").await;
    let socket = tokio::net::TcpStream::connect(dispatcher.address).await.unwrap();
    let (mut http2, connection) = h2::client::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    let _windowed = http2.send_request(http::Request::get("http://shop.test/").body(()).unwrap(), true).unwrap();

    until("all have begun", async || endless.requests() == 3).await;
    dispatcher.set(route([]));
    until("all are cut off", async || !dispatcher.uses(&endless)).await;
}

#[tokio::test]
async fn an_instance_that_never_replies_gets_its_client_a_504() {
    let backend = Backend::http(|_| std::future::pending()).await;
    let dispatcher = Dispatcher::with(route([backend.target(1.0)]), Limits { reply: SHORT, ..patient() }, |_| {});
    assert_eq!(dispatcher.get("/").await.status, 504);
}

#[tokio::test]
async fn idle_connections_make_room_for_new_clients() {
    let backend = Backend::named("ok").await;
    let dispatcher = Dispatcher::with(route([backend.target(1.0)]), Limits { connections: 8, ..patient() }, |_| {});
    let mut idle = Vec::new();
    for _ in 0..30 {
        idle.push(raw::open(dispatcher.address, "GET").await);
    }
    assert_eq!(dispatcher.get("/").await.text, "ok");
    assert_eq!(raw::read_rest(&mut idle[0]).await, "");
}
