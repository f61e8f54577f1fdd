//! Singletons on real nodes.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::*;

/// Nodes `n1` to `n3`, of which `n2` is the largest and `n3` the next. They share the storage `locks`.
async fn three_nodes() -> Result<(Cluster, std::net::SocketAddr)> {
    let mut cluster = Cluster::empty().await?;
    let locks = cluster.dir().join("locks");
    std::fs::create_dir(&locks)?;
    std::fs::set_permissions(&locks, PermissionsExt::from_mode(0o777))?;
    for (name, memory) in [("n1", "256MiB"), ("n2", "1GiB"), ("n3", "512MiB")] {
        cluster.node_with(name, 1.0, memory, &["--mount", &format!("locks={}", locks.display())]).await?;
    }
    let dispatcher = cluster.dispatcher("d1", "127.0.0.1:0").await?;
    Ok((cluster, dispatcher))
}

/// Each instance holds a lock for as long as it runs, and leaves the file `twice` if another has it.
fn bank(cluster: &Cluster, version: u32) -> String {
    let script = r#"cd "$BOURSE_MOUNT_LOCKS"; exec 9>bank; flock -n 9 || touch twice; exec "$0" sample --cpu-ms 1"#;
    let command = json!(["sh", "-c", script, cluster.binary()]);
    format!(
        "[app.bank]\nhosts = ['bank.localhost']\nmemory = '64MiB'\nsingleton = true\n\
         process = {{ command = {command}, mounts = ['locks'], env = {{ VERSION = {version} }} }}"
    )
}

async fn runs_on(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.until(&format!("bank on {node}"), |status| status.share("bank", node) == 1.0).await?;
    ensure!(!cluster.dir().join("locks/twice").exists(), "it ran twice");
    Ok(())
}

#[tokio::test]
async fn a_singleton_is_updated_and_handed_over_with_no_overlap_and_no_failed_request() -> Result<()> {
    let (mut cluster, dispatcher) = three_nodes().await?;
    cluster.apply(&bank(&cluster, 1), &[]).await?;
    runs_on(&cluster, "n2").await?;
    let load = Load::post(dispatcher, "bank.localhost", "/", 20.0);
    cluster.apply(&bank(&cluster, 2), &[]).await?;
    runs_on(&cluster, "n2").await?;

    let refusal = cluster.run(&["release", "bank", "--yes"]).await.unwrap_err().to_string();
    assert!(refusal.contains("n2 runs it"), "{refusal}");
    cluster.run(&["drain", "n2"]).await?;
    cluster.daemon("n2").end(Signal::SIGKILL);
    runs_on(&cluster, "n3").await?;
    assert_eq!(load.finish().await.failures, BTreeMap::new());
    Ok(())
}

#[tokio::test]
async fn a_singleton_waits_for_its_node_until_it_is_released() -> Result<()> {
    let (mut cluster, dispatcher) = three_nodes().await?;
    cluster.apply(&bank(&cluster, 1), &[]).await?;
    let greeting = async || anyhow::Ok(Browser::new(dispatcher).get("bank.localhost", "/").await?.body);
    let first = greeting().await?;
    let waits = |status: &Status| status.json["apps"][0]["why"].to_string().contains("bourse release bank");

    cluster.daemon("n2").end(Signal::SIGKILL);
    cluster.until("word of the wait", waits).await?;
    assert!(cluster.run(&["explain", "bank"]).await?.contains("waits for n2"));
    cluster.daemon("n2").restart()?;
    runs_on(&cluster, "n2").await?;
    assert_eq!(greeting().await?, first);

    cluster.daemon("n2").end(Signal::SIGINT);
    cluster.until("word of the wait", waits).await?;
    assert!(cluster.run(&["release", "bank"]).await.is_err());
    cluster.run(&["release", "bank", "--yes"]).await?;
    cluster.daemon("n2").restart()?;
    let status = cluster.until("n2 to be back", |status| status.is_up("n2")).await?;
    assert_eq!(status.instances("bank").len(), 1);
    runs_on(&cluster, "n3").await
}
