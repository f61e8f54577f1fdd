use anyhow::Result;
use bourse_control::{Cluster, export};

use crate::options::Contact;
use crate::output::{print, print_json};

/// Print the live manifests, in a form that `apply` takes back unchanged
#[derive(clap::Args)]
pub struct Args {
    /// Print the same tables as JSON, which `apply` does not take
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    contact: Contact,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let manifest = export(&self.contact.observe().await?.survey().await?.catalogue)?;
        Ok(if self.json { print_json(&manifest.parse::<toml::Table>()?) } else { print(&manifest) }?)
    }
}
