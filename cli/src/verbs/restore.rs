use std::path::PathBuf;

use anyhow::Result;
use bourse_control::restore;

use crate::options::Contact;
use crate::output::{TransferBar, print};

/// Fill an empty cluster from a backup
#[derive(clap::Args)]
pub struct Args {
    /// What `bourse backup` made
    folder: PathBuf,
    #[command(flatten)]
    contact: Contact,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let (cluster, bar) = (self.contact.administer().await?, TransferBar::start());
        let restored = restore(&cluster, &self.folder, move |source, step| bar.show(source, step)).await?;
        Ok(print(&format!("Restored {restored}; `bourse status --watch` shows them start."))?)
    }
}
