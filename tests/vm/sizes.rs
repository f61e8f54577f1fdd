//! Guests follow their grants.

use bourse_protocol::{Cores, Grant, Mib, Resources};

use super::rig::*;
use crate::harness::*;

async fn scheduled(rig: &Rig, vm: &Running, name: &str, wanted: impl Fn(i64) -> bool) -> Result<()> {
    wait_for(name, async || {
        let table = rig.libvirtd.virsh(&["schedinfo", &domain(vm)]).await?;
        let value = table.lines().find(|line| line.starts_with(name)).and_then(|line| line.rsplit(' ').next());
        ensure!(wanted(value.unwrap_or_default().parse()?), "{table}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_guest_asked_for_less_than_its_working_set_survives_and_gives_back_what_it_can() -> Result<()> {
    let rig = Rig::new().await?;
    let mut vm = rig.serving("max_memory = '512MiB'").await?;
    until(&mut vm, "its first size", |usage, inside| usage.memory_held == Mib(128) && inside.memory_mib <= 128).await?;
    vm.instance.resize(grant(0.1, 448)).await?;
    let (idle, _) =
        until(&mut vm, "growth", |usage, inside| usage.memory_held == Mib(448) && inside.memory_mib > 384).await?;
    assert!(idle.working_set < Mib(128), "{idle:?}");

    ask(&vm, "hold=120").await?;
    until(&mut vm, "the working set", |usage, _| usage.working_set > Mib(160)).await?;
    vm.instance.resize(grant(0.1, 64)).await?;
    let (usage, _) = until(&mut vm, "shrinking", |usage, _| usage.memory_held < Mib(288)).await?;
    assert!(usage.memory_held >= usage.working_set && usage.working_set > Mib(160), "{usage:?}");

    // More than the balloon left, and with nobody watching.
    ask(&vm, "hold=100").await?;
    let (_, inside) = until(&mut vm, "the books to follow", |usage, _| usage.memory_held > Mib(288)).await?;
    assert_eq!((inside.held_mib, inside.oom_kills), (220, 0));
    Ok(())
}

#[tokio::test]
async fn a_guest_with_no_agent_is_unthrottled_until_a_quota_shrinks_it() -> Result<()> {
    let rig = Rig::new().await?;
    let mut vm = rig.serving("vm.cmdline = 'agent=off note=\"<&>\"'").await?;
    assert_eq!(ask(&vm, "").await?.cpus, 1);
    assert!(std::fs::read_to_string(vm.launch.log())?.contains("note=\"<&>\""));

    let unlimited = |quota| !(0..1_000_000_000).contains(&quota);
    vm.instance.resize(Grant { cpu_weight: 700, ..grant(1.0, 128) }).await?;
    until(&mut vm, "a second CPU", |_, inside| inside.cpus == 2).await?;
    scheduled(&rig, &vm, "cpu_shares", |shares| shares == 700).await?;
    scheduled(&rig, &vm, "global_quota", unlimited).await?;

    vm.instance.cap(Resources { cpu: Cores(1.5), memory: Mib(128) }).await?;
    scheduled(&rig, &vm, "global_quota", |quota| quota == 150_000).await?;
    vm.instance.resize(grant(0.1, 128)).await?;
    scheduled(&rig, &vm, "global_quota", |quota| quota == 100_000).await?;
    assert_eq!(ask(&vm, "").await?.cpus, 2);
    Ok(())
}
