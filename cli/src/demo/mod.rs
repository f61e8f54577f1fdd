//! The demo: a cluster on this machine, a crowd that comes and goes, and a running commentary.

mod container;
mod process;
mod vm;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use bourse_lab::{AppStatus, Cluster, Load};
use tokio::time::{Instant, interval};

const COMMENT_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Runtime {
    Process,
    Vm,
    Container,
}

/// What a runtime puts on the stage.
struct Show {
    manifest: String,
    /// Served on `NAME.localhost`.
    apps: Vec<&'static str>,
    /// What the crowd asks for.
    path: &'static str,
    /// Played in a loop.
    scenes: Vec<Scene>,
    /// Whether the instances are guests that can tell their own size.
    guests: bool,
}

struct Scene {
    caption: &'static str,
    length: Duration,
    /// Requests for each second, for each of the show's applications.
    rates: Vec<f64>,
}

pub async fn run(runtime: Runtime, http: &str, console: &str, length: Duration) -> Result<()> {
    // Declared first, so that it is dropped last.
    let mut image = None;
    let mut cluster = Cluster::new(&std::env::current_exe()?).await?;
    println!("Starting a cluster in {}", cluster.dir().display());
    let show = match runtime {
        Runtime::Process => process::stage(&mut cluster).await?,
        Runtime::Vm => vm::stage(&mut cluster).await?,
        Runtime::Container => container::stage(&mut cluster, &mut image).await?,
    };
    let dispatcher = cluster.dispatcher("dispatcher", http).await?;
    let console = cluster.console("console", console).await?;
    cluster.apply(&show.manifest, &[]).await?;
    introduce(&mut cluster, &show, dispatcher, console)?;
    tokio::time::timeout(length, play(&cluster, &show, dispatcher)).await.unwrap_or(Ok(()))
}

fn introduce(cluster: &mut Cluster, show: &Show, dispatcher: SocketAddr, console: SocketAddr) -> Result<()> {
    let password = std::fs::read_to_string(cluster.daemon("console").data_dir.join("password"))?;
    let scheme = if console.ip().is_loopback() { "http" } else { "https" };
    println!("\n  Console       {scheme}://{console}/  (password: {})", password.trim());
    for app in &show.apps {
        println!("  Application   http://{app}.localhost:{}/", dispatcher.port());
    }
    if let Some(entry) = cluster.entry() {
        println!("  Command line  export BOURSE_HOME={} BOURSE_PEER={entry}", cluster.home().display());
        println!("                {} status", cluster.binary().display());
    }
    println!("\nCtrl-C stops it all.");
    Ok(())
}

async fn play(cluster: &Cluster, show: &Show, dispatcher: SocketAddr) -> Result<()> {
    let crowds: Vec<Load> =
        show.apps.iter().map(|app| Load::get(dispatcher, &format!("{app}.localhost"), show.path, 0.0)).collect();
    for scene in show.scenes.iter().cycle() {
        println!("\n{}", scene.caption);
        for (crowd, &rate) in crowds.iter().zip(&scene.rates) {
            crowd.set_rate(rate);
        }
        let began = Instant::now();
        let mut comments = interval(COMMENT_EVERY);
        comments.tick().await;
        while began.elapsed() < scene.length {
            comments.tick().await;
            // The show goes on if its audience kills the node that it asks.
            match cluster.status().await {
                Ok(status) => {
                    let inside = if show.guests { vm::comment(&status).await } else { String::new() };
                    println!("{}{inside}", status.apps.iter().map(comment).collect::<String>());
                }
                Err(error) => println!("  {error:#}"),
            }
        }
    }
    Ok(())
}

fn comment(app: &AppStatus) -> String {
    let holders: Vec<String> = (app.instances.iter().filter(|instance| instance.state == "ready"))
        .map(|it| format!("{} {:.0}% ({:.2} cores, {} MiB)", it.node, it.share * 100.0, it.cpu, it.memory_mib))
        .collect();
    format!("  {:<8}{:>4.0}/s, {:>3.0} unserved   {}\n", app.name, app.demand_rps, app.unserved_rps, holders.join(", "))
}
