//! Bodies, events and WebSockets.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bourse_protocol::{HttpVersion, Route};
use bytes::Bytes;
use futures::future::join_all;
use futures::{SinkExt, StreamExt};
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use rand::{RngExt, SeedableRng};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

async fn echo() -> Backend {
    Backend::http(async |request: Request<Incoming>| {
        let (mut pieces, body) = channel();
        let mut upload = request.into_body().into_data_stream();
        tokio::spawn(async move {
            while let Some(Ok(piece)) = upload.next().await
                && pieces.send(piece).await.is_ok()
            {}
        });
        Response::builder().header("content-type", "text/event-stream").body(body).unwrap()
    })
    .await
}

#[tokio::test]
async fn each_piece_of_a_stream_goes_through_before_the_next_is_sent() {
    let backend = echo().await;
    for protocol in [HttpVersion::Http1, HttpVersion::Http2] {
        let dispatcher = Dispatcher::start(route_of("shop", [backend.target(1.0)], |spec| spec.protocol = protocol));
        let (mut upload, body) = channel();
        let request = request("POST", "/").header("connection", "close").body(body).unwrap();
        let mut events = dispatcher.connect().await.send(request).await.into_body().into_data_stream();
        // Nagle's algorithm, a cork or a buffer would delay every run of pieces, whereas a busy machine delays only some.
        let mut prompt = 0;
        until("twenty pieces in a row each go there and back within 35 ms", async || {
            let (event, sent) = (Bytes::from(format!("data: {prompt}\n\n")), std::time::Instant::now());
            // In two parts, as it is the second of two small writes that waits for an acknowledgement.
            upload.send(event.slice(..3)).await.unwrap();
            tokio::time::sleep(Duration::from_millis(1)).await;
            upload.send(event.slice(3..)).await.unwrap();
            let mut echoed = Vec::new();
            while echoed.len() < event.len() {
                echoed.extend(events.next().await.unwrap().unwrap());
            }
            assert_eq!(echoed, event);
            prompt = if sent.elapsed() < Duration::from_millis(35) { prompt + 1 } else { 0 };
            prompt == 20
        })
        .await;
        drop(upload);
        assert!(events.next().await.is_none());
    }
}

#[tokio::test]
async fn a_client_that_reads_nothing_holds_back_the_stream() {
    let backend = echo().await;
    let dispatcher = Dispatcher::start(route([backend.target(1.0)]));
    let (mut upload, body) = channel();
    let _unread = dispatcher.connect().await.send(request("POST", "/").body(body).unwrap()).await;
    let mebibyte = Bytes::from(vec![0; 1 << 20]);
    let mut sent = 0;
    while tokio::time::timeout(Duration::from_secs(1), upload.send(mebibyte.clone())).await.is_ok() {
        sent += 1;
        assert!(sent < 256, "more went in than all the sockets on the way can hold");
    }
}

#[tokio::test]
async fn large_bodies_arrive_intact_on_connections_that_are_used_again() {
    let mut content = vec![0; 3 << 20];
    rand::rngs::StdRng::seed_from_u64(1).fill(&mut content[..]);
    let content = Bytes::from(content);
    let served = content.clone();
    let backend = Backend::http(move |request: Request<Incoming>| {
        std::future::ready(Response::new(full(served.slice(..request.uri().path()[1..].parse::<usize>().unwrap()))))
    })
    .await;
    let dispatcher = Dispatcher::start(route([backend.target(1.0)]));
    join_all((0..4).map(async |_| {
        let mut client = dispatcher.connect().await;
        for size in [3 << 20, 5, 131_072, 131_071, 0, 1_048_577, 200_000] {
            for (method, expected) in [("GET", size), ("HEAD", 0)] {
                let reply = client.send(request(method, &format!("/{size}")).body(full("")).unwrap()).await;
                assert!(
                    reply.into_body().collect().await.unwrap().to_bytes() == content[..expected],
                    "{method} {size}"
                );
            }
        }
    }))
    .await;
    assert_eq!(backend.requests(), 4 * 14);

    let get = "GET /200000 HTTP/1.1\r\nHost: shop.test\r\n";
    let replies = raw::exchange(dispatcher.address, &format!("{get}\r\n{get}Connection: close\r\n\r\n")).await;
    assert_eq!(replies.matches(&*String::from_utf8_lossy(&content[..200_000])).count(), 2);
}

#[tokio::test]
async fn bodies_larger_than_any_window_cross_http2_intact() {
    let mut content = vec![0; 3 << 20];
    rand::rngs::StdRng::seed_from_u64(2).fill(&mut content[..]);
    let backend = echo().await;
    for protocol in [HttpVersion::Http1, HttpVersion::Http2] {
        let dispatcher = Dispatcher::start(route_of("shop", [backend.target(1.0)], |spec| spec.protocol = protocol));
        let client = http2(dispatcher.address).await;
        let echoes = join_all((0..3).map(async |_| {
            let request = Request::post("http://shop.test/").body(()).unwrap();
            let (reply, mut upload) = client.clone().send_request(request, false).unwrap();
            upload.send_data(content.clone().into(), true).unwrap();
            read_http2(reply.await.unwrap().into_body()).await
        }));
        assert!(tokio::time::timeout(DEADLINE, echoes).await.unwrap().iter().all(|echo| *echo == content));
    }
}

