//! Real node daemons on loopback, joining through one address: `cargo bench -p bourse --bench mesh [-- NODES]`.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bourse_lab::{Cluster, Daemon, wait_for};
use bourse_mesh::{Client, JoinToken};
use nix::sys::signal::Signal;

const DEFAULT_NODES: usize = 200;
const TIME_TO_START: Duration = Duration::from_secs(30);
/// Long enough for the connections that joining made to close.
const SETTLE: Duration = Duration::from_secs(25);
const IDLE: Duration = Duration::from_secs(10);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let nodes = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(DEFAULT_NODES);
    ensure!(nodes >= 4, "it takes at least 4 nodes");
    let mut cluster = Cluster::new(Path::new(env!("CARGO_BIN_EXE_bourse"))).await?;
    let token = JoinToken::load(&cluster.home())?;

    let began = Instant::now();
    let mut addresses = Vec::new();
    for number in 0..nodes {
        let daemon = cluster.start(&[], "node", &format!("n{number}"), &["--cpu", "1", "--memory", "1GiB"]).await?;
        addresses.push(daemon.mesh_address().await?.to_string());
        ensure!(began.elapsed() < TIME_TO_START, "only {number} nodes have started; this machine is too busy for more");
    }
    println!("{nodes} nodes started in {:.1?}", began.elapsed());
    for address in &addresses {
        wait_for("a full roster", async || {
            let up = Client::connect(address, &token).await?.roster().await?.nodes().len();
            ensure!(up == nodes, "{address} counts {up}");
            Ok(())
        })
        .await?;
    }
    println!("every roster was full by {:.1?}", began.elapsed());

    tokio::time::sleep(SETTLE).await;
    let before = each(&cluster, Daemon::cpu_seconds)?;
    tokio::time::sleep(IDLE).await;
    let used = each(&cluster, Daemon::cpu_seconds)?.into_iter().zip(before).map(|(after, before)| after - before);
    summarise("idle CPU, % of a core", used.map(|seconds| 100.0 * seconds / IDLE.as_secs_f64()).collect());
    summarise("resident MiB", each(&cluster, Daemon::resident_mib)?);
    summarise("of which anonymous", each(&cluster, Daemon::anonymous_mib)?);
    summarise("sockets", each(&cluster, |daemon| Ok(daemon.sockets()? as f64))?);
    let deaths: usize = cluster.daemons().map(|(_, daemon)| daemon.log().matches(" is down").count()).sum();
    println!("false deaths, summed over all rosters: {deaths}");

    for (victim, signal) in [(1, Signal::SIGKILL), (2, Signal::SIGSTOP)] {
        let (began, obituary) = (Instant::now(), format!("n{victim} at {} is down", addresses[victim]));
        let logged = each(&cluster, |daemon| Ok(daemon.log().len()))?;
        cluster.daemon(&format!("n{victim}")).signal(signal);
        wait_for("every roster to notice", async || {
            let noticed =
                cluster.daemons().zip(&logged).filter(|((_, it), from)| it.log()[**from..].contains(&obituary));
            ensure!(noticed.count() >= nodes - victim - 1, "some have not");
            Ok(())
        })
        .await?;
        println!("{signal} was noticed by all in {:.1?}", began.elapsed());
    }

    for connections in ["cold", "warm"] {
        let began = Instant::now();
        let reports = Client::connect(&addresses[0], &token).await?.survey().await?.reports.len();
        println!("a {connections} survey gathered {reports} reports in {:.0?}", began.elapsed());
    }
    Ok(())
}

fn each<T>(cluster: &Cluster, measure: impl Fn(&Daemon) -> Result<T>) -> Result<Vec<T>> {
    cluster.daemons().map(|(_, daemon)| measure(daemon)).collect()
}

fn summarise(what: &str, mut values: Vec<f64>) {
    values.sort_by(f64::total_cmp);
    println!("{what}: median {:.2}, most {:.2}", values[values.len() / 2], values[values.len() - 1]);
}
