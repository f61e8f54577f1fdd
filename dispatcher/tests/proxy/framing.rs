//! Where each message ends, however it is written and whichever protocol is on the other side.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bourse_protocol::HttpVersion;
use futures::StreamExt;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use tokio::io::AsyncWriteExt;

use crate::support::*;

const GET: &str = "GET / HTTP/1.1\r\nHost: shop.test\r\n\r\n";
const LAST_GET: &str = "GET / HTTP/1.1\r\nHost: shop.test\r\nConnection: close\r\n\r\n";
const CHUNKED: &str = "POST / HTTP/1.1\r\nHost: shop.test\r\nTransfer-Encoding: chunked\r\n";

/// Gives every request this reply. `hangs_up` ends the connection after the first.
async fn replying(reply: &'static str, hangs_up: bool) -> Backend {
    Backend::tcp(move |mut stream| async move {
        while raw::read_head(&mut stream).await.is_some()
            && stream.write_all(reply.as_bytes()).await.is_ok()
            && !hangs_up
        {}
    })
    .await
}

/// Also returns how many bodies it has read to a clean end.
async fn reading() -> (Backend, Arc<AtomicUsize>) {
    let whole = Arc::new(AtomicUsize::new(0));
    let counter = whole.clone();
    let backend = Backend::http(move |request: Request<Incoming>| {
        let whole = counter.clone();
        async move {
            let is_post = request.method() == "POST";
            whole.fetch_add(usize::from(request.collect().await.is_ok() && is_post), Ordering::Relaxed);
            Response::new(full("read"))
        }
    });
    (backend.await, whole)
}

#[tokio::test]
async fn an_http2_request_goes_on_with_one_length_or_not_at_all() {
    let backend = Backend::mirror().await;
    for protocol in [HttpVersion::Http1, HttpVersion::Http2] {
        let dispatcher = Dispatcher::start(route_of("shop", [backend.target(1.0)], |spec| spec.protocol = protocol));
        let post = async |lengths: &[&str]| {
            let request = Request::post("http://shop.test/");
            let request = lengths.iter().fold(request, |request, length| request.header("content-length", *length));
            let (reply, mut body) =
                http2(dispatcher.address).await.send_request(request.body(()).unwrap(), false).unwrap();
            body.send_data("abc".into(), true).unwrap();
            let reply = reply.await.ok().filter(|reply| reply.status() == 200)?;
            Some(String::from_utf8(reply.into_body().data().await?.ok()?.into()).unwrap())
        };
        let before = backend.requests();
        for lengths in [&["3", "0"][..], &["3", "30"], &["0", "3"], &["3, 0"], &["+3"]] {
            assert_eq!(post(lengths).await, None, "{lengths:?}");
        }
        assert_eq!(backend.requests(), before);
        let seen = post(&["3", "3"]).await.unwrap();
        assert!(seen.matches("content-length").count() == 1 && seen.ends_with("\n\nabc"), "{seen}");
    }
}

#[tokio::test]
async fn a_body_that_is_malformed_or_abandoned_never_looks_complete() {
    for protocol in [HttpVersion::Http1, HttpVersion::Http2] {
        let (backend, whole) = reading().await;
        let dispatcher = Dispatcher::start(route_of("shop", [backend.target(1.0)], |spec| spec.protocol = protocol));
        for body in ["1\r\nabc0\r\n\r\n", "1;a\nb\r\na\r\n0\r\n\r\n", "\r\n\r\n"] {
            let reply = raw::exchange(dispatcher.address, &format!("{CHUNKED}\r\n{body}{GET}")).await;
            assert!(reply.starts_with("HTTP/1.1 400") && reply.matches("HTTP/1.1").count() == 1, "{body:?}: {reply}");
        }

        let (backend, abandoned) = reading().await;
        dispatcher.set(route_of("shop", [backend.target(1.0)], |spec| spec.protocol = protocol));
        let left = raw::open(dispatcher.address, &format!("{CHUNKED}\r\n1\r\na\r\n")).await;
        let mut client = http2(dispatcher.address).await;
        let streams = [h2::Reason::CANCEL, h2::Reason::NO_ERROR].map(|reason| {
            let (reply, mut body) =
                client.send_request(Request::post("http://shop.test/").body(()).unwrap(), false).unwrap();
            body.send_data("a".into(), false).unwrap();
            (reply, body, reason)
        });
        until("all have begun", async || backend.requests() == 3).await;
        drop(left);
        for (_reply, mut body, reason) in streams {
            body.send_reset(reason);
        }
        dispatcher.set(route([]));
        until("all have ended", async || !dispatcher.uses(&backend)).await;
        assert_eq!((whole.load(Ordering::Relaxed), abandoned.load(Ordering::Relaxed)), (0, 0), "{protocol:?}");
    }
}

#[tokio::test]
async fn a_body_that_nobody_reads_is_never_taken_for_a_request() {
    let backend = Backend::named("ok").await;
    let dispatcher = Dispatcher::start(route([backend.target(1.0)]));
    let post = |length| format!("POST / HTTP/1.1\r\nHost: unknown.test\r\nContent-Length: {length}\r\n\r\n{GET}");
    let replies = raw::exchange(dispatcher.address, &(post(GET.len()) + LAST_GET)).await;
    assert!(replies.starts_with("HTTP/1.1 404") && replies.matches("HTTP/1.1 200").count() == 1, "{replies}");
    let reply = raw::exchange(dispatcher.address, &post(1000)).await;
    assert!(reply.contains("connection: close\r\n") && reply.matches("HTTP/1.1").count() == 1, "{reply}");
    assert_eq!(backend.requests(), 1);
}

