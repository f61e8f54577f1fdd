//! The container runtime, on the engine that `docker` uses.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bourse_lab::{Image, docker};
use bourse_node::runtime::budget::Budget;
use bourse_node::runtime::container::Containers;
use bourse_node::runtime::{Ending, Launch, Runtime};
use bourse_protocol::{Cores, Mib, Resources};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;

use crate::harness::bench::*;
use crate::harness::*;

mod cluster;
mod jobs;
mod registry;

fn name(launch: &Launch) -> String {
    format!("bourse-{}-{}", launch.app.name, launch.id)
}

async fn inspect(launch: &Launch, template: &str) -> Result<String> {
    docker(&["inspect", "--format", template, &name(launch)]).await
}

/// A way to the engine that passes nothing on while it is shut.
pub struct Valve {
    pub socket: PathBuf,
    pub open: watch::Sender<bool>,
}

impl Valve {
    pub async fn new(dir: &Path) -> Result<Self> {
        let engine = engine_socket().await?;
        let (socket, open) = (dir.join("engine.sock"), watch::Sender::new(true));
        let (listener, is_open) = (UnixListener::bind(&socket)?, open.subscribe());
        tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let (mut is_open, engine) = (is_open.clone(), engine.clone());
                tokio::spawn(async move {
                    let mut engine = UnixStream::connect(engine).await?;
                    loop {
                        is_open.wait_for(|open| *open).await?;
                        tokio::select! {
                            copied = tokio::io::copy_bidirectional(&mut client, &mut engine) => return anyhow::Ok(copied?),
                            _ = is_open.changed() => {}
                        }
                    }
                });
            }
        });
        Ok(Self { socket, open })
    }
}

#[tokio::test]
async fn a_container_is_published_on_the_nodes_address_alone_and_resized_in_place() -> Result<()> {
    let bench = Bench::containers().await?;
    let mut shop = Running::serving(&*bench.runtime, bench.probe("max_memory = '256MiB'")?).await?;
    assert_eq!(docker(&["port", &name(&shop.launch)]).await?, format!("8080/tcp -> {}", shop.launch.address));
    assert!(TcpStream::connect((Ipv4Addr::new(127, 78, 0, 1), shop.launch.address.port())).is_err());

    let started = inspect(&shop.launch, "{{.State.StartedAt}}").await?;
    shop.instance.resize(bourse_protocol::Grant { cpu_weight: 300, ..grant(1.0, 200) }).await?;
    let size =
        inspect(&shop.launch, "{{.State.StartedAt}} {{.HostConfig.CpuShares}} {{.HostConfig.MemoryReservation}}");
    assert_eq!(size.await?, format!("{started} 3000 {}", 200 << 20));
    shop.instance.stop().await
}

#[tokio::test]
async fn an_images_volume_must_be_named_as_a_mount_or_as_scratch_space() -> Result<()> {
    let bench = Bench::new(Some(Image::of(Path::new(BUSYBOX), "VOLUME /data").await?)).await?;
    let refusal = bench.finish(bench.script("true", "", |_| {})?).await.unwrap_err().to_string();
    assert!(refusal.contains("keeps data in /data") && refusal.contains("scratch"), "{refusal}");
    bench.output(bench.script("touch /data/a /run/b && ! touch /c", "run.scratch = ['/data']", |_| {})?).await?;
    bench.output(bench.script("touch /c", "run.scratch = ['/', '/data']", |_| {})?).await.map(drop)
}

#[tokio::test]
async fn a_container_that_is_removed_by_hand_has_ended() -> Result<()> {
    let bench = Bench::containers().await?;
    let mut shop = Running::serving(&*bench.runtime, bench.probe("")?).await?;
    docker(&["rm", "--force", "--volumes", &name(&shop.launch)]).await?;
    assert_eq!(shop.ending().await?, Ending::Other("its container was removed".into()));
    shop.instance.stop().await
}

