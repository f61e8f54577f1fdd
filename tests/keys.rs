//! Tokens, named keys and eviction, through the command line.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::{Cluster, Load, Result, ensure, wait_for};

/// A `$BOURSE_HOME` with the cluster's token as it is now.
fn home(cluster: &Cluster, name: &str) -> Result<PathBuf> {
    let home = cluster.dir().join(name);
    fs::create_dir(&home)?;
    fs::copy(cluster.home().join("join.token"), home.join("join.token"))?;
    Ok(home)
}

/// What a verb that must fail complains of.
fn refusal(cluster: &Cluster, home: &Path, args: &[&str]) -> Result<String> {
    let output = cluster.command(&[]).env("BOURSE_HOME", home).args(args).output()?;
    ensure!(!output.status.success(), "bourse {args:?} succeeded");
    Ok(String::from_utf8(output.stderr)?)
}

#[tokio::test]
async fn a_daemon_with_the_wrong_token_exits_and_says_so() -> Result<()> {
    let (mut cluster, other) = (Cluster::empty().await?, Cluster::empty().await?);
    cluster.node("n1", 1.0, "1GiB").await?;
    let peer = cluster.entry().unwrap().to_string();
    let node = ["node", "--listen", "127.0.0.1:0", "--data-dir", "stranger", "--peer", &peer];
    assert!(refusal(&cluster, &other.home(), &node)?.contains("wrong join token"));
    Ok(())
}

#[tokio::test]
async fn a_delegated_key_changes_only_priorities_and_only_until_it_is_revoked() -> Result<()> {
    let mut cluster = Cluster::empty().await?;
    cluster.node("n1", 1.0, "1GiB").await?;
    cluster.apply(&cluster.sample("shop", 1.0, "memory = \"64MiB\""), &["--detach"]).await?;
    let console = home(&cluster, "console")?;
    cluster.run(&["key", "add", "console", "--priorities-only", "--out", "console/admin.key"]).await?;
    assert!(cluster.run(&["key", "add", "Console"]).await.is_err());

    assert!(
        cluster.command(&[]).env("BOURSE_HOME", &console).args(["priority", "shop", "7"]).output()?.status.success()
    );
    assert!(refusal(&cluster, &console, &["remove", "shop", "--yes"])?.contains("only priorities"));
    assert!(refusal(&cluster, &console, &["key", "add", "friend"])?.contains("may add or revoke keys"));
    assert!(!cluster.dir().join("friend.key").exists());

    cluster.run(&["key", "revoke", "console"]).await?;
    assert!(cluster.run(&["key", "list"]).await?.contains("revoked"));
    assert!(refusal(&cluster, &console, &["priority", "shop", "9"])?.contains("has been revoked"));
    assert_eq!(cluster.status().await?.app("shop").unwrap().priority, Some(7.0));
    Ok(())
}

#[tokio::test]
async fn evicting_a_node_under_load_fails_no_request() -> Result<()> {
    let (mut cluster, dispatcher) = Cluster::of(3, 1.0, "1GiB").await?;
    cluster.apply(&cluster.sample("shop", 1.0, "memory = \"64MiB\"\nmin_instances = 2"), &[]).await?;
    let status = cluster.until("two instances", |status| status.instances("shop").len() >= 2).await?;
    let victim = status.instances("shop").iter().find(|instance| instance.node != "n1").unwrap().node.clone();
    let old_home = home(&cluster, "old")?;
    let load = Load::post(dispatcher, "shop.localhost", "/", 30.0);

    cluster.run(&["evict", &victim]).await?;
    wait_for("the evicted daemon to exit", async || {
        ensure!(!cluster.daemon(&victim).is_running(), "it is running");
        Ok(())
    })
    .await?;
    assert!(cluster.daemon(&victim).log().contains("has been evicted"));
    cluster.until("its replacement", |status| !status.is_up(&victim) && status.instances("shop").len() >= 2).await?;
    assert!(refusal(&cluster, &old_home, &["status"])?.contains("was replaced"));
    cluster.node("n4", 1.0, "1GiB").await?;

    let tally = load.finish().await;
    assert!(tally.sent > 0 && tally.served == tally.sent, "{tally:?}");
    Ok(())
}