#[tokio::test]
async fn each_way_to_end_a_reply_reaches_each_kind_of_client() {
    for (reply, hangs_up, text) in [
        ("HTTP/1.0 200 OK\r\n\r\nbody", true, "body"),
        ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nbo\r\n2;x\r\ndy\r\n0\r\n\r\n", false, "body"),
        (
            "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nbody\r\n0\r\n\r\n",
            false,
            "body",
        ),
        ("HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200\r\nContent-Length: 4\r\n\r\nbody", false, "body"),
        (
            "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nbodyHTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nx",
            false,
            "body",
        ),
        ("HTTP/1.1 204 No Content\r\n\r\n", false, ""),
        ("HTTP/1.1 304 Not Modified\r\nContent-Length: 4\r\n\r\n", false, ""),
    ] {
        let backend = replying(reply, hangs_up).await;
        let dispatcher = Dispatcher::start(route([backend.target(1.0)]));
        let mut client = dispatcher.connect().await;
        for _ in 0..2 {
            let answer = client.get("/").await;
            assert!(answer.text == text && answer.headers.contains_key("date"), "{reply:?}: {answer:?}");
        }
        let old = raw::exchange(dispatcher.address, "GET / HTTP/1.0\r\nHost: shop.test\r\n\r\n").await;
        assert!(old.ends_with(&format!("\r\n\r\n{text}")), "{reply:?}: {old}");

        let request = Request::get("http://shop.test/").body(()).unwrap();
        let answer = http2(dispatcher.address).await.send_request(request, true).unwrap().0.await.unwrap();
        assert_eq!(read_http2(answer.into_body()).await, text.as_bytes(), "{reply:?}");
    }
}

#[tokio::test]
async fn a_reply_that_cannot_be_passed_on_as_it_was_meant_is_a_502() {
    for reply in [
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: unasked\r\n\r\n",
        "Hello\r\n",
    ] {
        let backend = replying(reply, false).await;
        let dispatcher = Dispatcher::start(route([backend.target(1.0)]));
        assert_eq!(dispatcher.connect().await.ask(request("POST", "/"), "").await.status, 502, "{reply:?}");
    }
}

#[tokio::test]
async fn trailers_pass_both_ways_but_cannot_speak_for_the_head() {
    let backend = Backend::http(async |request: Request<Incoming>| {
        let trailers = request.collect().await.unwrap().trailers().cloned().unwrap_or_default();
        let names = trailers.keys().map(|name| name.as_str()).collect::<Vec<_>>().join(" ");
        let seen = HeaderMap::from_iter([("seen".parse().unwrap(), names.parse().unwrap())]);
        let frames = futures::stream::iter([Frame::data("ok".into()), Frame::trailers(seen)]).map(Ok);
        Response::builder().header("trailer", "seen").body(StreamBody::new(frames).boxed_unsync()).unwrap()
    })
    .await;
    for protocol in [HttpVersion::Http1, HttpVersion::Http2] {
        let dispatcher = Dispatcher::start(route_of("shop", [backend.target(1.0)], |spec| spec.protocol = protocol));
        let rest = "TE: trailers\r\nConnection: close\r\n\r\n1\r\na\r\n0\r\nSum: 1\r\nX-Real-IP: 192.0.2.9\r\n\r\n";
        let reply = raw::exchange(dispatcher.address, &format!("{CHUNKED}{rest}")).await;
        assert!(reply.ends_with("ok\r\n0\r\nseen: sum\r\n\r\n"), "{reply}");
    }
}

#[tokio::test]
async fn the_trailers_of_a_reply_cannot_speak_for_the_head_either() {
    let reply = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nContent-Length: 9\r\nSum: 1\r\n\r\n";
    let backend = replying(reply, false).await;
    let dispatcher = Dispatcher::start(route([backend.target(1.0)]));
    assert!(raw::exchange(dispatcher.address, LAST_GET).await.ends_with("\r\n0\r\nsum: 1\r\n\r\n"));
    let request = Request::get("http://shop.test/").body(()).unwrap();
    let answer = http2(dispatcher.address).await.send_request(request, true).unwrap().0.await.unwrap();
    let trailers = answer.into_body().trailers().await.unwrap().unwrap();
    assert_eq!(trailers.keys().collect::<Vec<_>>(), ["sum"]);
}

#[tokio::test]
async fn a_body_that_a_204_announces_is_never_taken_for_the_next_reply() {
    for announcement in ["Content-Length: 38", "Transfer-Encoding: chunked"] {
        let backend = Backend::tcp(move |mut stream| async move {
            for text in [
                &format!("HTTP/1.1 204 No Content\r\n{announcement}\r\n\r\n"),
                "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n",
            ] {
                raw::read_head(&mut stream).await;
                drop(stream.write_all(text.as_bytes()).await);
            }
        })
        .await;
        let dispatcher = Dispatcher::start(route([backend.target(1.0)]));
        let mut client = dispatcher.connect().await;
        assert_eq!([client.get("/").await.status, client.get("/").await.status], [204, 204], "{announcement}");
    }
}
