//! Guests outlast trouble with libvirtd, and failures leave nothing behind.

use std::fs;
use std::process::Command;

use anyhow::Context;
use bourse_node::runtime::Runtime;
use nix::sys::signal::Signal;

use super::rig::*;
use crate::harness::*;

#[tokio::test]
async fn a_guest_outlives_a_libvirtd_that_hangs_and_restarts() -> Result<()> {
    let mut rig = Rig::new().await?;
    let mut vm = rig.serving("").await?;
    let (_, before) = until(&mut vm, "a reading", |_, _| true).await?;

    rig.libvirtd.signal(Signal::SIGSTOP)?;
    let trouble = wait_for("a call to time out", async || vm.usage().await.err().context("it answers")).await?;
    assert!(trouble.to_string().contains("did not answer"), "{trouble:#}");
    wait_for("the runtime to notice", async || (!rig.runtime.is_answering()).then_some(()).context("it has not"))
        .await?;
    assert_eq!(ask(&vm, "").await?.boot, before.boot);

    rig.libvirtd.signal(Signal::SIGKILL)?;
    vm.instance.resize(grant(1.0, 128)).await?;
    until(&mut vm, "resizing to work again", |_, inside| inside.cpus == 2 && inside.boot == before.boot).await?;
    wait_for("the runtime to recover", async || rig.runtime.is_answering().then_some(()).context("it has not")).await?;
    vm.instance.stop().await?;
    assert_eq!(rig.traces(&vm.launch).await?, "");
    Ok(())
}

#[tokio::test]
async fn a_burst_of_connections_waits_for_a_guest_instead_of_being_dropped() -> Result<()> {
    let rig = Rig::new().await?;
    let launch = rig.launch("")?;
    let _instance = rig.runtime.start(&launch).await?;
    wait_for("a deep backlog", async || {
        let ss = Command::new("ss").args(["--no-header", "-ltn", "src", &launch.address.to_string()]).output()?;
        let listener = String::from_utf8(ss.stdout)?;
        ensure!(listener.split_whitespace().nth(2).context("no listener")?.parse::<u32>()? >= 128, listener);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_start_that_fails_says_why_and_leaves_nothing() -> Result<()> {
    let rig = Rig::new().await?;
    fs::write(rig.private.path().join("notes"), "not a disk")?;
    for (settings, why) in [("vm.image = '.'", "not a file"), ("vm.image = 'notes'", "not a qcow2")] {
        let launch = rig.launch(settings)?;
        let error = rig.runtime.start(&launch).await.err().context("it started")?;
        assert!(format!("{error:#}").contains(why), "{error:#}");
        assert_eq!(rig.traces(&launch).await?, "");
    }

    let launch = rig.launch("")?;
    let _taken = std::net::TcpListener::bind(launch.address)?;
    let error = rig.runtime.start(&launch).await.err().context("it started")?;
    assert!(format!("{error:#}").contains("host forwarding"), "{error:#}");
    assert_eq!(rig.traces(&launch).await?, "");
    Ok(())
}

#[tokio::test]
async fn a_guest_whose_kernel_panics_has_ended() -> Result<()> {
    let rig = Rig::new().await?;
    let launch = rig.launch("vm.cmdline = 'rdinit=/absent'")?;
    let mut vm = Running { instance: rig.runtime.start(&launch).await?, launch };
    assert!(vm.ending().await?.to_string().contains("crashed"));
    wait_for("its last words", async || vm.log().find("Kernel panic").with_context(|| vm.log())).await?;
    vm.instance.stop().await?;
    assert_eq!(rig.traces(&vm.launch).await?, "");
    Ok(())
}

#[tokio::test]
async fn someone_elses_domain_is_left_alone_whatever_its_name() -> Result<()> {
    let rig = Rig::new().await?;
    let launch = rig.launch("")?;
    let (name, file) = (format!("bourse-shop-{}", launch.id), rig.private.path().join("theirs.xml"));
    let rest = "<memory unit='MiB'>16</memory><os><type arch='x86_64'>hvm</type></os><features><acpi/></features>";
    fs::write(&file, format!("<domain type='qemu'><name>{name}</name>{rest}</domain>"))?;
    rig.libvirtd.virsh(&["create", "--paused", &file.to_string_lossy()]).await?;

    assert!(rig.runtime.adopt(&launch).await?.is_none());
    assert!(rig.runtime.start(&launch).await.is_err());
    assert_eq!(rig.domains().await?, name);
    Ok(())
}
