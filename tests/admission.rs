//! Who may join, who may change the catalogue, and what it survives.

use std::fs;

use nix::sys::signal::Signal;

use crate::harness::*;

#[tokio::test]
async fn a_node_with_another_clusters_token_is_turned_away() -> Result<()> {
    let (cluster, _) = Cluster::of(1, 1.0, "256MiB").await?;
    let mut other = Cluster::empty().await?;
    other.enter_by(cluster.entry().unwrap());

    let complaint = match other.start(&[], "node", "stranger", &[]).await {
        Ok(stranger) => stranger.word_after("error:").await.map(|_| stranger.log())?,
        Err(error) => format!("{error:#}"),
    };
    assert!(complaint.contains("token"), "{complaint}");
    assert!(other.run(&["status"]).await.unwrap_err().to_string().contains("token"));
    assert_eq!(cluster.status().await?.nodes.len(), 1);
    Ok(())
}

#[tokio::test]
async fn the_join_token_alone_reads_but_changes_nothing() -> Result<()> {
    let (cluster, _) = Cluster::of(1, 1.0, "256MiB").await?;
    let manifest = cluster.sample("shop", 1.0, "memory = '64MiB'");
    let key = cluster.home().join("admin.key");

    fs::remove_file(&key)?;
    assert!(cluster.apply(&manifest, &[]).await.unwrap_err().to_string().contains("admin.key"));
    fs::copy(Cluster::empty().await?.home().join("admin.key"), &key)?;
    assert!(cluster.apply(&manifest, &[]).await.is_err());
    assert!(cluster.status().await?.apps.is_empty());
    Ok(())
}

#[tokio::test]
async fn manifests_reach_every_node_and_survive_a_restart_of_all() -> Result<()> {
    let mut cluster = Cluster::empty().await?;
    cluster.node("n1", 1.0, "256MiB").await?;
    cluster.apply(&cluster.sample("shop", 1.0, "memory = '64MiB'"), &[]).await?;
    cluster.run(&["priority", "shop", "7"]).await?;
    // Each joins later than the change, and through the one before it.
    for name in ["n2", "n3"] {
        cluster.node(name, 1.0, "256MiB").await?;
        let address = cluster.daemon(name).mesh_address().await?;
        cluster.enter_by(address);
        cluster.until("the manifest", |status| status.app("shop").is_some()).await?;
    }

    for name in ["n1", "n2", "n3"] {
        cluster.daemon(name).end(Signal::SIGINT);
    }
    for name in ["n3", "n2", "n1"] {
        cluster.daemon(name).restart()?;
        let address = cluster.daemon(name).mesh_address().await?;
        cluster.enter_by(address);
        let status = cluster.until("the application", |status| !status.ready("shop").is_empty()).await?;
        assert_eq!(status.app("shop").unwrap().priority, Some(7.0));
    }
    cluster.until("one cluster", |status| ["n1", "n2", "n3"].iter().all(|node| status.is_up(node))).await?;
    Ok(())
}
