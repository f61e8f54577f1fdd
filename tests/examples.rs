//! The manifests in `examples/`.

use std::net::SocketAddr;
use std::path::Path;

use bourse_lab::Image;

use crate::harness::bench::BUSYBOX;
use crate::harness::*;

async fn front_page((cluster, dispatcher): (Cluster, SocketAddr), manifest: &str, host: &str) -> Result<String> {
    cluster.apply(manifest, &[]).await?;
    Ok(Browser::new(dispatcher).get(host, "/").await?.body)
}

#[tokio::test]
async fn the_process_example_serves() -> Result<()> {
    let cluster = Cluster::of(1, 1.0, "1GiB").await?;
    let page = front_page(cluster, include_str!("../examples/process.toml"), "docs.localhost").await?;
    assert!(page.contains("Directory listing"), "{page}");
    Ok(())
}

#[tokio::test]
async fn the_container_example_serves() -> Result<()> {
    // The same program as the public image, with no need for a registry.
    let image = Image::of(Path::new(BUSYBOX), "").await?;
    let manifest = include_str!("../examples/container.toml");
    assert!(manifest.contains("busybox:stable"));
    let manifest = manifest.replace("busybox:stable", &image.name);
    let page = front_page(Cluster::with_engine().await?, &manifest, "hello.localhost").await?;
    assert!(page.starts_with("Hello from instance "), "{page}");
    Ok(())
}
