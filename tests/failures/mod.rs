//! Daemons on hosts of their own, which are killed, stopped and cut off under load.

mod hosts;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use bourse_lab::Tally;
use nix::sys::signal::Signal;

use self::hosts::Hosts;
use crate::harness::*;

const RPS: f64 = 20.0;

fn addresses(status: &Status) -> BTreeSet<SocketAddr> {
    status.instances("shop").iter().flat_map(|instance| instance.address).collect()
}

#[track_caller]
fn assert_all_served(tally: &Tally) {
    assert!(tally.sent > 0 && tally.served == tally.sent, "{tally:?}");
}

/// Waits until `load` has had a second's worth of replies more.
async fn goes_on(load: &Load) -> Result<()> {
    let before = load.tally().served;
    eventually("requests to be served", async || load.tally().served >= before + RPS as u64).await
}

#[tokio::test]
async fn the_only_node_is_restarted_killed_and_stopped_and_no_request_fails() -> Result<()> {
    let mut hosts = Hosts::start(&["n1"], &["d1"]).await?;
    let before = hosts.deploy(1).await?;
    let load = Load::post(hosts.http("d1"), "shop.localhost", "/", RPS);

    for signal in [Signal::SIGTERM, Signal::SIGKILL, Signal::SIGSTOP] {
        goes_on(&load).await?;
        hosts.cluster.daemon("n1").signal(signal);
        hosts.seen_from("d1", "n1 to be taken for dead", |status| !status.is_up("n1")).await?;
        goes_on(&load).await?;
        match signal {
            Signal::SIGSTOP => hosts.cluster.daemon("n1").signal(Signal::SIGCONT),
            _ => hosts.restart("n1").await?,
        }
        let after = hosts.seen_from("d1", "n1 to return", |s| s.is_up("n1") && s.ready("shop").len() == 1).await?;
        assert_eq!(addresses(&after), addresses(&before), "after {signal}");
    }
    goes_on(&load).await?;
    assert_all_served(&load.finish().await);
    Ok(())
}

#[tokio::test]
async fn a_daemon_that_is_killed_at_any_step_of_a_start_leaves_exactly_one_instance() -> Result<()> {
    let mut hosts = Hosts::start(&["n1"], &[]).await?;
    let folder = hosts.cluster.daemon("n1").data_dir.join("instances");
    for milliseconds in [0, 2, 10, 40, 160] {
        let manifest = hosts.cluster.sample("shop", 0.0, "memory = '64MiB'");
        hosts.cluster.apply(&manifest, &["--detach"]).await?;
        eventually("the start to begin", async || folder.read_dir().is_ok_and(|mut all| all.next().is_some())).await?;
        tokio::time::sleep(Duration::from_millis(milliseconds)).await;
        hosts.cluster.daemon("n1").signal(Signal::SIGKILL);
        hosts.restart("n1").await?;

        let status = hosts.seen_from("n1", "an instance", |status| status.ready("shop").len() == 1).await?;
        assert_eq!(hosts.listeners("n1")?, addresses(&status), "killed after {milliseconds} ms");
        hosts.cluster.run(&["remove", "shop", "--yes"]).await?;
        eventually("nothing to be left", async || folder.read_dir().is_ok_and(|mut all| all.next().is_none())).await?;
        assert_eq!(hosts.listeners("n1")?, BTreeSet::new());
    }
    Ok(())
}

