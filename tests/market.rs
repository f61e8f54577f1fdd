//! The market, on real nodes under real load.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use crate::harness::*;

const SMALL: &str = "memory = '64MiB'";
/// Room for one small instance, but not for two.
const ROOM_FOR_ONE: &str = "100MiB";

/// Waits until, over two seconds, the part of `load` that is served meets `condition`.
async fn until_served(what: &str, load: &Load, condition: impl Fn(f64) -> bool) -> Result<()> {
    wait_for(what, async || {
        let part = load.served_part(Duration::from_secs(2)).await;
        ensure!(condition(part), "{:.0}% is served", part * 100.0);
        Ok(())
    })
    .await
}

/// The white paper's example.
#[tokio::test]
async fn a_surge_overflows_to_two_peers_and_one_unloads_a_cheaper_application() -> Result<()> {
    let (cluster, dispatcher) = Cluster::of(3, 0.2, ROOM_FOR_ONE).await?;
    let cheap = cluster.sample("b", 10.0, &format!("{SMALL}\nmin_instances = 0\nmax_instances = 1"));
    let dear = cluster.sample("c", 10.0, &format!("{SMALL}\npriority = 5"));
    cluster.apply(&(cheap + &dear), &[]).await?;
    let _b = Load::post(dispatcher, "b.localhost", "/", 2.0);
    let c = Load::post(dispatcher, "c.localhost", "/", 2.0);
    let before = cluster.until("a node each", |s| s.ready("b").len() == 1 && s.ready("c").len() == 1).await?;
    let (home_of_b, home_of_c) = (&before.ready("b")[0].node, &before.ready("c")[0].node);

    // Half a core: more than two nodes can serve.
    c.set_rate(50.0);
    let after = cluster
        .until("c on every node", |s| {
            ["n1", "n2", "n3"].iter().all(|node| s.share("c", node) > 0.1) && s.instances("b").is_empty()
        })
        .await?;
    assert_ne!(home_of_b, home_of_c);
    assert!(after.share("c", home_of_c) < 0.6);
    assert!((after.ready("c").iter().map(|instance| instance.share).sum::<f64>() - 1.0).abs() < 1e-6);
    assert!(after.trades.iter().filter(|trade| trade.app == "c").count() >= 2);

    until_served("all of c to be served", &c, |part| part > 0.97).await?;
    cluster.until("b to show as unserved", |status| status.app("b").unwrap().unserved_rps > 0.0).await?;
    assert_eq!(c.finish().await.failures, BTreeMap::new());
    Ok(())
}

async fn requests_seen(instances: &[SocketAddr]) -> Result<Vec<f64>> {
    let mut counts = Vec::new();
    for &address in instances {
        counts.push(Browser::new(address).get("shop.localhost", "/count").await?.body.parse()?);
    }
    Ok(counts)
}

#[tokio::test]
async fn each_instance_gets_its_share_of_ten_thousand_requests() -> Result<()> {
    let (mut cluster, dispatcher) = Cluster::of(1, 1.0, ROOM_FOR_ONE).await?;
    cluster.node("n2", 2.0, ROOM_FOR_ONE).await?;
    cluster.node("n3", 4.0, ROOM_FOR_ONE).await?;
    cluster.apply(&cluster.sample("shop", 0.0, &format!("{SMALL}\nmin_instances = 3")), &[]).await?;
    let load = Load::get(dispatcher, "shop.localhost", "/", 500.0);
    let status = cluster.until("three holders", |status| status.ready("shop").len() == 3).await?;
    let nodes: Vec<&str> = status.ready("shop").iter().map(|instance| instance.node.as_str()).collect();
    let addresses: Vec<SocketAddr> = status.ready("shop").iter().flat_map(|instance| instance.address).collect();

    // The market may move shares meanwhile, so each stretch of requests is set against the shares of its time.
    let first = requests_seen(&addresses).await?;
    let (mut last, mut due) = (first.clone(), [0.0; 3]);
    let total = |counts: &[f64]| counts.iter().sum::<f64>();
    wait_for("10,000 requests", async || {
        let status = cluster.status().await?;
        let now = requests_seen(&addresses).await?;
        for (due, node) in due.iter_mut().zip(&nodes) {
            *due += status.share("shop", node) * (total(&now) - total(&last));
        }
        last = now;
        ensure!(total(&due) >= 10_000.0, "{:?}", load.tally());
        Ok(())
    })
    .await?;

    for (index, node) in nodes.iter().enumerate() {
        let (got, share) = ((last[index] - first[index]) / total(&due), due[index] / total(&due));
        println!("{node}: a share of {share:.4}, and {got:.4} of the traffic");
        assert!((got - share).abs() < 0.01);
    }
    Ok(())
}

#[tokio::test]
async fn raising_a_starved_applications_priority_gives_it_the_capacity() -> Result<()> {
    let (cluster, dispatcher) = Cluster::of(2, 0.15, "256MiB").await?;
    let rich = cluster.sample("rich", 10.0, &format!("{SMALL}\npriority = 10"));
    cluster.apply(&(rich + &cluster.sample("poor", 10.0, SMALL)), &[]).await?;
    let rich = Load::post(dispatcher, "rich.localhost", "/", 40.0);
    let poor = Load::post(dispatcher, "poor.localhost", "/", 18.0);
    until_served("poor to starve", &poor, |part| part < 0.2).await?;

    cluster.run(&["priority", "poor", "100"]).await?;
    until_served("poor to be served", &poor, |part| part > 0.95).await?;
    until_served("rich to give way", &rich, |part| part < 0.5).await?;
    assert_eq!(rich.finish().await.failed() + poor.finish().await.failed(), 0);
    Ok(())
}

#[tokio::test]
async fn with_a_value_per_request_the_cheaper_request_of_equal_value_wins() -> Result<()> {
    let (cluster, dispatcher) = Cluster::of(1, 0.3, "256MiB").await?;
    let settings = format!("{SMALL}\nvalue_per_request = 1");
    cluster.apply(&(cluster.sample("light", 4.0, &settings) + &cluster.sample("heavy", 20.0, &settings)), &[]).await?;
    let light = Load::get(dispatcher, "light.localhost", "/", 45.0);
    let heavy = Load::get(dispatcher, "heavy.localhost", "/", 15.0);

    until_served("heavy to be shed", &heavy, |part| part < 0.6).await?;
    until_served("light to be served", &light, |part| part > 0.97).await
}

#[tokio::test]
async fn a_whole_share_moves_without_a_failed_request() -> Result<()> {
    let mut cluster = Cluster::empty().await?;
    for (name, side) in [("n1", "side=left"), ("n2", "side=right")] {
        cluster.start(&[], "node", name, &["--cpu", "1", "--memory", "256MiB", "--label", side]).await?;
    }
    let dispatcher = cluster.dispatcher("d1", "127.0.0.1:0").await?;
    let on = |side| cluster.sample("shop", 2.0, &format!("{SMALL}\nrequires = {{ side = '{side}' }}"));
    cluster.apply(&on("left"), &[]).await?;
    let load = Load::post(dispatcher, "shop.localhost", "/", 100.0);

    for (side, node) in [("right", "n2"), ("left", "n1"), ("right", "n2")] {
        cluster.apply(&on(side), &[]).await?;
        cluster.until("the move", |s| s.share("shop", node) == 1.0 && s.instances("shop").len() == 1).await?;
    }
    let tally = load.finish().await;
    assert!(tally.sent > 0 && tally.served == tally.sent, "{tally:?}");
    Ok(())
}
