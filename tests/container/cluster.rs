//! Containers under real daemons.

use std::path::Path;

use bourse_lab::{Image, docker};
use nix::sys::signal::Signal;

use super::Valve;
use crate::harness::bench::BUSYBOX;
use crate::harness::*;

#[tokio::test]
async fn a_container_outlives_its_daemon_is_replaced_when_out_of_memory_and_goes_when_removed() -> Result<()> {
    let image = Image::of(Path::new(BOURSE), "").await?;
    let (mut cluster, dispatcher) = Cluster::with_engine().await?;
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
async fn a_container_gets_its_files_and_secrets_and_its_log_is_masked() -> Result<()> {
    let image = Image::of(Path::new(BUSYBOX), "").await?;
    let (cluster, dispatcher) = Cluster::with_engine().await?;
    let script = "echo \"given $PASSWORD\"; echo \"$(busybox cat page) $PASSWORD\" > /tmp/page; \
                  trap exit TERM; busybox httpd -f -p $PORT -h /tmp & wait";
    cluster.site(&[("page", b"shipped"), ("run.sh", script.as_bytes())], "")?;
    let manifest = format!(
        "[app.site]\nhosts = ['site.localhost']\nmemory = '64MiB'\n[app.site.container]\nimage = '{}'\nport = 8080\n\
         command = ['/bin/busybox', 'sh', 'run.sh']\nfiles = './site'\nenv.PASSWORD = {{ secret = 'db' }}",
        image.name
    );
    cluster.run_with(&["secret", "set", "db"], "hunter2").await?;
    cluster.apply(&manifest, &[]).await?;
    assert_eq!(wait_for("the page", async || page(dispatcher, "/page").await).await?, "shipped hunter2\n");
    eventually("its log", async || cluster.run(&["logs", "site"]).await.is_ok_and(|log| log.contains("given ***")))
        .await?;
    cluster.run(&["remove", "site", "--yes"]).await.map(drop)
}

#[tokio::test]
async fn a_node_whose_engine_is_stuck_stays_a_member_and_bids_only_for_other_runtimes() -> Result<()> {
    let image = Image::of(Path::new(BOURSE), "").await?;
    let mut cluster = Cluster::empty().await?;
    let valve = Valve::new(cluster.dir()).await?;
    cluster.use_engine(&valve.socket);
    cluster.node("n1", 1.0, "1GiB").await?;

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

#[tokio::test]
async fn a_test_cluster_has_no_engine_unless_it_asks_for_one() -> Result<()> {
    let runtimes =
        async |(cluster, _): (Cluster, _)| anyhow::Ok(cluster.status().await?.json["nodes"][0]["runtimes"].clone());
    assert_eq!(runtimes(Cluster::of(1, 1.0, "1GiB").await?).await?, serde_json::json!(["process"]));
    assert_eq!(runtimes(Cluster::with_engine().await?).await?, serde_json::json!(["process", "container"]));
    Ok(())
}
