//! Containers under real daemons.

use std::path::Path;

use bourse_lab::{Image, docker};
use nix::sys::signal::Signal;

use super::Valve;
use crate::harness::*;

#[tokio::test]
async fn a_container_outlives_its_daemon_is_replaced_when_out_of_memory_and_goes_when_removed() -> Result<()> {
    let image = Image::of(Path::new(BOURSE), "").await?;
    let (mut cluster, dispatcher) = Cluster::of(1, 1.0, "1GiB").await?;
    cluster.apply(&image.sample("shop", 1.0, "memory = '64MiB'"), &[]).await?;
    let greeting = async || {
        let reply = Browser::new(dispatcher).get("shop.localhost", "/").await?;
        ensure!(reply.status.is_success());
        Ok(reply.body)
    };
    let first = greeting().await?;

    cluster.daemon("n1").end(Signal::SIGKILL);
    assert_eq!(greeting().await?, first);
    cluster.daemon("n1").restart()?;
    let entry = cluster.daemon("n1").mesh_address().await?;
    cluster.enter_by(entry);
    let status = cluster.until("adoption", |status| !status.ready("shop").is_empty()).await?;
    let adopted = Browser::new(status.ready("shop")[0].address.unwrap());
    assert_eq!(adopted.get("shop.localhost", "/").await?.body, first);

    assert!(adopted.get("shop.localhost", "/hold/400").await.is_err());
    cluster.until("a word of it", |status| status.json.to_string().contains("ran out of memory")).await?;
    assert_ne!(wait_for("a replacement", greeting).await?, first);

    cluster.run(&["remove", "shop", "--yes"]).await?;
    assert_eq!(docker(&["ps", "--all", "--quiet", "--filter", &format!("ancestor={}", image.name)]).await?, "");
    Ok(())
}

#[tokio::test]
async fn a_node_whose_engine_is_stuck_stays_a_member_and_bids_only_for_other_runtimes() -> Result<()> {
    let image = Image::of(Path::new(BOURSE), "").await?;
    let mut cluster = Cluster::empty().await?;
    let valve = Valve::new(cluster.dir())?;
    let engine = format!("DOCKER_HOST=unix://{}", valve.socket.display());
    cluster
        .start(&["env", &engine], "node", "n1", &["--cpu", "1", "--memory", "1GiB"])
        .await?
        .word_after("selling")
        .await?;

    valve.open.send_replace(false);
    cluster.daemon("n1").word_after("not bidding for containers").await?;
    cluster.apply(&image.sample("shop", 1.0, "memory = '64MiB'\npriority = 10"), &["--detach"]).await?;
    cluster.apply(&cluster.sample("blog", 1.0, "memory = '64MiB'"), &[]).await?;
    let status = cluster.status().await?;
    assert!(status.is_up("n1") && status.instances("shop").is_empty(), "{:#}", status.json);
    assert_eq!(status.json["nodes"][0]["runtimes"], serde_json::json!(["process"]));

    valve.open.send_replace(true);
    cluster.until("the container", |status| !status.ready("shop").is_empty()).await?;
    // While the valve is still served.
    cluster.run(&["remove", "shop", "--yes"]).await.map(drop)
}
