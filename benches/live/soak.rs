//! A long run with random kills, to show that nothing grows.

use std::time::Duration;

use anyhow::{Context, Result};
use bourse_lab::{Cluster, Load, wait_for};
use nix::sys::signal::Signal;
use rand::seq::IndexedRandom;
use tokio::time::{Instant, sleep};

/// Only a daemon that is never killed can show a leak.
const WATCHED: [&str; 3] = ["n1", "n2", "d1"];
const VICTIMS: [&str; 3] = ["n3", "n4", "n5"];
const READINGS: u32 = 15;

/// Memory, descriptors and failed requests while nodes are killed at random
#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 30)]
    minutes: u32,
    /// For each of two applications, one asked with GET and one with POST
    #[arg(long, default_value_t = 5.0)]
    rps: f64,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let (mut cluster, dispatcher) = super::cluster(5, 1.0, "256MiB").await?;
        let sample = |name| cluster.sample(name, 0.1, "memory = '64MiB'\nmin_instances = 3");
        cluster.apply(&(sample("get") + &sample("post")), &[]).await?;
        let gets = Load::get(dispatcher, "get.localhost", "/", self.rps);
        let posts = Load::post(dispatcher, "post.localhost", "/", self.rps);

        println!("minute, kills, GETs and POSTs not served, then anonymous MiB and descriptors of {WATCHED:?}");
        let (began, mut kills) = (Instant::now(), 0);
        for reading in 1..=READINGS {
            while began.elapsed() < Duration::from_secs(60) * self.minutes * reading / READINGS {
                kill_one(&mut cluster).await?;
                kills += 1;
            }
            let [gets, posts] = [gets.tally(), posts.tally()].map(|tally| tally.failed() + tally.refused);
            print!("{:5.1} {kills:5} {gets:5} {posts:5}", began.elapsed().as_secs_f64() / 60.0);
            for name in WATCHED {
                let daemon = cluster.daemon(name);
                print!("  {:6.1} {:4}", daemon.anonymous_mib()?, daemon.descriptors()?.len());
            }
            println!();
        }
        println!("GET: {:?}\nPOST: {:?}", gets.finish().await, posts.finish().await);
        Ok(())
    }
}

/// SIGKILL leaves the node's instances to be adopted; SIGINT takes them with it, undrained.
async fn kill_one(cluster: &mut Cluster) -> Result<()> {
    let victim = cluster.daemon(VICTIMS.choose(&mut rand::rng()).expect("there are victims"));
    let signal = if rand::random() { Signal::SIGKILL } else { Signal::SIGINT };
    victim.signal(signal);
    wait_for("the daemon to end", async || (!victim.is_running()).then_some(()).context("it runs")).await?;
    sleep(Duration::from_millis(rand::random_range(0..10_000))).await;
    victim.restart()?;
    victim.mesh_address().await?;
    sleep(Duration::from_secs(15)).await;
    Ok(())
}
