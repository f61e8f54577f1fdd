use std::path::PathBuf;

use anyhow::{Result, ensure};
use bourse_control::back_up;

use crate::options::Contact;
use crate::output::{Progress, print};

/// Save the applications, their files, the machines' disks, the secrets and the ACME certificates, for `restore`
#[derive(clap::Args)]
pub struct Args {
    /// A new folder. It will hold the secrets and private keys unencrypted, readable by you alone
    folder: PathBuf,
    #[command(flatten)]
    contact: Contact,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let (cluster, mut progress) = (self.contact.administer().await?, Progress::start());
        let saved = back_up(&cluster, &self.folder, move |what| progress.waiting_for(what)).await?;
        let printed = print(&format!("Saved {} in {}.", saved.description, self.folder.display()));
        ensure!(saved.left_out.is_empty(), "the backup lacks these machines:\n  {}", saved.left_out.join("\n  "));
        Ok(printed?)
    }
}
