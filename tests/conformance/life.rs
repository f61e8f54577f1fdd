//! From start to stop.

use std::fs;
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bourse_lab::docker;
use bourse_node::runtime::{Ending, Launch, Runtime};
use bourse_protocol::Mib;

use crate::harness::bench::*;
use crate::harness::*;

/// A runtime, with an application that answers `/up`, `/?spin=N` and `/?hold=MIB` and has 128 MiB.
pub trait Subject {
    /// The runtime as a daemon that has just started would have it.
    async fn runtime(&self) -> Result<Arc<dyn Runtime>>;
    fn application(&self, settings: &str) -> Result<Launch>;
    /// One whose program is `/nowhere`.
    fn broken_application(&self) -> Result<Launch>;
    /// What the machine has that is named after the instance.
    async fn traces(&self, launch: &Launch) -> Result<String>;
}

impl Subject for Bench {
    async fn runtime(&self) -> Result<Arc<dyn Runtime>> {
        self.reconnect().await
    }

    fn application(&self, settings: &str) -> Result<Launch> {
        self.probe(settings)
    }

    fn broken_application(&self) -> Result<Launch> {
        launch(&self.data_dir(), &self.manifest(&["/nowhere"], ""), |_| {})
    }

    async fn traces(&self, launch: &Launch) -> Result<String> {
        let id = launch.id.to_string();
        if self.image.is_some() {
            return docker(&["ps", "--all", "--quiet", "--filter", &format!("label=bourse.instance={id}")]).await;
        }
        let find = std::process::Command::new("find").args(["/sys/fs/cgroup", "-name", &format!("*{id}")]).output()?;
        let processes = fs::read_dir("/proc")?.flatten().map(|process| process.path());
        let files = processes.flat_map(|process| ["cmdline", "environ"].map(|file| process.join(file)));
        let own = files.filter(|file| fs::read_to_string(file).is_ok_and(|text| text.contains(&id)));
        Ok(own.map(|file| file.display().to_string()).chain([String::from_utf8(find.stdout)?]).collect())
    }
}

pub async fn an_instance_serves_and_is_measured_and_resized_as_it_runs(subject: &impl Subject) -> Result<()> {
    let runtime = subject.runtime().await?;
    let mut shop = Running::serving(&*runtime, subject.application("max_memory = '384MiB'")?).await?;
    assert_eq!(shop.get("/up").await?, "up\n");
    eventually("its output", async || !shop.log().is_empty()).await?;

    for memory in [320, 160, 256] {
        shop.instance.resize(grant(0.5, memory)).await?;
        shop.until("the new size", |usage| usage.memory_held == Mib(memory)).await?;
    }
    let idle = shop.until("a working set", |usage| usage.working_set > Mib(0)).await?;
    shop.get("/?spin=50000").await?;
    shop.until("CPU time", |usage| usage.cpu_time > idle.cpu_time + Duration::from_millis(10)).await?;
    shop.get("/?hold=64").await?;
    shop.until("a larger working set", |usage| usage.working_set >= idle.working_set + Mib(48)).await?;
    shop.instance.stop().await
}

pub async fn an_instance_stays_within_its_limits(subject: &impl Subject) -> Result<()> {
    let runtime = subject.runtime().await?;
    let mut shop = Running::serving(&*runtime, subject.application("max_cpu = 0.5")?).await?;
    shop.instance.resize(grant(0.5, 128)).await?;
    let (began, before) = (Instant::now(), shop.usage().await?);
    let _load = Load::get(shop.launch.address, "shop", "/?spin=1000000", 2.0);
    let after = shop.until("work", |usage| usage.cpu_time > before.cpu_time + Duration::from_secs(2)).await?;
    let cores = (after.cpu_time - before.cpu_time).div_duration_f64(began.elapsed());
    assert!(cores < 0.6, "it used {cores:.2} cores");

    // Whether the request fails or the instance is killed, it must not get the memory.
    let _greed = Load::get(shop.launch.address, "shop", "/?hold=300", 1.0);
    for _ in 0..30 {
        tokio::time::sleep(Duration::from_millis(100)).await;
        assert!(shop.usage().await.unwrap_or_default().working_set <= Mib(128));
    }
    shop.instance.stop().await
}

pub async fn the_next_daemon_adopts_an_instance_and_stopping_it_leaves_nothing(subject: &impl Subject) -> Result<()> {
    let first = subject.runtime().await?;
    let mut shop = Running::serving(&*first, subject.application("")?).await?;
    let before = shop.usage().await?;
    let Running { launch, instance } = shop;
    drop((instance, first));

    let next = subject.runtime().await?;
    assert!(next.adopt(&subject.application("")?).await?.is_none(), "one that was never started");
    let mut shop = Running { instance: next.adopt(&launch).await?.expect("the instance"), launch };
    assert!(shop.usage().await?.cpu_time >= before.cpu_time);
    assert_eq!(shop.get("/up").await?, "up\n");
    assert_ne!(subject.traces(&shop.launch).await?, "");

    shop.instance.stop().await?;
    assert_eq!(subject.traces(&shop.launch).await?, "");
    assert!(TcpStream::connect(shop.launch.address).is_err());
    Ok(())
}

pub async fn a_failed_start_says_why_and_leaves_nothing(subject: &impl Subject) -> Result<()> {
    let (runtime, launch) = (subject.runtime().await?, subject.broken_application()?);
    let why = match runtime.start(&launch).await {
        Err(error) => format!("{error:#}"),
        Ok(instance) => {
            let mut broken = Running { launch: launch.clone(), instance };
            assert_ne!(broken.ending().await?, Ending::Exited(0));
            let log = broken.log();
            broken.instance.stop().await.map(|()| log)?
        }
    };
    assert!(why.contains("/nowhere"), "{why}");
    assert_eq!(subject.traces(&launch).await?, "");
    Ok(())
}
