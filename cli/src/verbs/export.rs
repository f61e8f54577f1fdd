use anyhow::Result;
use bourse_control::{Cluster, export};

use crate::options::Contact;
use crate::output::print;

/// Print the live manifests, in a form that `apply` takes back unchanged
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    contact: Contact,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        Ok(print(&export(&self.contact.observe().await?.survey().await?.catalogue)?)?)
    }
}