#[tokio::test]
async fn a_container_that_the_node_did_not_start_is_left_alone() -> Result<()> {
    let bench = Bench::containers().await?;
    let (image, launch) = (&bench.image.as_ref().unwrap().name, bench.probe("")?);
    let namesake = docker(&["create", "--name", &name(&launch), image, BUSYBOX]).await?;
    // As it would be labelled if its image had been committed from one of the node's containers.
    let node = format!("--label=bourse.node={}", bench.node);
    let labels = [&node, "--label=bourse.app=a", "--label=bourse.instance=1", "--label=bourse.folder=/gone"];
    let heir = docker(&[&["create"], &labels[..], &[image, BUSYBOX]].concat()).await?;

    let (adopted, started) = (bench.runtime.adopt(&launch).await?, bench.runtime.start(&launch).await);
    // Once the patrol has removed a real leftover, it has also seen the other two.
    let leftover = Running::serving(&*bench.runtime, bench.probe("")?).await?.launch;
    fs::remove_dir_all(&leftover.dir)?;
    eventually("the patrol", async || inspect(&leftover, "").await.is_err()).await?;

    assert_eq!(docker(&["rm", &namesake, &heir]).await?, format!("{namesake}\n{heir}"));
    assert!(adopted.is_none() && started.is_err());
    Ok(())
}

#[tokio::test]
async fn while_the_engine_is_stuck_calls_give_up_and_instances_are_still_measured() -> Result<()> {
    let bench = Bench::containers().await?;
    let valve = Valve::new(&bench.data_dir()).await?;
    let runtime = Containers::connect(bench.node, Some(&valve.socket)).await?;
    let mut shop = Running::serving(&runtime, bench.probe("")?).await?;

    valve.open.send_replace(false);
    let complaint = shop.instance.resize(grant(1.0, 100)).await.unwrap_err().to_string();
    assert!(complaint.contains("did not answer"), "{complaint}");
    eventually("the runtime to notice", async || !runtime.is_answering()).await?;
    shop.usage().await?;

    valve.open.send_replace(true);
    eventually("the runtime to recover", async || runtime.is_answering()).await?;
    shop.instance.stop().await
}

#[tokio::test]
async fn containers_and_processes_together_stay_within_what_the_node_sells() -> Result<()> {
    let (containers, processes) = (Bench::containers().await?, Bench::processes().await?);
    let budget = Budget::new(Resources { cpu: Cores(0.3), memory: Mib(400) });
    let mut all = Vec::new();
    for bench in [&containers, &containers, &processes] {
        let launch = bench.script("trap exit TERM; while :; do :; done", "max_memory = '1GiB'", |_| {})?;
        all.push(Running { instance: budget.govern(Arc::clone(&bench.runtime)).start(&launch).await?, launch });
    }
    let mut cores_over = async |period: Duration| {
        let (began, mut totals) = (Instant::now(), Vec::new());
        while began.elapsed() < period {
            tokio::time::sleep(Duration::from_millis(250)).await;
            let usages = futures::future::try_join_all(all.iter_mut().map(Running::usage)).await?;
            totals.push((Instant::now(), usages.iter().map(|usage| usage.cpu_time).sum::<Duration>()));
        }
        let (first, last) = (totals[0], totals[totals.len() - 1]);
        anyhow::Ok((last.1 - first.1).div_duration_f64(last.0 - first.0))
    };
    // Each alone is allowed the whole node, so the total starts at three times that.
    wait_for("the total to settle", async || {
        let cores = cores_over(Duration::from_secs(4)).await?;
        println!("together they used {cores:.3} cores");
        ensure!(cores < 0.33);
        Ok(())
    })
    .await?;

    let memory = inspect(&all[0].launch, "{{.HostConfig.Memory}}").await?;
    assert_eq!(
        Mib::from_bytes(memory.parse()?),
        Mib(400 - 2 * 128 - 2 * 8),
        "all but the others' grants and the overhead"
    );
    Ok(())
}
