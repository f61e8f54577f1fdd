//! Overlays, cloud-init's seed, and resuming.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use bourse_node::runtime::{Launch, Runtime};
use bourse_protocol::Mib;
use tokio::time::{sleep, timeout};

use super::rig::*;
use crate::harness::*;

const WITH_IMAGE: &str = "max_memory = '256MiB'\nvm.image = 'base.qcow2'\nvm.disk = '64MiB'\n\
                          vm.user_data = '#cloud-config <é>'\nvm.resume = true";

fn make_image(rig: &Rig) -> Result<()> {
    let script = "mkdir files && echo hello >files/page && /sbin/mkfs.ext4 -q -d files raw 8M >/dev/null \
                  && qemu-img convert -O qcow2 raw base.qcow2";
    ensure!(Command::new("sh").args(["-c", script]).current_dir(&rig.private).status()?.success());
    Ok(())
}

#[tokio::test]
async fn later_instances_resume_as_clones_on_overlays_of_their_own() -> Result<()> {
    let rig = Rig::new().await?;
    make_image(&rig)?;
    let image = rig.private.path().join("base.qcow2");
    let original = fs::read(&image)?;

    let first = rig.serving(WITH_IMAGE).await?;
    assert_eq!(first.get("/disk/page").await?, "hello\n");
    assert_eq!(first.get("/seed/user-data").await?, "#cloud-config <é>");
    assert!(first.get("/seed/meta-data").await?.contains(r#""local-hostname":"shop""#));
    let boot = ask(&first, "hold=8").await?.boot;

    let asked = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
    let mut second = rig.serving(WITH_IMAGE).await?;
    let inside = ask(&second, "").await?;
    assert_eq!((inside.boot, inside.held_mib), (boot, 0));
    assert!(inside.time >= asked, "its clock is {} s behind", asked - inside.time);

    first.instance.stop().await?;
    second.instance.resize(grant(1.0, 200)).await?;
    until(&mut second, "its own size", |usage, inside| usage.memory_held == Mib(200) && inside.cpus == 2).await?;
    assert_eq!(second.get("/disk/page").await?, "hello\n");
    assert!(fs::read(&image)? == original && image.metadata()?.uid() == 0);
    Ok(())
}

#[tokio::test]
async fn a_saved_guest_that_is_damaged_is_dropped_for_a_boot() -> Result<()> {
    let rig = Rig::new().await?;
    let first = rig.serving("vm.resume = true").await?;
    let boot = ask(&first, "").await?.boot;
    first.instance.stop().await?;

    let entries = fs::read_dir(rig.libvirtd.vm_dir().join("cache-1"))?.flatten();
    let saved = entries.map(|entry| entry.path().join("memory")).find(|file| file.exists()).context("none saved")?;
    fs::File::options().write(true).open(&saved)?.set_len(1 << 20)?;

    let second = rig.serving("vm.resume = true").await?;
    assert_ne!(ask(&second, "").await?.boot, boot);
    assert!(!saved.exists());
    Ok(())
}

/// Also prints the times that `docs/vms.md` gives.
#[tokio::test]
#[ignore = "needs the image that examples/guest/build-debian makes, in $DEBIAN_IMAGE"]
async fn a_debian_image_is_configured_resized_and_resumed() -> Result<()> {
    let rig = Rig::new().await?;
    let image = std::env::var("DEBIAN_IMAGE").context("DEBIAN_IMAGE")?;
    let manifest = include_str!("../../examples/guest/debian.toml").replace("./debian.qcow2", &image);
    let script = "runcmd: ['(printenv MODE KEY; unset KEY; . /run/bourse.env; printenv KEY) >/var/www/html/env']";
    let manifest = manifest.replace("write_files:", &format!("{script}\nwrite_files:")) + "env.MODE = 'live'";
    let secret = |launch: &mut Launch| launch.secret_env.0.extend([("KEY".into(), "it's\n$é".into())]);

    for how in ["boot, save and resume", "resume"] {
        let began = Instant::now();
        let launch = launch(rig.private.path(), &manifest, secret)?;
        let mut vm = Running { instance: rig.runtime.start(&launch).await?, launch };
        while !matches!(timeout(Duration::from_secs(2), vm.get("/")).await, Ok(Ok(_))) {
            ensure!(began.elapsed() < Duration::from_secs(900), vm.log());
            sleep(Duration::from_millis(50)).await;
        }
        println!("{how}: first reply after {:.1?}", began.elapsed());
        assert!(vm.get("/").await?.contains("Configured by cloud-init"));

        for (cpu, memory, cpus) in [(1.0, 768, 2), (0.1, 320, 1)] {
            vm.instance.resize(grant(cpu, memory)).await?;
            wait_for("its new size", async || {
                let held = vm.usage().await?.memory_held;
                let online = rig.libvirtd.virsh(&["vcpucount", "--guest", &domain(&vm)]).await?;
                ensure!(held == Mib(memory) && online == cpus.to_string(), "{held} and {online} CPUs");
                Ok(())
            })
            .await?;
        }
        wait_for("its environment", async || {
            let seen = vm.get("/env").await?;
            ensure!(seen == "live\nit's\n$é\nit's\n$é\n", "{seen}");
            Ok(())
        })
        .await?;
        println!("{how}: {:?}", vm.usage().await?);
        println!("{}", rig.libvirtd.virsh(&["dommemstat", &domain(&vm)]).await?);
        vm.instance.stop().await?;
    }
    Ok(())
}
