//! Guests in a cluster.

use std::net::SocketAddr;
use std::time::Instant;

use anyhow::Context;
use bourse_lab::Inside;
use nix::sys::signal::Signal;

use super::rig::small_guest;
use crate::harness::*;

const APPS: [&str; 2] = ["shop", "blog"];
const HOST: &str = "shop.localhost";

async fn until_inside(guest: SocketAddr, what: &str, condition: impl Fn(&Inside) -> bool) -> Result<Inside> {
    wait_for(what, async || {
        let inside = Inside::ask(&Browser::new(guest), HOST, "").await?;
        ensure!(condition(&inside), "{inside:?}");
        Ok(inside)
    })
    .await
}

#[tokio::test]
async fn guests_on_two_nodes_serve_and_grow_and_shrink_with_the_load() -> Result<()> {
    let (guest, _turn) = small_guest().await?;
    let mut cluster = Cluster::empty().await?;
    for node in ["n1", "n2"] {
        // With their overheads, two guests do not fit.
        cluster.vm_node(node, 2.0, "640MiB").await?;
    }
    let dispatcher = cluster.dispatcher("d1", "127.0.0.1:0").await?;
    let settings = "memory = '128MiB'\nmax_memory = '400MiB'\nmax_instances = 1";
    cluster.apply(&APPS.map(|app| guest.manifest(app, settings)).concat(), &[]).await?;
    let status = cluster.status().await?;
    for node in ["n1", "n2"] {
        assert!(cluster.libvirtd(node).virsh(&["list", "--name"]).await?.starts_with("bourse-"));
    }
    let (mut guests, mut boots) = (Vec::new(), Vec::new());
    for app in APPS {
        let guest = status.ready(app)[0].address.context("no address")?;
        let boot = until_inside(guest, "a small guest", |it| it.cpus == 1 && it.memory_mib < 160).await?.boot;
        assert_eq!(Inside::ask(&Browser::new(dispatcher), &format!("{app}.localhost"), "").await?.boot, boot);
        guests.push(guest);
        boots.push(boot);
    }

    // The load rises until the guest grows, however fast this machine is.
    let (work, began) = (Load::get(dispatcher, HOST, "/?burn=200", 0.0), Instant::now());
    until_inside(guests[0], "a second CPU", |it| {
        work.set_rate(2.0 + began.elapsed().as_secs_f64() / 4.0);
        it.cpus >= 2 && work.tally().served > 0
    })
    .await?;
    drop(work);

    let sessions = Load::get(dispatcher, HOST, "/?hold=12&for=20", 0.7);
    until_inside(guests[0], "memory to grow", |it| it.held_mib >= 100 && it.memory_mib >= 192).await?;
    let tally = sessions.finish().await;
    assert_eq!(tally.failed(), 0, "{tally:?}");

    let shrunk = until_inside(guests[0], "it to shrink", |it| it.cpus == 1 && it.memory_mib < 160).await?;
    assert!(shrunk.boot == boots[0] && shrunk.oom_kills == 0, "{shrunk:?}");

    cluster.daemon("n1").end(Signal::SIGKILL);
    cluster.daemon("n1").restart()?;
    cluster.daemon("n1").word_after("ready after").await?;
    for (&guest, boot) in guests.iter().zip(&boots) {
        assert_eq!(Inside::ask(&Browser::new(guest), HOST, "").await?.boot, *boot);
    }

    for app in APPS {
        cluster.run(&["remove", app, "--yes"]).await?;
    }
    for node in ["n1", "n2"] {
        assert_eq!(cluster.libvirtd(node).virsh(&["list", "--all", "--name"]).await?, "");
    }
    Ok(())
}

#[tokio::test]
async fn a_node_whose_libvirtd_hangs_stays_a_member_and_offers_only_other_runtimes() -> Result<()> {
    let mut cluster = Cluster::empty().await?;
    cluster.vm_node("n1", 1.0, "1GiB").await?;
    let offers_vms = |status: &Status| status.json["nodes"][0]["runtimes"].to_string().contains("vm");
    assert!(offers_vms(&cluster.status().await?));

    cluster.libvirtd("n1").signal(Signal::SIGSTOP)?;
    cluster.until("it to offer no VMs", |status| status.is_up("n1") && !offers_vms(status)).await?;
    cluster.apply(&cluster.sample("blog", 1.0, "memory = '64MiB'"), &[]).await?;
    cluster.libvirtd("n1").signal(Signal::SIGCONT)?;
    cluster.until("it to offer them again", offers_vms).await.map(drop)
}

#[tokio::test]
async fn a_node_with_no_libvirtd_says_why_it_offers_no_vms() -> Result<()> {
    let mut cluster = Cluster::empty().await?;
    cluster.node("n1", 1.0, "1GiB").await?;
    cluster.daemon("n1").word_after("not offering VMs: cannot reach libvirt").await.map(drop)
}
