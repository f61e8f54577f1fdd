//! Instances that fail, and which requests are tried again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use bourse_dispatcher::Limits;
use http::{Request, Response};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::Semaphore;

use crate::support::*;

const OK: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

/// A port that refuses connections, and that nothing else can take.
fn closed_port() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(any_port()).unwrap();
    socket
}

/// Reads a request and hangs up. Also returns how many POSTs it has read.
async fn hanging_up() -> (Backend, Arc<AtomicUsize>) {
    let posts = Arc::new(AtomicUsize::new(0));
    let counter = posts.clone();
    let backend = Backend::tcp(move |mut stream| {
        let posts = counter.clone();
        async move {
            if raw::read_head(&mut stream).await.is_some_and(|head| head.starts_with("POST")) {
                posts.fetch_add(1, Ordering::Relaxed);
            }
        }
    });
    (backend.await, posts)
}

#[tokio::test]
async fn a_connection_that_closes_as_it_is_reused_fails_no_idempotent_request() {
    let backend = Backend::tcp(async |mut stream| {
        if raw::read_head(&mut stream).await.is_some_and(|head| head.starts_with("PUT")) {
            let mut body = [0; 4];
            stream.read_exact(&mut body).await.unwrap();
            assert_eq!(&body, b"body");
        }
        stream.write_all(OK).await.unwrap();
        raw::read_head(&mut stream).await;
    })
    .await;
    let dispatcher = Dispatcher::start(route([backend.target(1.0)]));
    let mut client = dispatcher.connect().await;
    for _ in 0..50 {
        assert_eq!(client.get("/").await.text, "ok");
        assert_eq!(client.ask(request("PUT", "/"), "body").await.text, "ok");
    }
}

#[tokio::test]
async fn a_body_too_large_to_repeat_is_not_risked_on_an_old_connection() {
    const LARGE: usize = 200_000;
    let backend = Backend::tcp(async |mut stream| {
        let mut body = vec![0; LARGE];
        if raw::read_head(&mut stream).await.is_some_and(|head| head.starts_with("PUT")) {
            stream.read_exact(&mut body).await.unwrap();
        }
        stream.write_all(OK).await.unwrap();
        drop(stream.read_exact(&mut body).await);
    })
    .await;
    let limits = Limits { head: Duration::from_secs(1), ..Limits::default() };
    let dispatcher = Dispatcher::with(route([backend.target(1.0)]), limits, |config| {
        config.threads = std::num::NonZeroUsize::MIN;
    });
    assert_eq!(dispatcher.get("/").await.text, "ok");
    // By the time that this is cut off, a second has passed on the worker's own clock.
    raw::exchange(dispatcher.address, "GET").await;
    assert_eq!(dispatcher.connect().await.ask(request("PUT", "/"), &"x".repeat(LARGE)).await.text, "ok");
}

#[tokio::test]
async fn a_post_is_not_lost_on_a_connection_that_closed_while_idle() {
    static CLOSE: Semaphore = Semaphore::const_new(0);
    static CLOSED: Semaphore = Semaphore::const_new(0);
    let backend = Backend::tcp(async |mut stream| {
        raw::read_head(&mut stream).await;
        stream.write_all(OK).await.unwrap();
        CLOSE.acquire().await.unwrap().forget();
        drop(stream);
        CLOSED.add_permits(1);
    })
    .await;
    let dispatcher = Dispatcher::start(route([backend.target(1.0)]));
    let mut client = dispatcher.connect().await;
    assert_eq!(client.get("/").await.text, "ok");
    CLOSE.add_permits(1);
    CLOSED.acquire().await.unwrap().forget();
    // A reply that needs no instance shows that the worker has looked at its sockets since.
    assert_eq!(client.ask(Request::get("/").header("host", "unknown.test"), "").await.status, 404);
    assert_eq!(client.ask(request("POST", "/"), "").await.text, "ok");
}

#[tokio::test]
async fn a_post_that_was_read_is_seen_once() {
    let ((broken, posts), good) = (hanging_up().await, Backend::mirror().await);
    let dispatcher = Dispatcher::start(route([broken.target(1.0), good.target(0.0)]));
    assert_eq!(dispatcher.connect().await.ask(request("POST", "/"), "order").await.status, 502);
    assert_eq!((posts.load(Ordering::Relaxed), good.requests()), (1, 0));
    assert_eq!(dispatcher.routes.take_traffic()[0].instances[0].errors, 1.0);
    assert_eq!(dispatcher.get("/").await.status, 200);
}

#[tokio::test]
async fn a_post_that_was_never_sent_goes_elsewhere() {
    let (closed, good) = (closed_port(), Backend::mirror().await);
    let dispatcher = Dispatcher::start(route([target(closed.local_addr().unwrap(), 1.0), good.target(0.0)]));
    let order = "x".repeat(200_000);
    assert!(dispatcher.connect().await.ask(request("POST", "/"), &order).await.text.ends_with(&order));
    assert_eq!(dispatcher.routes.take_traffic()[0].arrived, 1.0);
}

