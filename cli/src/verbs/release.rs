use std::collections::BTreeMap;

use anyhow::{Context, Result};
use bourse_control::{Cluster, Release, Rollout, words};

use crate::input::confirm;
use crate::options::{Contact, Deadline};
use crate::output::{plain, print, wait_aloud};

/// Start a singleton, machine or scheduled job afresh, on your word that no node which is down still runs it
#[derive(clap::Args)]
pub struct Args {
    /// The application's name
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
        let before = cluster.view().await?;
        let Release { changes, passed_over, loss } = before.release(&self.app)?;
        let app = before.workload(&self.app)?;
        let nodes = plain(passed_over.join(", "));
        let twice = (!nodes.is_empty()).then(|| format!("{} will run twice if it still runs on {nodes}.", app.name));
        let risks: Vec<_> = twice.into_iter().chain(loss.map(plain)).collect();
        if !self.yes && !risks.is_empty() {
            let question = format!("{} Release it?", risks.join(" "));
            confirm(&question, &format!("release {}", app.name))?;
        }
        cluster.publish(changes).await?;

        let apps = BTreeMap::from([(app.name.clone(), app.spec.clone())]);
        if app.spec.job.is_some() {
            let live = wait_aloud(&cluster, self.deadline.deadline, |view| Ok(view.schedules_pending(&apps))).await;
            live.context("it is released, but cannot run yet")?;
            return Ok(print(&format!("{} is on its schedule again.", app.name))?);
        }
        let rollout = Rollout::new(&apps, &before);
        let live = wait_aloud(&cluster, self.deadline.deadline, |view| rollout.pending(view)).await;
        let live = live.context("it is released, but is not live")?;
        let nodes: Vec<_> = live.app(&self.app)?.1.healthy_instances().map(|instance| &instance.node).collect();
        Ok(print(&plain(format!("{} runs on {}.", app.name, words::list(&nodes))))?)
    }
}
