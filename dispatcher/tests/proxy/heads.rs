//! Routing by host and path, and what becomes of headers.

use bourse_dispatcher::Limits;
use bourse_protocol::HttpVersion;
use http::{Request, Response};

use crate::support::*;

#[tokio::test]
async fn the_most_specific_host_and_then_the_longest_prefix_wins() {
    let dispatcher = Dispatcher::start(route([]));
    let mut backends = Vec::new();
    for (name, host, path) in [
        ("site", "example.org", None),
        ("api", "example.org", Some("/api")),
        ("v2", "example.org", Some("/api/v2/")),
        ("cafe", "example.org", Some("/caf%C3%a9")),
        ("tenants", "*.example.org", None),
        ("docs", "www.example.org", Some("/docs")),
        ("hooks", "*", Some("/hooks")),
    ] {
        let backend = Backend::named(name).await;
        dispatcher.set(route_of(name, [backend.target(1.0)], |spec| {
            (spec.hosts, spec.paths) = (vec![host.into()], path.map(String::from).into_iter().collect());
        }));
        backends.push(backend);
    }
    let mut client = dispatcher.connect().await;
    let mut ask = async |host, path| client.ask(Request::get(path).header("host", host), "").await;
    for (host, path, expected) in [
        ("example.org", "/", "site"),
        ("EXAMPLE.Org.:8080", "/apiary", "site"),
        ("example.org", "/api?x=1", "api"),
        ("example.org", "/api/v2", "v2"),
        ("example.org", "/%61p%69/%", "api"),
        ("example.org", "/api%2Fv2", "site"),
        ("example.org", "/caf%c3%A9", "cafe"),
        ("example.org", "/api/..a/b..", "api"),
        ("example.org", "/api/../admin", "site"),
        ("example.org", "/api/%2e%2E%2fadmin", "site"),
        ("example.org", "/api/..;/admin", "site"),
        ("example.org", "/api/a%5c..\\..", "site"),
        ("a.b.example.org", "/api", "tenants"),
        ("www.example.org", "/docs/a", "docs"),
        ("www.example.org", "/", "tenants"),
        ("[::1]:80", "/hooks/1", "hooks"),
        ("elsewhere.test", "http://example.org/api/", "api"),
    ] {
        assert_eq!(ask(host, path).await.text, expected, "{host} {path}");
    }
    assert_eq!(ask("badexample.org", "/").await.status, 404);
    dispatcher.routes.update([("api".parse().unwrap(), None)]);
    assert_eq!(ask("example.org", "/api").await.text, "site");
}

#[tokio::test]
async fn hop_by_hop_headers_stop_here_in_both_directions() {
    let backend = Backend::http(async |request: Request<_>| {
        let mut names: Vec<_> = request.headers().keys().map(|name| name.as_str()).collect();
        names.sort_unstable();
        let reply = Response::builder().header("connection", "x-inner").header("x-inner", "1").header("x-outer", "1");
        reply.header("keep-alive", "timeout=5").body(full(names.join(" "))).unwrap()
    })
    .await;
    let dispatcher = Dispatcher::start(route([backend.target(1.0)]));
    let request = request("GET", "/")
        .header("connection", "X-Hop, host, x-forwarded-for, upgrade")
        .header("upgrade", "h2c")
        .header("x-hop", "1")
        .header("keep-alive", "5")
        .header("te", "gzip")
        .header("proxy-authorization", "secret")
        .header("x-kept", "1");
    let answer = dispatcher.connect().await.ask(request, "").await;
    assert_eq!(answer.text, "host via x-forwarded-for x-forwarded-host x-forwarded-proto x-kept");
    let got = |name| answer.headers.contains_key(name);
    assert!(got("x-outer") && !got("x-inner") && !got("keep-alive") && !got("connection"));
}

#[tokio::test]
async fn forwarded_headers_count_only_from_a_trusted_proxy() {
    let backend = Backend::mirror().await;
    let seen_when_trusting = async |network: &str| {
        let dispatcher = Dispatcher::with(route([backend.target(1.0)]), Limits::default(), |config| {
            config.trusted_proxies = vec![network.parse().unwrap()];
        });
        let claims = ["x-forwarded-for", "x_forwarded_for", "x-real-ip", "forwarded", "x-forwarded-host", "proxy"];
        let request = claims.iter().fold(request("GET", "/"), |request, name| request.header(*name, "192.0.2.9"));
        dispatcher.connect().await.ask(request.header("x-forwarded-proto", "https"), "").await.text
    };
    let seen = seen_when_trusting("10.0.0.0/8").await;
    assert!(!seen.contains("192.0.2.9"), "{seen}");
    assert!(seen.contains("x-forwarded-for: 127.0.0.1\n") && seen.contains("x-forwarded-proto: http\n"), "{seen}");
    let seen = seen_when_trusting("127.0.0.0/8").await;
    assert!(seen.contains("x-forwarded-for: 192.0.2.9, 127.0.0.1\n") && seen.contains("proto: https\n"), "{seen}");
}

