//! The top priority's p99 on a real node that is offered twice what it can serve.

use std::time::Duration;

use anyhow::Result;
use bourse_lab::{Cluster, Load};

use crate::load::h2load;
use crate::{Options, median};

const CPU_MS: f64 = 4.0;
/// Of the node's one core.
const CAPACITY_RPS: f64 = 1000.0 / CPU_MS;
const TOP_RPS: f64 = 0.2 * CAPACITY_RPS;
const LOW_RPS: f64 = 2.0 * CAPACITY_RPS - TOP_RPS;
const SETTLE: Duration = Duration::from_secs(3);

pub async fn run(options: &Options) -> Result<()> {
    println!("\nThe top priority's p99 in ms, alone and with twice the node's capacity on offer\n");
    println!("| Build | Alone | In overload | Ratio | Low priority served |\n|---|---|---|---|---|");
    for build in &options.builds {
        let mut cluster = Cluster::new(build).await?;
        cluster.node("n1", 1.0, "1GiB").await?;
        let dispatcher = cluster.dispatcher("d1", "127.0.0.1:0").await?;
        let app = |name, priority| cluster.sample(name, CPU_MS, &format!("memory = '64MiB'\npriority = {priority}"));
        cluster.apply(&(app("top", 10) + &app("low", 1)), &[]).await?;

        let (url, rate) = (format!("http://{dispatcher}/"), format!("--rps={TOP_RPS}"));
        let top = async |seconds| h2load(&url, "top.localhost", seconds, &["-c1", "-m100", &rate]).await;
        let (mut alone, mut overloaded, mut served) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..options.rounds {
            let seconds = 2 * options.seconds;
            alone.push(top(seconds).await?.p99_ms);
            let low = Load::get(dispatcher, "low.localhost", "/", LOW_RPS);
            top(SETTLE.as_secs() as u32).await?;
            let (timings, part) = tokio::join!(top(seconds), low.served_part(Duration::from_secs(seconds.into())));
            overloaded.push(timings?.p99_ms);
            served.push(part * 100.0);
            low.finish().await;
        }
        let [alone, overloaded, served] = [alone, overloaded, served].map(median);
        println!("| {} | {alone:.1} | {overloaded:.1} | {:.2} | {served:.0}% |", build.display(), overloaded / alone);
    }
    Ok(())
}