#[tokio::test]
async fn requests_wait_for_a_new_instance_when_the_only_one_is_dead() {
    let (closed, new) = (closed_port(), Backend::named("new").await);
    let limits = balancing(|limits| limits.wait = DEADLINE);
    let dispatcher = Dispatcher::with(route([target(closed.local_addr().unwrap(), 1.0)]), limits, |_| {});
    let (answer, ()) = tokio::join!(dispatcher.get("/"), async {
        until("it waits", async || dispatcher.routes.take_traffic().iter().any(|app| app.waiting == 1.0)).await;
        dispatcher.set(route([new.target(1.0)]));
    });
    assert_eq!(answer.text, "new");
}

#[tokio::test]
async fn an_instance_that_goes_silent_is_ejected_and_returns_when_healthy() {
    static CUT: AtomicBool = AtomicBool::new(false);
    let flaky = Backend::http(async |_| {
        if CUT.load(Ordering::Relaxed) {
            std::future::pending::<()>().await;
        }
        Response::new(full("flaky"))
    })
    .await;
    let steady = Backend::named("steady").await;
    let dispatcher = Dispatcher::start(route([flaky.target(0.5), steady.target(0.5)]));

    CUT.store(true, Ordering::Relaxed);
    let ask = || raw::open(dispatcher.address, "GET / HTTP/1.1\r\nHost: shop.test\r\n\r\n");
    let one_for_each = [ask().await, ask().await];
    until("it is ejected", async || dispatcher.metric("bourse_ejected_instances").await == 1.0).await;
    for _ in 0..10 {
        assert_eq!(dispatcher.connect().await.ask(request("POST", "/"), "").await.text, "steady");
    }
    assert_eq!(flaky.requests(), 1);

    CUT.store(false, Ordering::Relaxed);
    drop(one_for_each);
    until("it serves again", async || dispatcher.get("/").await.text == "flaky").await;
}

#[tokio::test]
async fn an_instance_whose_packets_are_dropped_loses_even_a_post_to_another() {
    // The kernel drops what it cannot queue for a listener, as a cut link would.
    let full_listener = closed_port().listen(0).unwrap();
    let address = full_listener.local_addr().unwrap();
    let _queued = TcpStream::connect(address).await.unwrap();
    let good = Backend::named("good").await;
    let dispatcher = Dispatcher::start(route([target(address, 1.0), good.target(0.0)]));
    assert_eq!(dispatcher.connect().await.ask(request("POST", "/"), "order").await.text, "good");
}

#[tokio::test]
async fn a_slow_request_on_a_healthy_instance_is_left_alone() {
    let slow = Backend::http(async |request: Request<_>| {
        if request.uri() == "/poll" {
            tokio::time::sleep(Duration::from_secs(3)).await;
        }
        Response::new(full("slow"))
    })
    .await;
    let dispatcher = Dispatcher::start(route([slow.target(1.0)]));
    assert_eq!(dispatcher.get("/poll").await.text, "slow");
    assert_eq!(slow.requests(), 1);
}

#[tokio::test]
async fn an_instance_that_fails_its_health_check_is_ejected_until_it_passes() {
    static SICK: AtomicBool = AtomicBool::new(true);
    let status = || if SICK.load(Ordering::Relaxed) { 500 } else { 200 };
    let sick =
        Backend::http(move |_| async move { Response::builder().status(status()).body(full("sick")).unwrap() }).await;
    let well = Backend::named("well").await;
    let targets = [sick.target(1.0), well.target(0.0)];
    let dispatcher = Dispatcher::start(route_of("shop", targets, |spec| spec.health = Some("/up".into())));
    until("it is ejected", async || dispatcher.get("/").await.text == "well").await;

    let replies = dispatcher.routes.recent(&"shop".parse().unwrap()).0.unwrap();
    assert!(replies.errors > 0 && replies.errors < replies.count && replies.p50_ms <= replies.p99_ms);
    assert_eq!(dispatcher.routes.take_traffic()[0].instances[0].errors, sick.requests() as f64);

    SICK.store(false, Ordering::Relaxed);
    until("it is back", async || dispatcher.get("/").await.text == "sick").await;
}

#[tokio::test]
async fn a_reply_that_is_cut_short_never_looks_complete() {
    for framing in
        ["Content-Length: 1000\r\n\r\n", "Content-Length: 900000\r\n\r\n", "Transfer-Encoding: chunked\r\n\r\n9\r\n"]
    {
        let backend = Backend::tcp(move |mut stream| async move {
            raw::read_head(&mut stream).await;
            stream.write_all(format!("HTTP/1.1 200 OK\r\n{framing}half").as_bytes()).await.unwrap();
        })
        .await;
        let dispatcher = Dispatcher::start(route([backend.target(1.0)]));
        let reply = raw::exchange(dispatcher.address, "GET / HTTP/1.1\r\nHost: shop.test\r\n\r\n").await;
        assert!(!reply.ends_with("\r\n0\r\n\r\n"), "{reply}");
    }
}
