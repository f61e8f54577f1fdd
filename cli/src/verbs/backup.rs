use std::path::PathBuf;

use anyhow::Result;
use bourse_control::back_up;

use crate::options::Contact;
use crate::output::print;

/// Save the applications, their files, the secrets and the ACME certificates, for `restore`
#[derive(clap::Args)]
pub struct Args {
    /// A new folder. It will hold the secrets and private keys unencrypted, readable by you alone
    folder: PathBuf,
    #[command(flatten)]
    contact: Contact,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let saved = back_up(&self.contact.administer().await?, &self.folder).await?;
        Ok(print(&format!("Saved {saved} in {}.", self.folder.display()))?)
    }
}
