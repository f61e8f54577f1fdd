use anyhow::Result;
use bourse_control::{Cluster, undrain};

use crate::options::Contact;
use crate::output::{plain, print};

/// Let a drained node take work again
#[derive(clap::Args)]
pub struct Args {
    /// Its name, mesh address or id
    node: String,
    #[command(flatten)]
    contact: Contact,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let cluster = self.contact.administer().await?;
        let view = cluster.view().await?;
        let node = view.node(&self.node)?;
        cluster.publish(vec![undrain(node)]).await?;
        let outcome =
            if node.drain.is_some() { "takes work again, once there is some for it" } else { "was not drained" };
        Ok(print(&format!("{} {outcome}.", plain(&node.name)))?)
    }
}
