use std::time::Duration;

use anyhow::{Context, Result};
use bourse_control::{Cluster, Error};
use bourse_protocol::Change;

use crate::options::{Contact, duration};
use crate::output::{plain, print, wait_aloud};

/// Move a machine and its disk to another node while it runs, and wait until it answers there
#[derive(clap::Args)]
pub struct Args {
    machine: String,
    /// Its name or id. The one that it is on calls a move off [default: the node that bids best]
    node: Option<String>,
    /// Shut it down, copy its disk and start it again, as between nodes whose processors differ too much
    #[arg(long)]
    offline: bool,
    /// Give up waiting after this long; the move goes on
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = duration)]
    deadline: Duration,
    #[command(flatten)]
    contact: Contact,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let cluster = self.contact.administer().await?;
        let order = cluster.view().await?.move_order(&self.machine, self.node.as_deref(), self.offline)?;
        cluster.publish(vec![Change::MoveMachine(order.clone())]).await?;

        let moved = wait_aloud(&cluster, self.deadline, |view| view.move_pending(&order)).await;
        // Or a later daemon on its node would try again.
        if let Err(Error::NotMoved { .. }) = moved
            && let Some(change) = cluster.view().await?.countermand(&order)
        {
            cluster.publish(vec![change]).await?;
        }
        let node = moved.context("it has not moved")?.name_of(order.to);
        Ok(print(&plain(format!("{} is on {node}.", order.disk.machine)))?)
    }
}
