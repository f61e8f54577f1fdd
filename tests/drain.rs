//! Drains, Ctrl-C and freezes. `conformance` has a drain under load, on each runtime.

use nix::sys::signal::Signal;

use crate::harness::*;

#[tokio::test]
async fn a_drain_checks_first_names_what_it_waits_for_and_lasts_until_it_is_lifted() -> Result<()> {
    let (mut cluster, _) = Cluster::of(2, 1.0, "1GiB").await?;
    cluster.apply(&cluster.sample("shop", 1.0, "memory = '64MiB'\nmin_instances = 2"), &[]).await?;
    let refusal = cluster.run(&["drain", "n2"]).await.unwrap_err().to_string();
    assert!(refusal.contains("shop needs 2 nodes") && refusal.contains("nothing was changed"), "{refusal}");

    let impatience = cluster.run(&["drain", "n2", "--force", "--deadline", "0s"]).await.unwrap_err().to_string();
    assert!(impatience.contains("waiting for a node with room for shop"), "{impatience}");
    assert!(cluster.run(&["drain", "n2", "--force"]).await?.contains("n2 is empty"));

    cluster.daemon("n2").end(Signal::SIGKILL);
    cluster.daemon("n2").restart()?;
    cluster.daemon("n2").word_after("selling").await?;
    cluster.apply(&cluster.sample("blog", 1.0, "memory = '64MiB'"), &[]).await?;
    let status = cluster.until("n2", |status| status.is_up("n2")).await?;
    assert_eq!(
        (&status.json["nodes"][1]["drain"], &status.json["nodes"][1]["instances"]),
        (&"drained".into(), &0.into())
    );

    cluster.run(&["undrain", "n2"]).await?;
    cluster.until("its minimum", |status| status.ready("shop").len() == 2).await.map(drop)
}

#[tokio::test]
async fn an_interrupted_node_hands_over_without_failing_a_request_even_in_a_freeze() -> Result<()> {
    let (mut cluster, dispatcher) = Cluster::of(2, 1.0, "1GiB").await?;
    cluster.apply(&cluster.sample("shop", 1.0, "memory = '64MiB'"), &[]).await?;
    cluster.run(&["freeze", "shop"]).await?;
    assert!(cluster.run(&["status"]).await?.contains("frozen for shop"));
    cluster.run(&["unfreeze", "shop"]).await?;
    cluster.run(&["freeze"]).await?;
    assert!(cluster.run(&["status"]).await?.contains("frozen for the whole cluster"));

    let holder = cluster.status().await?.ready("shop")[0].node.clone();
    let load = Load::post(dispatcher, "shop.localhost", "/", 50.0);
    eventually("replies", async || load.tally().served > 20).await?;
    cluster.daemon(&holder).signal(Signal::SIGINT);
    eventually("it to end", async || !cluster.daemon(&holder).is_running()).await?;
    let served = load.tally().served;
    eventually("more replies", async || load.tally().served > served + 20).await?;
    let tally = load.finish().await;
    assert_eq!(tally.served, tally.sent, "{tally:?}");
    Ok(())
}
