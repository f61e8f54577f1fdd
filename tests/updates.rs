//! Rollbacks, history and dry runs. `conformance` has updates under load, on each runtime.

use bourse_mesh::{Client, JoinToken};
use bourse_protocol::Change;
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::*;

const SMALL: &str = "memory = '64MiB'\ntrial = '1s'";

async fn history(cluster: &Cluster) -> Result<Vec<String>> {
    let versions: Vec<Value> = serde_json::from_str(&cluster.run(&["history", "shop", "--json"]).await?)?;
    Ok(versions.iter().filter_map(|version| Some(version["state"].as_str()?.to_owned())).collect())
}

#[tokio::test]
async fn a_version_whose_errors_jump_is_rolled_back_for_good() -> Result<()> {
    let (mut cluster, dispatcher) = Cluster::of(1, 1.0, "1GiB").await?;
    let good = cluster.sample("shop", 1.0, "memory = '64MiB'\ntrial = '1m'");
    cluster.apply(&good, &[]).await?;
    let load = Load::post(dispatcher, "shop.localhost", "/", 20.0);
    let faulty = good.replace("\"sample\"", "\"sample\",\"--faulty\"");
    let complaint = cluster.apply(&faulty, &[]).await.unwrap_err().to_string();
    assert!(complaint.contains("requests failed") && complaint.contains("cannot serve this request"), "{complaint}");
    load.finish().await;
    let client = Client::connect(&cluster.entry().unwrap().to_string(), &JoinToken::load(&cluster.home())?).await?;
    assert!(matches!(
        client.editions().await?.iter().find(|it| it.author == "root").unwrap().changes[..],
        [Change::Confirm(_)]
    ));

    cluster.daemon("d1").end(Signal::SIGKILL);
    cluster.daemon("n1").end(Signal::SIGINT);
    cluster.daemon("n1").restart()?;
    let status = cluster.until("it to run again", |status| !status.ready("shop").is_empty()).await?;
    let reply = Browser::new(status.ready("shop")[0].address.unwrap()).get("shop.localhost", "/").await?;
    assert!(reply.status.is_success());
    assert_eq!(history(&cluster).await?, ["rolled_back", "live"]);
    assert!(cluster.run(&["status"]).await?.contains("shop was rolled back"));
    cluster.apply(&good, &[]).await?;
    assert!(!cluster.run(&["status"]).await?.contains("rolled back"));
    Ok(())
}

#[tokio::test]
async fn with_no_room_requests_queue_across_a_swap_and_across_a_start_that_times_out() -> Result<()> {
    let (cluster, dispatcher) = Cluster::of(1, 1.0, "100MiB").await?;
    cluster.apply(&cluster.sample("shop", 1.0, SMALL), &[]).await?;
    let load = Load::post(dispatcher, "shop.localhost", "/", 20.0);
    cluster.apply(&cluster.sample("shop", 2.0, SMALL), &[]).await?;

    let silent = "[app.shop]\nhosts = ['shop.localhost']\nmemory = '64MiB'\nstart_timeout = '1s'\n\
                  process.command = ['sh', '-c', 'echo waiting for the database; exec sleep 600']";
    let complaint = cluster.apply(silent, &[]).await.unwrap_err().to_string();
    assert!(complaint.contains("not healthy within 1s") && complaint.contains("for the database"), "{complaint}");
    let tally = load.finish().await;
    assert!(tally.served > 0 && tally.served == tally.sent, "{tally:?}");
    Ok(())
}

#[tokio::test]
async fn a_rollback_by_hand_and_an_apply_both_keep_a_priority_that_was_set_since() -> Result<()> {
    let (cluster, _) = Cluster::of(1, 1.0, "1GiB").await?;
    cluster.apply(&cluster.sample("shop", 1.0, SMALL), &[]).await?;
    let first = cluster.status().await?.json["apps"][0]["revision"].clone();
    assert!(cluster.run(&["rollback", "shop"]).await.unwrap_err().to_string().contains("no earlier version"));
    cluster.run(&["priority", "shop", "7"]).await?;
    assert!(cluster.apply(&cluster.sample("shop", 2.0, SMALL), &[]).await?.contains("keeps priority 7"));

    cluster.run(&["rollback", "shop"]).await?;
    let status = cluster.status().await?;
    assert_eq!((&status.json["apps"][0]["revision"], status.apps[0].priority), (&first, Some(7.0)));
    assert_eq!(history(&cluster).await?, ["live", "replaced", "replaced"]);
    Ok(())
}

#[tokio::test]
async fn a_dry_run_names_who_would_lose_to_a_high_priority_and_that_is_who_loses() -> Result<()> {
    let (cluster, _) = Cluster::of(2, 1.0, "100MiB").await?;
    let app = |name, priority| cluster.sample(name, 1.0, &format!("{SMALL}\npriority = {priority}"));
    cluster.apply(&(app("blog", 1) + &app("shop", 5)), &[]).await?;
    let shop = cluster.status().await?.ready("shop")[0].address;

    let preview = cluster.apply(&app("bank", 10), &["--dry-run"]).await?;
    assert!(preview.contains("blog loses its instance") && !preview.contains("shop"), "{preview}");
    assert!(cluster.status().await?.app("bank").is_none());

    cluster.apply(&app("bank", 10), &[]).await?;
    let status = cluster.status().await?;
    assert!(status.instances("blog").is_empty() && status.ready("shop")[0].address == shop, "{:#}", status.json);
    Ok(())
}

#[tokio::test]
async fn a_wrong_health_path_fails_its_trial_and_is_not_held_against_the_old_instance() -> Result<()> {
    let (mut cluster, dispatcher) = Cluster::of(1, 1.0, "1GiB").await?;
    let good = cluster.sample("shop", 1.0, SMALL);
    cluster.apply(&good, &[]).await?;
    let load = Load::post(dispatcher, "shop.localhost", "/", 20.0);
    let wrong = good.replace("health = \"/up\"", "health = '/hold/none'\nstart_timeout = '5s'");
    let complaint = cluster.apply(&wrong, &[]).await.unwrap_err().to_string();
    assert!(complaint.contains("rolled back") && complaint.contains("/hold/none"), "{complaint}");
    let tally = load.finish().await;
    assert_eq!(tally.served, tally.sent, "{tally:?}");
    assert!(!cluster.daemon("d1").log().contains("Failing"));
    Ok(())
}
