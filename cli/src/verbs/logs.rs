use std::io::{self, Write};

use anyhow::{Result, ensure};
use bourse_control::{Cluster, LogEvent, LogLine, logs, words};
use tokio::sync::mpsc;

use crate::options::Contact;
use crate::output::{note, plain};

const QUEUED_BATCHES: usize = 16;

/// Print what an application's instances have written, and the last few that ended
#[derive(clap::Args)]
pub struct Args {
    /// The application's name
    app: String,
    /// Go on printing new lines, from new instances too
    #[arg(long, short)]
    follow: bool,
    /// Begin with only the last LINES of each instance
    #[arg(long, short = 'n', value_name = "LINES")]
    tail: Option<usize>,
    /// Print a JSON object for each line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    contact: Contact,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let cluster = self.contact.observe().await?;
        let view = cluster.view().await?;
        let app = match view.service(&self.app) {
            Some(service) => service.name.clone(),
            None => view.app(&self.app)?.0.name.clone(),
        };
        let (events, received) = mpsc::channel(QUEUED_BATCHES);
        let gather = async { Ok(logs(&cluster.client, &app, self.tail, self.follow, events).await?) };
        // On a thread of its own, so that a pager which has stopped reading is not taken for a silent node.
        let show = async { tokio::task::spawn_blocking(move || show(received, self.json)).await? };
        tokio::try_join!(gather, show).map(drop)
    }
}

fn show(mut events: mpsc::Receiver<LogEvent>, json: bool) -> Result<()> {
    let mut complete = true;
    while let Some(event) = events.blocking_recv() {
        match event {
            LogEvent::Lines(lines) => {
                let text = lines.iter().map(|line| Ok(render(line, json)? + "\n")).collect::<Result<String>>()?;
                io::stdout().write_all(text.as_bytes())?;
            }
            LogEvent::Unheard { node, why } => {
                note(format!("warning: cannot hear {node}: {why}"));
                complete = false;
            }
        }
    }
    ensure!(complete, "some lines may be missing");
    Ok(())
}

fn render(line: &LogLine, json: bool) -> Result<String> {
    let (instance, mark) = (words::instance(line.instance), if line.ended { " (ended)" } else { "" });
    Ok(if json {
        serde_json::to_string(line)?
    } else {
        plain(format!("{} {instance}{mark} | {}", line.node, line.text))
    })
}
