use anyhow::Result;
use bourse_control::{AppVersion, Cluster, versions};
use comfy_table::Cell;

use crate::options::Contact;
use crate::output::{cell, plain, print, print_json, table};

/// List an application's versions, the latest first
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
        let cluster = self.contact.observe().await?;
        let versions = versions(&cluster, &cluster.view().await?, &self.app).await?;
        if self.json {
            return Ok(print_json(&versions)?);
        }
        Ok(print(&table(&["VERSION", "APPLIED", "BY", "STATE", "CHANGES"], versions.iter().map(row)))?)
    }
}

fn row(version: &AppVersion) -> [Cell; 5] {
    let lines: Vec<_> = version.differences.iter().map(plain).chain(version.rolled_back.iter().map(plain)).collect();
    let at = format!("{:.0}", version.at);
    [cell(&version.id), cell(at), cell(&version.author), cell(version.state), Cell::new(lines.join("\n"))]
}
