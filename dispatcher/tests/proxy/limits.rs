//! Clients and instances that take too much or too long.

use std::time::Duration;

use bourse_dispatcher::Limits;
use futures::SinkExt;
use http::{Request, Response};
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
async fn a_body_that_trickles_is_cut_off_and_one_that_keeps_up_is_not() {
    let backend = Backend::mirror().await;
    let limits = Limits { stall: Duration::from_secs(2), ..patient() };
    let dispatcher = Dispatcher::with(route([backend.target(1.0)]), limits, |_| {});
    let head = format!("{GET}Connection: close\r\nTransfer-Encoding: chunked\r\n\r\n");
    let (mut slow, mut steady) =
        (raw::open(dispatcher.address, &head).await, raw::open(dispatcher.address, &head).await);
    let mut client = http2(dispatcher.address).await;
    let (_reply, mut stream) =
        client.send_request(Request::post("http://shop.test/").body(()).unwrap(), false).unwrap();
    until("both slow ones are cut off", async || {
        steady.write_all(format!("400\r\n{}\r\n", "x".repeat(0x400)).as_bytes()).await.unwrap();
        tokio::time::sleep(Duration::from_millis(100)).await;
        slow.write_all(b"1\r\nx\r\n").await.is_err() & stream.send_data("x".into(), false).is_err()
    })
    .await;
    steady.write_all(b"0\r\n\r\n").await.unwrap();
    assert!(raw::read_rest(&mut steady).await.starts_with("HTTP/1.1 200"));
}

async fn endless() -> Backend {
    Backend::http(async |request: Request<_>| {
        let (mut pieces, body) = channel();
        tokio::spawn(async move { while pieces.send(vec![0; 65_536].into()).await.is_ok() {} });
        let sized = (request.uri() == "/sized").then(|| (http::header::CONTENT_LENGTH, (1_u64 << 40).into()));
        let mut reply = Response::new(body);
        reply.headers_mut().extend::<Option<(_, http::HeaderValue)>>(sized);
        reply
    })
    .await
}

#[tokio::test]
async fn past_the_cap_on_memory_the_connections_that_hold_most_are_closed() {
    // A small reply is taken whole from its instance, and then only the client's connection holds it.
    let small = Backend::http(async |_| Response::new(full(vec![0; 20_000]))).await;
    for backend in [endless().await, small] {
        let limits = Limits { memory: 1 << 20, ..patient() };
        let dispatcher = Dispatcher::with(route([backend.target(1.0)]), limits, |config| {
            config.threads = std::num::NonZeroUsize::MIN;
        });
        let stall = async |streams| {
            let socket = tokio::net::TcpStream::connect(dispatcher.address).await.unwrap();
            let handshake = h2::client::Builder::new().initial_window_size(1).handshake::<_, &[u8]>(socket);
            let (mut client, connection) = handshake.await.unwrap();
            let get = |_| client.send_request(Request::get("http://shop.test/").body(()).unwrap(), true).unwrap();
            ((0..streams).map(get).collect::<Vec<_>>(), tokio::spawn(connection))
        };
        let ((mut modest, _), (_replies, greedy)) = (stall(1).await, stall(100).await);
        until("the greedy one is closed", async || greedy.is_finished()).await;
        let mut body = modest.remove(0).0.await.unwrap().into_body();
        for _ in 0..3 {
            let piece = body.data().await.unwrap().unwrap();
            body.flow_control().release_capacity(piece.len()).unwrap();
        }
    }
}

#[tokio::test]
async fn a_client_that_takes_no_reply_is_cut_off() {
    let endless = endless().await;
    let dispatcher = Dispatcher::with(route([endless.target(1.0)]), Limits { stall: SHORT, ..patient() }, |_| {});
    let _copied = raw::open(dispatcher.address, &format!("{GET}\r\n")).await;
    let _spliced = raw::open(dispatcher.address, "GET /sized HTTP/1.1\r\nHost: shop.test\r\n\r\n").await;
    let mut client = http2(dispatcher.address).await;
    let _windowed = client.send_request(Request::get("http://shop.test/").body(()).unwrap(), true).unwrap();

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

#[tokio::test]
async fn a_stream_with_no_window_is_reset_alone_however_the_others_move() {
    let endless = endless().await;
    let limits = Limits { stall: Duration::from_secs(3), ..patient() };
    let dispatcher = Dispatcher::with(route([endless.target(1.0)]), limits, |_| {});
    let socket = tokio::net::TcpStream::connect(dispatcher.address).await.unwrap();
    let handshake = h2::client::Builder::new().initial_connection_window_size(1 << 20).handshake::<_, &[u8]>(socket);
    let (mut client, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    let mut get = || client.send_request(Request::get("http://shop.test/").body(()).unwrap(), true).unwrap();
    let (_unread, mut paused) = get();
    until("the paused one is reset", async || {
        let mut body = get().0.await.unwrap().into_body();
        let mut taken = 0;
        while taken < 200_000 {
            let piece = body.data().await.unwrap().unwrap();
            body.flow_control().release_capacity(piece.len()).unwrap();
            taken += piece.len();
        }
        futures::poll!(std::future::poll_fn(|cx| paused.poll_reset(cx))).is_ready()
    })
    .await;
    assert_eq!(get().0.await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_tunnel_ends_with_its_instance_although_the_client_stays() {
    let backend = Backend::tcp(async |mut stream| {
        raw::read_head(&mut stream).await;
        drop(stream.write_all(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: chat\r\n\r\nbye").await);
    })
    .await;
    let dispatcher = Dispatcher::with(route([backend.target(1.0)]), patient(), |_| {});
    let mut silent = raw::open(dispatcher.address, &format!("{GET}Connection: upgrade\r\nUpgrade: chat\r\n\r\n")).await;
    assert!(raw::read_rest(&mut silent).await.ends_with("bye"));
    dispatcher.set(route([]));
    until("the instance is free", async || !dispatcher.uses(&backend)).await;
}
