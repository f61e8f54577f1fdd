//! A request trace as HTTP load on servers that were not written for Bourse.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bourse_lab::{Cluster, Load};
use bourse_sim::Trace;

use crate::cluster;

/// Replay a trace on nginx and Python's http.server, one application for each column
#[derive(clap::Args)]
pub struct Args {
    /// A CSV of requests for each second
    trace: PathBuf,
    /// The first row of the stretch
    #[arg(long, default_value_t = 0)]
    from: usize,
    #[arg(long, default_value_t = 240)]
    rows: usize,
    /// How long each row is played
    #[arg(long, default_value_t = 500)]
    row_ms: u64,
    /// The stretch is scaled so that its busiest row asks for this
    #[arg(long, default_value_t = 1000.0)]
    peak_rps: f64,
    #[arg(long, default_value_t = 4)]
    nodes: usize,
    /// What each node sells
    #[arg(long, default_value_t = 0.15)]
    cpu: f64,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let trace = Trace::parse(&fs::read_to_string(&self.trace)?)?;
        let stretches: Vec<&[f64]> = (trace.series())
            .map(|(_, rates)| rates.get(self.from..self.from + self.rows).context("the trace is too short"))
            .collect::<Result<_>>()?;
        let peak = (0..self.rows).map(|row| stretches.iter().map(|rates| rates[row]).sum()).fold(0.0, f64::max);
        ensure!(peak > 0.0, "the stretch has no requests");

        let (cluster, dispatcher) = cluster(self.nodes, self.cpu, "256MiB").await?;
        let names: Vec<String> =
            (0..stretches.len()).map(|column| format!("{}{column}", ["python", "nginx"][column % 2])).collect();
        cluster.apply(&manifest(&cluster, &names)?, &[]).await?;

        let loads: Vec<Load> = names.iter().map(|name| Load::get(dispatcher, name, "/", 0.0)).collect();
        let placements: HashSet<_> = cluster.status().await?.trades.into_iter().collect();
        let mut trades = HashSet::new();
        let mut rows = tokio::time::interval(Duration::from_millis(self.row_ms));
        rows.tick().await;
        for row in 0..self.rows {
            for (load, rates) in loads.iter().zip(&stretches) {
                load.set_rate(rates[row] * self.peak_rps / peak);
            }
            rows.tick().await;
            trades.extend(cluster.status().await?.trades);
        }

        loads.iter().for_each(|load| load.set_rate(0.0));
        println!("| Application | Sent | Served | Refused | Failed | Trades |\n|---|---|---|---|---|---|");
        for (name, load) in names.iter().zip(loads) {
            let tally = load.finish().await;
            let traded = trades.difference(&placements).filter(|trade| trade.app == *name).count();
            println!(
                "| {name} | {} | {} | {} | {} | {traded} |",
                tally.sent,
                tally.served,
                tally.refused,
                tally.failed()
            );
            tally.failures.iter().for_each(|(how, count)| eprintln!("{name}: {count} times {how}"));
        }
        Ok(())
    }
}

fn manifest(cluster: &Cluster, names: &[String]) -> Result<String> {
    let site = cluster.dir().join("site");
    fs::create_dir(&site)?;
    fs::write(site.join("index.html"), "<p>Hello</p>\n".repeat(100))?;
    let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path .;"));
    let nginx = format!(
        "cd; echo \"daemon off; pid pid; events {{}} http {{ access_log off; {} \
         server {{ listen $HOST:$PORT; root $OLDPWD; }} }}\" > nginx.conf; exec nginx -p . -e stderr -c nginx.conf",
        temp_paths.concat()
    );
    let app = |name: &String| {
        let command = match name.starts_with("nginx") {
            true => serde_json::json!(["sh", "-c", nginx]),
            false => serde_json::json!(["/usr/bin/python3", "-m", "http.server", "--bind", "$HOST", "$PORT"]),
        };
        format!(
            "[app.{name}]\nhosts = ['{name}']\nmemory = '48MiB'\nprocess = {{ command = {command}, files = 'site' }}\n"
        )
    };
    Ok(names.iter().map(app).collect())
}