#[tokio::test]
async fn a_silent_nodes_share_is_awarded_again_and_repeatable_requests_wait_for_it() -> Result<()> {
    let hosts = Hosts::start(&["n1", "n2", "n3"], &["d1"]).await?;
    let before = hosts.deploy(1).await?;
    let victim = before.ready("shop")[0].node.clone();
    let gets = Load::get(hosts.http("d1"), "shop.localhost", "/", RPS);
    let posts = Load::post(hosts.http("d1"), "shop.localhost", "/", RPS);
    goes_on(&gets).await?;

    let others = hosts.all_but(&victim);
    hosts.split(&[&victim], 100)?;
    let silent_since = Instant::now();
    let folders: Vec<_> = others.iter().map(|name| hosts.cluster.dir().join(name).join("instances")).collect();
    let is_starting = || folders.iter().any(|folder| folder.read_dir().is_ok_and(|mut all| all.next().is_some()));
    eventually("a new instance", async || is_starting()).await?;
    println!("from silence to the new instance's start: {:.2?}", silent_since.elapsed());
    let sent_by_then = posts.tally().sent;

    goes_on(&posts).await?;
    assert_all_served(&gets.finish().await);
    let posts = posts.finish().await;
    println!("{posts:?}");
    assert!(posts.refused == 0 && posts.failed() < sent_by_then, "{posts:?}");
    Ok(())
}

#[tokio::test]
async fn each_side_of_a_partition_serves_and_replaces_what_it_lost_and_healing_stops_nothing() -> Result<()> {
    let mut hosts = Hosts::start(&["n1", "n2", "n3", "n4"], &["d1", "d2"]).await?;
    let before = hosts.deploy(2).await?;
    let loads = ["d1", "d2"].map(|name| Load::get(hosts.http(name), "shop.localhost", "/", RPS));

    // Each side has one holder and one idle node.
    let holder = before.ready("shop")[0].node.as_str();
    let idle = before.nodes.iter().find(|node| before.share("shop", &node.name) == 0.0).unwrap();
    hosts.split(&["d1", holder, &idle.name], 100)?;
    let mut running = BTreeSet::new();
    for (dispatcher, load) in ["d1", "d2"].into_iter().zip(&loads) {
        let is_whole =
            |s: &Status| s.ready("shop").len() == 2 && s.nodes.iter().filter(|n| n.state == "up").count() == 2;
        running.extend(addresses(&hosts.seen_from(dispatcher, "a side to make up its minimum", is_whole).await?));
        goes_on(load).await?;
    }
    assert_eq!(running.len(), 4);

    hosts.heal()?;
    let healed = Instant::now();
    for dispatcher in ["d1", "d2"] {
        let is_one = |s: &Status| s.nodes.iter().all(|node| node.state == "up") && addresses(s) == running;
        hosts.seen_from(dispatcher, "one view", is_one).await?;
    }
    println!("from healing to one view: {:.2?}", healed.elapsed());

    hosts.split(&["d1", holder], 5)?;
    for _ in 0..5 {
        goes_on(&loads[0]).await?;
    }
    for load in loads {
        assert_all_served(&load.finish().await);
    }
    Ok(())
}

#[tokio::test]
async fn with_damaged_catalogues_and_no_peer_a_node_and_a_dispatcher_serve_on_and_are_refilled_later() -> Result<()> {
    let mut hosts = Hosts::start(&["n1", "n2"], &["d1"]).await?;
    let before = hosts.deploy(2).await?;
    let running = hosts.listeners("n1")?;
    hosts.split(&["n2"], 100)?;
    for name in ["n1", "d1"] {
        hosts.cluster.daemon(name).end(if name == "d1" { Signal::SIGTERM } else { Signal::SIGKILL });
        std::fs::write(hosts.cluster.daemon(name).data_dir.join("mesh/catalogue"), "damaged")?;
    }
    for (name, started) in [("n1", "selling "), ("d1", "serving HTTP on ")] {
        hosts.restart(name).await?;
        hosts.cluster.daemon(name).word_after(started).await?;
    }
    let load = Load::get(hosts.http("d1"), "shop.localhost", "/", RPS);
    for _ in 0..5 {
        goes_on(&load).await?;
    }
    assert_eq!(hosts.listeners("n1")?, running);

    hosts.heal()?;
    hosts.seen_from("n1", "the catalogue", |status| addresses(status) == addresses(&before)).await?;
    assert_all_served(&load.finish().await);
    Ok(())
}
