use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use bourse_control::{Backup, Cluster, Restored, Rollout};
use bourse_protocol::AppName;

use crate::input::confirm;
use crate::options::{Contact, duration};
use crate::output::{TransferBar, plain, print, wait_aloud};

/// Fill an empty cluster from a backup, or bring one machine back
#[derive(clap::Args)]
pub struct Args {
    /// What `bourse backup` made
    folder: PathBuf,
    /// Leave out the ACME certificates; dispatchers order new ones
    #[arg(long)]
    without_certificates: bool,
    /// Restore only this machine, in a cluster that need not be empty. The disk that it has now is kept
    #[arg(long, value_name = "NAME", conflicts_with = "without_certificates")]
    machine: Option<AppName>,
    /// Do not ask first
    #[arg(long, short, requires = "machine")]
    yes: bool,
    /// Give up waiting for machines to start after this long
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = duration)]
    deadline: Duration,
    #[command(flatten)]
    contact: Contact,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let mut backup = Backup::load(&self.folder)?;
        if self.without_certificates {
            backup.certificates.clear();
        }
        let cluster = self.contact.administer().await?;
        let before = cluster.view().await?;
        if let Some(name) =
            self.machine.as_ref().filter(|name| !self.yes && before.status.machine(name.as_str()).is_some())
        {
            let question = format!(
                "{name} will stop and go back to the backup, and would run twice if a node that is down still ran it. Go on?"
            );
            confirm(&question, &format!("restore {name}"))?;
        }
        let bar = TransferBar::start();
        let show = move |source: &_, step| bar.show(source, step);
        let Restored { description, machines } = match &self.machine {
            Some(name) => backup.restore_machine(&cluster, &self.folder, name, show).await?,
            None => backup.restore(&cluster, &self.folder, show).await?,
        };
        if !machines.is_empty() {
            let rollout = Rollout::new(&machines, &before);
            let live = wait_aloud(&cluster, self.deadline, |view| rollout.pending(view)).await;
            live.context("the backup is stored, but its machines are not running")?;
        }
        let next = if self.machine.is_some() { "" } else { "; `bourse status --watch` shows them start" };
        Ok(print(&plain(format!("Restored {description}{next}.")))?)
    }
}
