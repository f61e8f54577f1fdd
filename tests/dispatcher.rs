//! Dispatchers as daemons: several of them, restarted, stopped and starved.

use std::net::SocketAddr;
use std::time::Duration;

use nix::sys::signal::Signal;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::harness::*;

const HOST: &str = "shop.localhost";

async fn until_served(dispatcher: SocketAddr) -> Result<()> {
    wait_for("a reply", async || {
        let reply = Browser::new(dispatcher).get(HOST, "/").await?;
        ensure!(reply.status.is_success(), "{}", reply.body);
        Ok(())
    })
    .await
}

async fn until_it_has_served_more(load: &Load) -> Result<()> {
    let before = load.tally().served;
    wait_for("more replies", async || {
        ensure!(load.tally().served > before + 20, "{:?}", load.tally());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_whole_share_moves_while_one_dispatcher_hears_late_and_no_request_fails() -> Result<()> {
    let mut cluster = Cluster::empty().await?;
    for node in ["n1", "n2"] {
        cluster.node_with(node, 1.0, "1GiB", &["--label", &format!("rack={node}")]).await?;
    }
    let dispatchers = [cluster.dispatcher("d1", "127.0.0.1:0").await?, cluster.dispatcher("d2", "127.0.0.1:0").await?];
    let on = |node| cluster.sample("shop", 1.0, &format!("memory = '64MiB'\nrequires.rack = '{node}'"));
    let (before, after) = (on("n1"), on("n2"));
    cluster.apply(&before, &[]).await?;
    let loads = dispatchers.map(|dispatcher| Load::post(dispatcher, HOST, "/", 30.0));
    until_it_has_served_more(&loads[1]).await?;

    cluster.daemon("d2").signal(Signal::SIGSTOP);
    let late = cluster.daemon("d2").pid();
    let (applied, resumed) = tokio::join!(cluster.apply(&after, &["--detach"]), async {
        tokio::time::sleep(Duration::from_secs(2)).await;
        nix::sys::signal::kill(late, Signal::SIGCONT)
    });
    applied.and(Ok(resumed?))?;
    let moved = |status: &Status| status.instances("shop").iter().all(|instance| instance.node == "n2");
    cluster
        .until("the seller to stop its instance", |status| moved(status) && !status.ready("shop").is_empty())
        .await?;
    for load in loads {
        until_it_has_served_more(&load).await?;
        let tally = load.finish().await;
        assert_eq!(tally.failed(), 0, "{tally:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_dispatcher_that_restarts_with_the_mesh_down_serves_from_its_last_routes() -> Result<()> {
    let (mut cluster, dispatcher) = Cluster::of(1, 1.0, "1GiB").await?;
    cluster.apply(&cluster.sample("shop", 1.0, "memory = '64MiB'"), &[]).await?;
    until_served(dispatcher).await?;
    let routes = cluster.daemon("d1").data_dir.join("routes.json");
    wait_for("the route to be saved", async || {
        ensure!(std::fs::read_to_string(&routes)?.contains("127.0.0.1:"));
        Ok(())
    })
    .await?;

    cluster.daemon("n1").end(Signal::SIGKILL);
    for ending in [Signal::SIGKILL, Signal::SIGTERM] {
        let daemon = cluster.daemon("d1");
        daemon.end(ending);
        daemon.restart()?;
        let restarted = Browser::new(daemon.address_after("serving HTTP on ").await?);
        assert!(restarted.get(HOST, "/").await?.status.is_success());
    }

    let daemon = cluster.daemon("d1");
    daemon.end(Signal::SIGTERM);
    let an_hour_ago = std::time::SystemTime::now() - std::time::Duration::from_secs(3600);
    std::fs::File::open(&routes)?.set_modified(an_hour_ago)?;
    daemon.restart()?;
    wait_for("routes that are too old to be dropped", async || {
        let saved = std::fs::read_to_string(&routes)?;
        ensure!(saved.contains("shop") && !saved.contains("127.0.0.1:"));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn sigterm_lets_an_open_request_finish() -> Result<()> {
    let (mut cluster, dispatcher) = Cluster::of(1, 1.0, "1GiB").await?;
    cluster.apply(&cluster.sample("shop", 1.0, "memory = '64MiB'"), &[]).await?;
    let mut client = TcpStream::connect(dispatcher).await?;
    client.write_all(format!("GET / HTTP/1.1\r\nHost: {HOST}\r\n").as_bytes()).await?;

    let daemon = cluster.daemon("d1");
    daemon.signal(Signal::SIGTERM);
    wait_for("the port to close", async || {
        ensure!(TcpStream::connect(dispatcher).await.is_err());
        Ok(())
    })
    .await?;
    client.write_all(b"\r\n").await?;
    let mut reply = String::new();
    tokio::io::AsyncReadExt::read_to_string(&mut client, &mut reply).await?;
    assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    wait_for("the dispatcher to end", async || {
        ensure!(!daemon.is_running());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn running_out_of_descriptors_does_not_end_it() -> Result<()> {
    let mut cluster = Cluster::empty().await?;
    cluster.node("n1", 1.0, "1GiB").await?;
    // So few that descriptors run out before the limit on connections is reached.
    let daemon = cluster.start(&["prlimit", "--nofile=32"], "dispatcher", "d1", &["--http=127.0.0.1:0", "--threads=1"]);
    let dispatcher = daemon.await?.address_after("serving HTTP on ").await?;
    cluster.apply(&cluster.sample("shop", 1.0, "memory = '64MiB'"), &[]).await?;

    let mut crowd = Vec::new();
    for _ in 0..100 {
        let mut client = TcpStream::connect(dispatcher).await?;
        client.write_all(format!("GET / HTTP/1.1\r\nHost: {HOST}\r\n\r\n").as_bytes()).await?;
        crowd.push(client);
    }
    until_served(dispatcher).await?;
    assert!(cluster.daemon("d1").is_running());
    Ok(())
}
