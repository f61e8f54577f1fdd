use std::time::Duration;

use anyhow::Result;
use bourse_control::Cluster;

use crate::options::{Contact, duration};
use crate::output::{plain, print, wait_aloud};

/// Wake a node that sleeps, and wait until it is up. Drain it to keep it awake
#[derive(clap::Args)]
pub struct Args {
    /// Its name, mesh address or id
    node: String,
    /// Give up waiting after this long
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration)]
    deadline: Duration,
    #[command(flatten)]
    contact: Contact,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let cluster = self.contact.administer().await?;
        let view = cluster.view().await?;
        let node = view.node(&self.node)?;
        let changes = view.wake(node)?;
        if !changes.is_empty() {
            cluster.publish(changes).await?;
        }
        wait_aloud(&cluster, self.deadline, |view| Ok(view.wake_pending(node.id))).await?;
        Ok(print(&format!("{} is up.", plain(&node.name)))?)
    }
}
