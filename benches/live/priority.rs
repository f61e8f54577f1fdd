//! How soon the cluster answers a change of priority.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bourse_lab::Load;
use tokio::time::sleep;

use crate::cluster;

const ROUNDS: u32 = 6;
/// The rounds differ a little, so that they do not all fall on one phase of the daemons' timers.
fn settle(round: u32) -> Duration {
    Duration::from_secs(6) + Duration::from_millis(137) * round
}

pub async fn run() -> Result<()> {
    const WINDOW: Duration = Duration::from_millis(500);
    const HELD_FOR: Duration = Duration::from_secs(3);
    let (cluster, dispatcher) = cluster(3, 0.2, "256MiB").await?;
    let names = ["left", "right"];
    cluster.apply(&names.map(|name| cluster.sample(name, 5.0, "memory = '64MiB'")).concat(), &[]).await?;
    cluster.run(&["priority", names[1], "2"]).await?;
    // Either alone would take 90% of the cluster.
    let loads = names.map(|name| Load::get(dispatcher, &format!("{name}.localhost"), "/", 108.0));

    let mut times = Vec::new();
    for round in 0..ROUNDS {
        let starved = round as usize % 2;
        sleep(settle(round)).await;
        let before = loads[starved].served_part(WINDOW * 2).await;
        let began = Instant::now();
        cluster.run(&["priority", names[starved], &(round + 3).to_string()]).await?;
        // A dispatcher allows a short burst, so one good window is not yet a win.
        let mut took = None;
        while took.is_none_or(|took| began.elapsed() < took + HELD_FOR) {
            let won = loads[starved].served_part(WINDOW).await >= 0.9;
            took = won.then(|| took.unwrap_or(began.elapsed()));
            ensure!(began.elapsed().as_secs() < 60, "{} is still starved", names[starved]);
        }
        println!("{:.0}% served before; 90% or more from {:.2?} on", before * 100.0, took.unwrap_or_default());
        times.extend(took);
    }
    times.sort();
    println!("median {:.2?}, worst {:.2?}", times[times.len() / 2], times[times.len() - 1]);
    Ok(())
}
