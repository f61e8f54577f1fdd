use anyhow::Result;
use bourse_control::{Cluster, parse_priority, preview_priority, words};
use bourse_protocol::{Change, Priority, Worth};

use crate::options::Contact;
use crate::output::{paragraphs, print, print_json, section};

const MAX_SHIFTS: usize = 10;

/// Set what a core-second of an application's work is worth; under a shortage the higher priority wins
#[derive(clap::Args)]
pub struct Args {
    /// The application's name
    app: String,
    /// A positive number. It stands until the manifest's own priority is edited
    #[arg(required_unless_present = "reset", value_parser = parse_priority, allow_negative_numbers = true)]
    value: Option<Priority>,
    /// Go back to what the manifest says
    #[arg(long, conflicts_with = "value")]
    reset: bool,
    /// Show who would gain and lose, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print who gains and loses as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    contact: Contact,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let cluster = if self.dry_run { self.contact.observe().await? } else { self.contact.administer().await? };
        let view = cluster.view().await?;
        let (app, status) = view.app(&self.app)?;
        let priority = self.value.unwrap_or_else(|| status.priority_of(app.spec.worth));
        if !self.dry_run {
            cluster.publish(vec![Change::SetPriority { app: app.name.clone(), priority: self.value }]).await?;
        }
        let shifts = preview_priority(&view, app, priority);
        if self.json {
            return Ok(print_json(&shifts)?);
        }
        let has = if self.dry_run { "would have" } else { "now has" };
        let worth = self.value.map_or(app.spec.worth, Worth::Priority);
        let headline = format!("{} {has} {}; it had {}.", app.name, words::worth(worth), words::worth(app.worth()));
        let estimate = section("At today's demand, roughly", shifts.iter().take(MAX_SHIFTS));
        Ok(print(&paragraphs([Some(headline), estimate]))?)
    }
}
