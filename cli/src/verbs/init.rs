use anyhow::Result;

use crate::options::home;

/// Make a new cluster's join token and admin key
#[derive(clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self) -> Result<()> {
        let home = home()?;
        bourse_mesh::init(&home)?;
        println!("Made a cluster in {}:", home.display());
        println!("  join.token  lets a daemon in; copy it to each server");
        println!("  admin.key   changes the cluster; keep it with the administrator");
        println!("Next: bourse node --listen THIS_HOST:7400");
        Ok(())
    }
}
