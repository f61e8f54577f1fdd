use anyhow::Result;
use bourse_control::{Cluster, explain};

use crate::options::Contact;
use crate::output::{paragraphs, plain, print, print_json, section};

/// Say why an application runs where it does, or why its demand goes unserved
#[derive(clap::Args)]
pub struct Args {
    /// The application's name
    app: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    contact: Contact,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let explanation = explain(&self.contact.observe().await?.view().await?, &self.app)?;
        if self.json {
            return Ok(print_json(&explanation)?);
        }
        Ok(print(&paragraphs([
            Some(format!("{}.\n{}.", plain(&explanation.verdict), explanation.worth)),
            explanation.waiting.map(|waiting| format!("{waiting}.")),
            section("Where it runs", &explanation.placement),
            section("What holds it back", &explanation.obstacles),
            section("Where it is excluded", &explanation.exclusions),
            section("Latest trades", &explanation.trades),
            section("What would help", &explanation.advice),
        ]))?)
    }
}
