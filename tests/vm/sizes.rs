//! Guests follow their grants.

use std::time::Instant;

use bourse_protocol::{Grant, Mib};

use super::rig::*;
use crate::harness::*;

async fn scheduled(rig: &Rig, vm: &Vm, name: &str, wanted: impl Fn(i64) -> bool) -> Result<()> {
    wait_for(name, async || {
        let table = rig.libvirtd.virsh(&["schedinfo", &vm.domain()]).await?;
        let value = table.lines().find(|line| line.starts_with(name)).and_then(|line| line.rsplit(' ').next());
        ensure!(wanted(value.unwrap_or_default().parse()?), "{table}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_guest_asked_for_less_than_its_working_set_survives_and_gives_back_what_it_can() -> Result<()> {
    let rig = Rig::new().await?;
    let mut vm = rig.start(rig.launch("max_memory = '512MiB'", grant(0.1, 128))?).await?;
    vm.until("its first size", |usage, inside| usage.memory_held == Mib(128) && inside.memory_mib <= 128).await?;
    vm.instance.resize(grant(0.1, 448)).await?;
    let (idle, _) =
        vm.until("growth", |usage, inside| usage.memory_held == Mib(448) && inside.memory_mib > 384).await?;
    assert!(idle.working_set < Mib(128), "{idle:?}");

    vm.ask("hold=120&for=600").await?;
    vm.until("the working set", |usage, _| usage.working_set > Mib(160)).await?;
    vm.instance.resize(grant(0.1, 64)).await?;
    let (usage, _) = vm.until("shrinking", |usage, _| usage.memory_held < Mib(288)).await?;
    assert!(usage.memory_held >= usage.working_set && usage.working_set > Mib(160), "{usage:?}");

    // More than the balloon left, and with nobody watching.
    vm.ask("hold=100&for=600").await?;
    let (_, inside) = vm.until("the books to follow", |usage, _| usage.memory_held > Mib(288)).await?;
    assert_eq!((inside.held_mib, inside.oom_kills), (220, 0));
    Ok(())
}

#[tokio::test]
async fn a_guest_with_no_agent_is_unthrottled_until_a_quota_shrinks_it() -> Result<()> {
    let rig = Rig::new().await?;
    let mut vm = rig.start(rig.launch("vm.cmdline = 'agent=off note=\"<&>\"'", grant(0.1, 128))?).await?;
    assert_eq!(vm.ask("").await?.cpus, 1);
    assert!(std::fs::read_to_string(vm.launch.log())?.contains("note=\"<&>\""));

    let unlimited = |quota| !(0..1_000_000_000).contains(&quota);
    vm.instance.resize(Grant { cpu_weight: 700, ..grant(1.0, 128) }).await?;
    vm.until("a second CPU", |_, inside| inside.cpus == 2).await?;
    scheduled(&rig, &vm, "cpu_shares", |shares| shares == 700).await?;
    scheduled(&rig, &vm, "global_quota", unlimited).await?;

    vm.instance.resize(grant(0.1, 128)).await?;
    scheduled(&rig, &vm, "global_quota", |quota| quota == 100_000).await?;
    assert_eq!(vm.ask("").await?.cpus, 2);
    Ok(())
}

#[tokio::test]
async fn max_cpu_is_a_hard_cap() -> Result<()> {
    let rig = Rig::new().await?;
    let mut vm = rig.start(rig.launch("max_cpu = 0.6", grant(2.0, 128))?).await?;
    scheduled(&rig, &vm, "global_quota", |quota| quota == 60_000).await?;

    let began = Instant::now();
    let before = vm.usage().await?.cpu_time;
    assert_eq!(vm.ask("spin=2000").await?.cpus, 1);
    let used = (vm.usage().await?.cpu_time - before).as_secs_f64();
    assert!(used > 0.0 && used < 0.6 * began.elapsed().as_secs_f64() + 0.1, "{used} s in {:?}", began.elapsed());
    Ok(())
}
