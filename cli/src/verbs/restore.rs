use std::path::PathBuf;

use anyhow::Result;
use bourse_control::Backup;

use crate::options::Contact;
use crate::output::{TransferBar, print};

/// Fill an empty cluster from a backup
#[derive(clap::Args)]
pub struct Args {
    /// What `bourse backup` made
    folder: PathBuf,
    /// Leave out the ACME certificates; dispatchers order new ones
    #[arg(long)]
    without_certificates: bool,
    #[command(flatten)]
    contact: Contact,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let mut backup = Backup::load(&self.folder)?;
        if self.without_certificates {
            backup.certificates.clear();
        }
        let (cluster, bar) = (self.contact.administer().await?, TransferBar::start());
        let restored = backup.restore(&cluster, &self.folder, move |source, step| bar.show(source, step)).await?;
        Ok(print(&format!("Restored {restored}; `bourse status --watch` shows them start."))?)
    }
}
