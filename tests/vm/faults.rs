//! Guests outlast trouble with the node and with libvirtd, and failures leave nothing behind.

use std::fs;

use anyhow::Context;
use bourse_node::runtime::{Observation, Runtime};
use nix::sys::signal::Signal;

use super::rig::*;
use crate::harness::*;

#[tokio::test]
async fn a_guest_outlives_its_daemon_and_a_libvirtd_that_hangs_and_restarts() -> Result<()> {
    let mut rig = Rig::new().await?;
    let Vm { launch, instance } = rig.start(rig.launch("", grant(0.1, 128))?).await?;
    drop(instance);
    rig.runtime = connect(&rig.libvirtd).await?;
    let mut vm = Vm { instance: rig.runtime.adopt(&launch).await?.context("not adopted")?, launch };
    let (_, before) = vm.until("a reading", |_, _| true).await?;

    rig.libvirtd.signal(Signal::SIGSTOP)?;
    let trouble = wait_for("a call to time out", async || vm.usage().await.err().context("it answers")).await?;
    assert!(trouble.to_string().contains("did not answer"), "{trouble:#}");
    assert_eq!(vm.ask("").await?.boot, before.boot);

    rig.libvirtd.signal(Signal::SIGKILL)?;
    vm.instance.resize(grant(1.0, 128)).await?;
    vm.until("resizing to work again", |_, inside| inside.cpus == 2 && inside.boot == before.boot).await?;
    vm.instance.stop().await?;
    assert!(fs::read_to_string(vm.launch.log())?.contains("Power down"));
    rig.assert_nothing_is_left_of(&vm.launch).await
}

#[tokio::test]
async fn a_start_that_fails_says_why_and_leaves_nothing() -> Result<()> {
    let rig = Rig::new().await?;
    fs::write(rig.private.path().join("notes"), "not a disk")?;
    for (settings, why) in [("vm.image = 'absent'", "absent: No such file"), ("vm.image = 'notes'", "not a qcow2")] {
        let launch = rig.launch(settings, grant(0.1, 128))?;
        let error = rig.runtime.start(&launch).await.err().context("it started")?;
        assert!(format!("{error:#}").contains(why), "{error:#}");
        rig.assert_nothing_is_left_of(&launch).await?;
    }

    let launch = rig.launch("", grant(0.1, 128))?;
    let _taken = std::net::TcpListener::bind(launch.address)?;
    let error = rig.runtime.start(&launch).await.err().context("it started")?;
    assert!(format!("{error:#}").contains("host forwarding"), "{error:#}");
    rig.assert_nothing_is_left_of(&launch).await
}

#[tokio::test]
async fn a_guest_whose_kernel_panics_has_ended() -> Result<()> {
    let rig = Rig::new().await?;
    let launch = rig.launch("vm.cmdline = 'rdinit=/absent'", grant(0.1, 128))?;
    let mut instance = rig.runtime.start(&launch).await?;
    wait_for("its end", async || {
        ensure!(matches!(instance.observe().await?, Observation::Ended(_)));
        Ok(())
    })
    .await?;
    let log = fs::read_to_string(launch.log())?;
    assert!(log.contains("Kernel panic"), "{log}");
    instance.stop().await?;
    rig.assert_nothing_is_left_of(&launch).await
}

#[tokio::test]
async fn someone_elses_domain_is_left_alone_whatever_its_name() -> Result<()> {
    let rig = Rig::new().await?;
    let launch = rig.launch("", grant(0.1, 128))?;
    let (name, file) = (format!("bourse-shop-{}", launch.id), rig.private.path().join("theirs.xml"));
    let rest = "<memory unit='MiB'>16</memory><os><type arch='x86_64'>hvm</type></os><features><acpi/></features>";
    fs::write(&file, format!("<domain type='qemu'><name>{name}</name>{rest}</domain>"))?;
    rig.libvirtd.virsh(&["create", "--paused", &file.to_string_lossy()]).await?;

    assert!(rig.runtime.adopt(&launch).await?.is_none());
    assert!(rig.runtime.start(&launch).await.is_err());
    assert_eq!(rig.domains().await?, name);
    Ok(())
}
