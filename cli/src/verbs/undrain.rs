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
        Ok(print(&format!("{} takes work again, as soon as there is some for it.", plain(&node.name)))?)
    }
}
