//! Certificate files, as curl sees them.

use std::fs;

use bourse_dispatcher::CertificateFolders;

use crate::support::*;

#[tokio::test]
async fn both_versions_of_http_run_over_tls() {
    let backend = Backend::mirror().await;
    let secure = Secure::start(route([backend.target(1.0)]), false);
    for (flag, via) in [("--http1.1", "via: 1.1 bourse"), ("--http2", "via: 2 bourse")] {
        let args = [flag, "--data", "body", "-H", "Cookie: a=1; b=2"];
        let seen = secure.curl("shop.test", &secure.certificate, &args).await.unwrap();
        for part in ["POST / HTTP/1.1\n", "host: shop.test\n", "cookie: a=1; b=2\n", "proto: https\n", via, "\n\nbody"]
        {
            assert!(seen.contains(part), "{part} in {seen}");
        }
    }
}

#[tokio::test]
async fn certificates_are_chosen_by_name_and_follow_their_files() {
    let backend = Backend::named("ok").await;
    let secure = Secure::start(route_of("shop", [backend.target(1.0)], |spec| spec.hosts = vec!["*".into()]), false);
    let folder = secure.folder.path();
    assert!(secure.curl("a.blog.test", &secure.certificate, &["--insecure"]).await.is_err());

    // Half of a renewal: the key no longer matches, so the old certificate stays.
    let staging = tempfile::tempdir().unwrap();
    let renewed = write_certificate(staging.path(), "shop", "shop.test");
    fs::copy(renewed.with_extension("key"), folder.join("shop.key")).unwrap();
    fs::create_dir(folder.join("blog")).unwrap();
    let wildcard = write_certificate(&folder.join("blog"), "any", "*.blog.test");
    until("the new name is served", async || secure.curl("A.blog.test", &wildcard, &[]).await.is_ok()).await;
    assert_eq!(secure.curl("shop.test", &secure.certificate, &[]).await.unwrap(), "ok");

    fs::copy(&renewed, &secure.certificate).unwrap();
    until("the renewal is served", async || secure.curl("shop.test", &renewed, &[]).await.is_ok()).await;
}

#[test]
fn a_file_loads_however_it_was_saved_or_says_why_not() {
    let folder = tempfile::tempdir().unwrap();
    let load =
        || CertificateFolders::load(vec![folder.path().into()], Default::default()).map_err(|e| format!("{e:#}"));
    assert!(load().err().unwrap().contains("has no certificate"));

    let path = write_certificate(folder.path(), "shop", "shop.test");
    let both = fs::read_to_string(path.with_extension("key")).unwrap() + &fs::read_to_string(&path).unwrap();
    fs::remove_file(path.with_extension("key")).unwrap();
    assert!(load().err().unwrap().contains("shop.crt: no private key matches it"));

    let utf16 = "\u{feff}".encode_utf16().chain(both.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let windows = format!("\u{feff}{}", both.replace('\n', " \r\n  "));
    for saved in [utf16, windows.into_bytes(), both.replace('\n', "\r").into_bytes()] {
        fs::write(&path, saved).unwrap();
        load().unwrap();
    }
}

#[tokio::test]
async fn plain_requests_can_be_sent_to_https() {
    let backend = Backend::named("ok").await;
    let secure = Secure::start(route([backend.target(1.0)]), true);
    let answer = secure.dispatcher.get("/a?b").await;
    assert_eq!(answer.status, 308);
    assert_eq!(answer.headers["location"], format!("https://shop.test:{}/a?b", secure.port));
    assert_eq!(secure.curl("shop.test", &secure.certificate, &[]).await.unwrap(), "ok");
}
