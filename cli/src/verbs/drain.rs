use std::time::Duration;

use anyhow::{Context, Result};
use bourse_control::{Cluster, MemberState, drain, drain_pending};

use crate::options::{Contact, duration};
use crate::output::{plain, print, wait_aloud};

/// Move everything off a node, and wait until it is empty. It takes nothing until `undrain`
#[derive(clap::Args)]
pub struct Args {
    /// Its name, mesh address or id
    node: String,
    /// Drain it even if not everything fits elsewhere, and stop what no other node takes
    #[arg(long)]
    force: bool,
    /// Give up waiting after this long; the drain goes on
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
        let changes =
            drain(&view, node, self.force).context("nothing was changed (--force would drain it regardless)")?;
        cluster.publish(changes).await?;

        let name = plain(&node.name);
        let empty = wait_aloud(&cluster, self.deadline, |view| drain_pending(view, node.id)).await;
        let view = empty.with_context(|| format!("{name} is not empty yet"))?;
        let state = match view.node(&node.id.to_string())?.state {
            MemberState::Down => "is down, and will empty itself if it comes back",
            MemberState::Asleep => "is asleep, and will not be woken for work",
            _ => "is empty",
        };
        Ok(print(&format!("{name} {state}. It takes nothing until `bourse undrain {name}`."))?)
    }
}
