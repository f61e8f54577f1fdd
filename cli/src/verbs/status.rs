use std::time::{Duration, Instant};

use anyhow::Result;
use bourse_control::{Cluster, Status, View, words};
use console::Term;

use crate::options::Contact;
use crate::output::{self, note, print};

const WATCH_PERIOD: Duration = Duration::from_secs(1);

/// Show the cluster, or one application
#[derive(clap::Args)]
pub struct Args {
    /// One application [default: the whole cluster]
    app: Option<String>,
    /// Print one JSON document on a line
    #[arg(long)]
    json: bool,
    /// Show it again every second, until Ctrl-C
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    contact: Contact,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let cluster = self.contact.observe().await?;
        let mut text = self.render(cluster.view().await?)?;
        if !self.watch {
            return Ok(print(&text)?);
        }
        loop {
            self.show_frame(&text)?;
            let shown = Instant::now();
            text = loop {
                tokio::time::sleep(WATCH_PERIOD).await;
                match cluster.view().await {
                    Ok(view) => break self.render(view)?,
                    Err(error) => {
                        let age = words::age(shown.elapsed().as_secs() as i64);
                        note(format!("the cluster last answered {age}: {error}"));
                    }
                }
            };
        }
    }

    fn render(&self, view: View) -> Result<String> {
        let app = self.app.as_deref().map(|name| view.app(name)).transpose()?.map(|(_, app)| app.clone());
        let mut status: Status = view.status;
        Ok(match (self.json, app) {
            (false, None) => output::status::cluster(&status),
            (false, Some(app)) => output::status::app(&status, &app),
            (true, None) => serde_json::to_string(&status)?,
            (true, Some(app)) => {
                status.machines.retain(|machine| machine.name == app.name);
                status.trades.retain(|trade| trade.app == app.name);
                status.problems.retain(|problem| problem.app.as_ref().is_none_or(|name| *name == app.name));
                serde_json::to_string(&Status { apps: vec![app], ..status })?
            }
        })
    }

    fn show_frame(&self, text: &str) -> Result<()> {
        let terminal = Term::stdout();
        if self.json || !terminal.is_term() {
            return Ok(print(text)?);
        }
        terminal.clear_screen()?;
        let rows = usize::from(terminal.size().0).saturating_sub(1);
        Ok(print(&text.lines().take(rows).collect::<Vec<_>>().join("\n"))?)
    }
}
