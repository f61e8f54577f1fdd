//! Programs that were not written for these tests.

use std::process::Stdio;

use bourse_protocol::HttpVersion;
use futures::SinkExt;
use http::{Request, Response};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;
use tokio::sync::mpsc;

use crate::support::*;

#[tokio::test]
async fn grpc_keeps_its_statuses_trailers_and_streams() {
    // Debian's own Python is the one that has its grpcio.
    let mut pair = Command::new("/usr/bin/python3");
    pair.args(["-c", include_str!("grpc_pair.py")]).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    let mut pair = pair.spawn().unwrap();
    let mut lines = BufReader::new(pair.stdout.take().unwrap()).lines();
    let port = lines.next_line().await.unwrap().expect("python3-grpcio is installed").parse().unwrap();

    let server = target(([127, 0, 0, 1], port).into(), 1.0);
    let dispatcher = Dispatcher::start(route_of("shop", [server], |spec| spec.protocol = HttpVersion::Http2));
    pair.stdin.take().unwrap().write_all(format!("{}\n", dispatcher.address).as_bytes()).await.unwrap();
    let verdict = tokio::time::timeout(DEADLINE, lines.next_line()).await.unwrap().unwrap();
    assert_eq!(verdict.as_deref(), Some("passed"));
}

#[tokio::test]
async fn h2load_gets_every_reply_with_either_protocol_on_either_side() {
    let backend = Backend::named("ok").await;
    for protocol in [HttpVersion::Http1, HttpVersion::Http2] {
        let route = route_of("shop", [backend.target(1.0)], |spec| {
            (spec.protocol, spec.hosts) = (protocol, vec!["*".into()]);
        });
        let secure = Secure::start(route, false);
        for url in [format!("http://{}/", secure.dispatcher.address), format!("https://127.0.0.1:{}/", secure.port)] {
            for flag in ["--max-concurrent-streams=120", "--h1"] {
                let report = run(Command::new("h2load").args(["-n240", "-c2", flag, &url])).await.unwrap();
                assert!(report.contains("status codes: 240 2xx"), "{protocol:?} {url} {flag}: {report}");
            }
        }
    }
}

const PAGE: &str = r#"<!doctype html><script type="module">
const socket = new WebSocket(`wss://${location.host}/socket`);
socket.onopen = () => socket.send("echo");
const sources = [socket, new EventSource("/events")];
const heard = await Promise.all(sources.map((source) => new Promise((done) => (source.onmessage = (e) => done(e.data)))));
const protocol = performance.getEntriesByType("navigation")[0].nextHopProtocol;
fetch("/report/" + [protocol, ...heard].join("/"), { method: "POST" });
</script>"#;

#[tokio::test]
async fn chromium_loads_a_page_with_events_a_websocket_and_a_session() {
    let (reports, mut reported) = mpsc::unbounded_channel();
    let site = Backend::http(move |request: Request<_>| {
        let (kind, body) = match request.uri().path() {
            "/events" => {
                let (mut events, body) = channel();
                tokio::spawn(async move {
                    events.send("data: event\n\n".into()).await.unwrap();
                    std::future::pending::<()>().await;
                });
                ("text/event-stream", body)
            }
            _ => ("text/html", full(PAGE)),
        };
        if request.method() == "POST" {
            reports.send((request.uri().to_string(), request.headers().contains_key("cookie"))).unwrap();
        }
        std::future::ready(Response::builder().header("content-type", kind).body(body).unwrap())
    })
    .await;
    let sockets = Backend::websocket().await;
    let secure = Secure::start(route_of("shop", [site.target(1.0)], |spec| spec.sticky = true), false);
    secure.dispatcher.set(route_of("sockets", [sockets.target(1.0)], |spec| {
        (spec.hosts, spec.paths) = (vec!["shop.test".into()], vec!["/socket".into()]);
    }));

    let profile = tempfile::tempdir().unwrap();
    let mut chromium = Command::new("chromium");
    chromium
        .args(["--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server", "--ignore-certificate-errors"])
        .args(["--disable-background-networking", "--host-resolver-rules=MAP shop.test 127.0.0.1, MAP * ~NOTFOUND"])
        .arg(format!("--user-data-dir={}", profile.path().display()))
        .arg(format!("https://shop.test:{}/", secure.port));
    let _chromium = chromium.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let report = tokio::time::timeout(2 * DEADLINE, reported.recv()).await.unwrap().unwrap();
    assert_eq!(report, ("/report/h2/echo/event".to_owned(), true));
}