#[tokio::test]
async fn a_client_is_asked_to_continue_and_an_early_refusal_reaches_it() {
    let backend = Backend::http(async |request: Request<Incoming>| {
        let status = if request.uri() == "/small" { request.collect().await.map_or(500, |_| 200) } else { 413 };
        Response::builder().status(status).body(full("")).unwrap()
    })
    .await;
    let dispatcher = Dispatcher::start(route([backend.target(1.0)]));
    let head = "PUT /small HTTP/1.1\r\nHost: shop.test\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n";
    let mut stream = raw::open(dispatcher.address, head).await;
    assert!(raw::read_head(&mut stream).await.unwrap().starts_with("HTTP/1.1 100"));
    stream.write_all(b"x").await.unwrap();
    assert!(raw::read_head(&mut stream).await.unwrap().starts_with("HTTP/1.1 200"));

    let begun = "POST /large HTTP/1.1\r\nHost: shop.test\r\nContent-Length: 1000000\r\n\r\nxxxx";
    assert!(raw::exchange(dispatcher.address, begun).await.starts_with("HTTP/1.1 413"));
}

#[tokio::test]
async fn a_client_that_leaves_frees_its_instance() {
    let open = Arc::new(AtomicUsize::new(0));
    let counter = open.clone();
    let backend = Backend::tcp(move |mut stream| {
        let open = counter.clone();
        async move {
            if raw::read_head(&mut stream).await.is_some_and(|head| head.starts_with("GET")) {
                open.fetch_add(1, Ordering::Relaxed);
                raw::read_rest(&mut stream).await;
                open.fetch_sub(1, Ordering::Relaxed);
            }
        }
    })
    .await;
    let dispatcher = Dispatcher::start(route([backend.target(1.0)]));
    let client = raw::open(dispatcher.address, "GET / HTTP/1.1\r\nHost: shop.test\r\n\r\n").await;
    until("the instance has the request", async || open.load(Ordering::Relaxed) == 1).await;
    drop(client);
    until("the instance sees it go", async || open.load(Ordering::Relaxed) == 0).await;
    assert!(!dispatcher.uses(&backend));
}

#[tokio::test]
async fn an_http2_client_is_asked_to_continue() {
    let backend = Backend::mirror().await;
    let dispatcher = Dispatcher::start(route([backend.target(1.0)]));
    let request = Request::put("http://shop.test/").header("expect", "100-continue").body(()).unwrap();
    let (mut reply, mut upload) = http2(dispatcher.address).await.send_request(request, false).unwrap();
    let interim = tokio::time::timeout(DEADLINE, std::future::poll_fn(|cx| reply.poll_informational(cx)));
    assert_eq!(interim.await.unwrap().unwrap().unwrap().status(), 100);
    upload.send_data("body".into(), true).unwrap();
    assert!(read_http2(reply.await.unwrap().into_body()).await.ends_with(b"\n\nbody"));
}

#[tokio::test]
async fn http2_uploads_that_nobody_reads_hold_up_no_other() {
    let backend = Backend::mirror().await;
    let dispatcher = Dispatcher::start(route([backend.target(1.0)]));
    dispatcher.set(Route { expecting: true, ..route_of("starting", [], |_| {}) });
    let mut client = http2(dispatcher.address).await;
    let mut post = |url| {
        let (reply, mut upload) = client.send_request(Request::post(url).body(()).unwrap(), false).unwrap();
        upload.send_data(vec![b'x'; 2 << 20].into(), true).unwrap();
        reply
    };
    let queued = futures::future::select_all((0..8).map(|_| post("http://starting.test/")));
    tokio::select! {
        biased;
        _ = queued => panic!("it was held up for as long as the others were queued"),
        reply = post("http://shop.test/") => assert!(read_http2(reply.unwrap().into_body()).await.len() > 2 << 20),
    }
}

#[tokio::test]
async fn an_upload_goes_on_while_its_client_reads_none_of_the_reply() {
    const LENGTH: u64 = 32 << 20;
    static UPLOADED: AtomicUsize = AtomicUsize::new(0);
    let backend = Backend::tcp(async |mut stream| {
        raw::read_head(&mut stream).await;
        let (upload, mut reply) = stream.split();
        let replying = async {
            reply.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            tokio::io::copy(&mut tokio::io::repeat(0), &mut reply).await
        };
        let reading = async {
            let read = tokio::io::copy(&mut upload.take(LENGTH), &mut tokio::io::sink()).await;
            UPLOADED.fetch_add(usize::from(read.is_ok_and(|read| read == LENGTH)), Ordering::Relaxed);
        };
        drop(tokio::join!(replying, reading));
    })
    .await;
    let dispatcher = Dispatcher::start(route([backend.target(1.0)]));
    let content = Bytes::from(vec![0; LENGTH as usize]);

    let head = format!("POST / HTTP/1.1\r\nHost: shop.test\r\nContent-Length: {LENGTH}\r\n\r\n");
    let mut stream = raw::open(dispatcher.address, &head).await;
    tokio::time::timeout(DEADLINE, stream.write_all(&content)).await.unwrap().unwrap();

    let request = Request::post("http://shop.test/").header("content-length", LENGTH).body(()).unwrap();
    let (_unread, mut upload) = http2(dispatcher.address).await.send_request(request, false).unwrap();
    upload.send_data(content, true).unwrap();
    until("both have arrived", async || UPLOADED.load(Ordering::Relaxed) == 2).await;
}
