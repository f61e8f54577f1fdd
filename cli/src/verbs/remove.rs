use std::io::{IsTerminal, stdin};

use anyhow::{Context, Result, ensure};
use bourse_control::{AppStatus, Cluster, removal_pending, wait, words};
use bourse_protocol::Change;

use crate::options::{Contact, Deadline};
use crate::output::{Progress, print};

/// Remove an application, and wait until its instances are gone
#[derive(clap::Args)]
pub struct Args {
    app: String,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    deadline: Deadline,
    #[command(flatten)]
    contact: Contact,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let cluster = self.contact.administer().await?;
        let view = cluster.view().await?;
        let (_, app) = view.app(&self.app)?;
        if !self.yes {
            confirm(app)?;
        }
        cluster.publish(vec![Change::Remove { app: app.name.clone() }]).await?;

        let mut progress = Progress::start();
        let pending = |view: &_| Ok(removal_pending(&app.name, view));
        let gone = wait(&cluster, self.deadline.deadline, pending, |what| progress.waiting_for(what)).await;
        drop(progress);
        gone.context("it is out of the catalogue, but has not stopped")?;
        Ok(print(&format!("{} is removed.", app.name))?)
    }
}

fn confirm(app: &AppStatus) -> Result<()> {
    ensure!(stdin().is_terminal(), "there is no terminal to ask on; pass --yes to remove {}", app.name);
    let (instances, rate) = (words::count(app.instances.len(), "instance"), words::number(app.demand_rps.0));
    eprint!("{} has {instances} and {rate} requests a second. Remove it? [y/N] ", app.name);
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was removed");
    Ok(())
}
