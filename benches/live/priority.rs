//! How soon the cluster answers a change of priority.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use bourse_lab::{Outcome, Visit, arrivals, play};
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::time::{Instant, sleep_until};

use crate::cluster;
use crate::score::{give_up, percent};

const NAMES: [&str; 2] = ["left", "right"];
/// Either application alone would take 90% of the cluster.
const RPS: f64 = 108.0;
const DEADLINE: Duration = Duration::from_secs(1);

const ROUNDS: u32 = 6;
/// Uneven, so that the rounds do not all fall on one phase of the daemons' timers.
const ROUND: Duration = Duration::from_millis(10_137);
/// Seconds from a raise. The first span ends early, since a request that still waits at the raise gains from it.
const SPANS: [Range<f64>; 5] = [-5.0..-2.0, 0.0..0.5, 0.5..1.0, 1.0..3.0, 3.0..9.0];

pub async fn run() -> Result<()> {
    let (cluster, dispatcher) = cluster(3, 0.2, "256MiB").await?;
    cluster.apply(&NAMES.map(|name| cluster.sample(name, 5.0, "memory = '64MiB'")).concat(), &[]).await?;
    cluster.run(&["priority", starved(0), "2"]).await?;

    let (visits, proxies, began) = (visits(), [dispatcher], Instant::now());
    let raises = async {
        for round in 1..=ROUNDS {
            sleep_until(began + ROUND * round).await;
            cluster.run(&["priority", starved(round), &(round + 2).to_string()]).await?;
        }
        Ok(())
    };
    let (outcomes, ()) = tokio::try_join!(play(visits.clone(), &proxies, give_up(DEADLINE)), raises)?;

    println!("| Due, in seconds from the raise | Met the deadline | In the worst round |\n|---|---|---|");
    for span in SPANS {
        let in_time = |round: u32| {
            let (raised, host) = ((ROUND * round).as_secs_f64(), host(starved(round)));
            let is_counted = |visit: &Visit| visit.host == host && span.contains(&(visit.due.as_secs_f64() - raised));
            part_in_time(visits.iter().zip(&outcomes).filter(|(visit, _)| is_counted(visit)).map(|(_, it)| it))
        };
        let parts: Vec<f64> = (1..=ROUNDS).map(in_time).collect();
        let (mean, worst) = (parts.iter().sum::<f64>() / f64::from(ROUNDS), parts.into_iter().fold(1.0, f64::min));
        println!("| {} to {} | {} | {} |", span.start, span.end, percent(mean), percent(worst));
    }
    Ok(())
}

/// The application whose priority is raised as a round begins.
fn starved(round: u32) -> &'static str {
    NAMES[round as usize % 2]
}

fn host(name: &str) -> String {
    format!("{name}.localhost")
}

fn visits() -> Vec<Visit> {
    let (mut random, mut visits) = (StdRng::seed_from_u64(1), Vec::new());
    for name in NAMES {
        for due in arrivals(&mut random, RPS, 0.0..(ROUND * (ROUNDS + 1)).as_secs_f64()) {
            visits.push(Visit { due: Duration::from_secs_f64(due), host: host(name), path: "/".to_owned() });
        }
    }
    visits.sort_by_key(|visit| visit.due);
    visits
}

fn part_in_time<'a>(outcomes: impl Iterator<Item = &'a Outcome>) -> f64 {
    let in_time: Vec<_> = outcomes.map(|it| matches!(it, Outcome::Served(latency) if *latency <= DEADLINE)).collect();
    in_time.iter().filter(|met| **met).count() as f64 / in_time.len() as f64
}
