//! Pulling, from a registry on loopback.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::process::Command;

use axum::Router;
use axum::http::{StatusCode, Uri, header};
use bourse_lab::Image;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::harness::bench::*;
use crate::harness::*;

const MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";

fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().fold("sha256:".to_owned(), |text, byte| format!("{text}{byte:02x}"))
}

/// Serves `tiny:latest`, which holds busybox.
async fn registry() -> Result<SocketAddr> {
    let layer = Command::new("tar").args(["--create", "--dereference", BUSYBOX]).output()?.stdout;
    let config = json!({ "os": "linux", "config": {}, "rootfs": { "type": "layers", "diff_ids": [digest(&layer)] } });
    let config = serde_json::to_vec(&config)?;
    let blob = |kind, bytes: &[u8]| json!({ "mediaType": kind, "size": bytes.len(), "digest": digest(bytes) });
    let manifest = serde_json::to_vec(&json!({
        "schemaVersion": 2,
        "mediaType": MANIFEST,
        "config": blob("application/vnd.docker.container.image.v1+json", &config),
        "layers": [blob("application/vnd.docker.image.rootfs.diff.tar.gzip", &layer)],
    }));
    let manifest = manifest?;
    let pages = HashMap::from([
        ("/v2/".to_owned(), Vec::new()),
        ("/v2/tiny/manifests/latest".to_owned(), manifest.clone()),
        (format!("/v2/tiny/manifests/{}", digest(&manifest)), manifest),
        (format!("/v2/tiny/blobs/{}", digest(&config)), config),
        (format!("/v2/tiny/blobs/{}", digest(&layer)), layer),
    ]);
    let page = async move |uri: Uri| {
        pages
            .get(uri.path())
            .map(|page| ([(header::CONTENT_TYPE, MANIFEST)], page.clone()))
            .ok_or(StatusCode::NOT_FOUND)
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, Router::new().fallback(page)).into_future());
    Ok(address)
}

#[tokio::test]
async fn a_missing_image_is_pulled() -> Result<()> {
    let bench = Bench::new(Some(Image { name: format!("{}/tiny", registry().await?) })).await?;
    assert_eq!(bench.output(bench.script("echo pulled", "", |_| {})?).await?, "pulled\n");
    Ok(())
}

#[tokio::test]
async fn an_image_that_cannot_be_pulled_is_named() -> Result<()> {
    let name = format!("{}/tiny:2", registry().await?);
    let bench = Bench::new(Some(Image { name: name.clone() })).await?;
    let complaint = bench.finish(bench.script("true", "", |_| {})?).await.unwrap_err();
    assert_eq!(complaint.to_string(), format!("cannot pull `{name}`"));
    Ok(())
}