#[tokio::test]
async fn an_ambiguous_request_gets_400_and_reaches_no_instance() {
    let backend = Backend::mirror().await;
    let dispatcher = Dispatcher::start(route([backend.target(1.0)]));
    for headers in [
        "Content-Length: 5\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: chunked\r\nContent-Length: 5",
        "Content-Length: 5\r\nContent-Length: 6",
        "Content-Length: +5",
        "Content-Length: 5, 6",
        "Transfer-Encoding: gzip, chunked",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: identity",
        "Transfer-Encoding : chunked",
        "X-Folded: a\r\n Transfer-Encoding: chunked",
        "Host: other.test",
    ] {
        let smuggled = "GET /smuggled HTTP/1.1\r\nHost: shop.test\r\n\r\n";
        let text = format!("POST / HTTP/1.1\r\nHost: shop.test\r\n{headers}\r\n\r\n0\r\n\r\n{smuggled}");
        let reply = raw::exchange(dispatcher.address, &text).await;
        assert!(reply.starts_with("HTTP/1.1 400") && reply.matches("HTTP/1.1").count() == 1, "{headers}: {reply}");
    }
    for text in ["GET / HTTP/1.1\r\n\r\n", "GET / HTTP/1.1\r\nHost: a@shop.test\r\n\r\n"] {
        assert!(raw::exchange(dispatcher.address, text).await.starts_with("HTTP/1.1 400"), "{text}");
    }
    assert_eq!(backend.requests(), 0);
}

#[tokio::test]
async fn a_bare_word_is_no_target_and_http2_cannot_begin_midway() {
    let backend = Backend::named("ok").await;
    let dispatcher = Dispatcher::start(route([backend.target(1.0)]));
    let reply = raw::exchange(dispatcher.address, "GET shop.test HTTP/1.1\r\nHost: other.test\r\n\r\n").await;
    assert!(reply.starts_with("HTTP/1.1 400"), "{reply}");
    let text = "GET http://shop.test/ HTTP/1.1\r\n\r\nPRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    let replies = raw::exchange(dispatcher.address, text).await;
    assert!(replies.starts_with("HTTP/1.1 200") && replies.contains("okHTTP/1.1 400"), "{replies}");
}

#[tokio::test]
async fn pipelined_and_old_clients_are_understood() {
    let backend = Backend::mirror().await;
    let dispatcher = Dispatcher::start(route([backend.target(1.0)]));
    let text = "GET /1 HTTP/1.1\r\nHost: shop.test\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n\
                HEAD /2 HTTP/1.0\r\nHost: shop.test\r\nConnection: keep-alive\r\n\r\n\
                PUT /3 HTTP/1.0\r\nHost: shop.test\r\nContent-Length: 3\r\n\r\nxyz";
    let replies = raw::exchange(dispatcher.address, text).await;
    assert_eq!(replies.matches(" 200 OK").count(), 3, "{replies}");
    assert!(replies.contains("\n\nabc") && !replies.contains("HEAD /2") && replies.ends_with("\n\nxyz"), "{replies}");
}

#[tokio::test]
async fn an_http1_client_reaches_an_http2_instance() {
    let backend = Backend::mirror().await;
    let dispatcher =
        Dispatcher::start(route_of("shop", [backend.target(1.0)], |spec| spec.protocol = HttpVersion::Http2));
    let seen = dispatcher.connect().await.ask(request("POST", "/a?b"), "body").await.text;
    assert!(seen.starts_with("POST http://shop.test/a?b HTTP/2.0\n") && seen.ends_with("\n\nbody"), "{seen}");
}

#[tokio::test]
async fn targets_that_are_not_paths_reach_an_instance_of_either_protocol() {
    let backend = Backend::http(async |request: Request<_>| {
        Response::new(full(format!("<{}>", request.uri().path_and_query().unwrap().as_str())))
    })
    .await;
    for protocol in [HttpVersion::Http1, HttpVersion::Http2] {
        let dispatcher = Dispatcher::start(route_of("shop", [backend.target(1.0)], |spec| spec.protocol = protocol));
        for (line, seen) in [("OPTIONS *", "<*>"), ("GET http://shop.test?a", "</?a>")] {
            let text = format!("{line} HTTP/1.1\r\nHost: shop.test\r\nConnection: close\r\n\r\n");
            let reply = raw::exchange(dispatcher.address, &text).await;
            assert!(reply.ends_with(seen), "{reply}");
        }
    }
}

#[tokio::test]
async fn a_reply_to_head_has_a_length_and_no_body_in_http2_too() {
    let backend = Backend::named("shop").await;
    let dispatcher = Dispatcher::start(route([backend.target(1.0)]));
    let socket = tokio::net::TcpStream::connect(dispatcher.address).await.unwrap();
    let (mut client, connection) = h2::client::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    for (url, status) in [("http://shop.test/", 200), ("http://unknown.test/", 404)] {
        client = client.ready().await.unwrap();
        let reply = client.send_request(Request::head(url).body(()).unwrap(), true).unwrap().0.await.unwrap();
        assert_eq!(reply.status(), status);
        assert!(reply.body().is_end_stream() && reply.headers()["content-length"] != "0", "{reply:?}");
    }
}
