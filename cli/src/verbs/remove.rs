use anyhow::{Context, Result};
use bourse_control::{Cluster, removal_pending, remove_service, words};
use bourse_protocol::Change;

use crate::input::confirm;
use crate::options::{Contact, Deadline};
use crate::output::{print, wait_aloud};

/// Remove an application, a scheduled job, or a service that nothing needs, and wait until its instances are gone
#[derive(clap::Args)]
pub struct Args {
    /// The name of an application, a job or a service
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
        let (name, change) = match (view.service(&self.app), view.schedule(&self.app)) {
            (Some(service), _) => (&service.name, remove_service(service)?),
            (_, Some(job)) => {
                if !self.yes {
                    let question = format!("This cancels any run of {} that is unfinished. Remove it?", job.name);
                    confirm(&question, &format!("remove {}", job.name))?;
                }
                (&job.name, Change::Remove { app: job.name.clone() })
            }
            (None, None) => {
                let (_, app) = view.app(&self.app)?;
                let (instances, rate) =
                    (words::count(app.instances.len(), "instance"), words::number(app.demand_rps.0));
                if !self.yes {
                    let question = format!("{} has {instances} and {rate} requests a second. Remove it?", app.name);
                    confirm(&question, &format!("remove {}", app.name))?;
                }
                (&app.name, Change::Remove { app: app.name.clone() })
            }
        };
        cluster.publish(vec![change]).await?;

        let gone = wait_aloud(&cluster, self.deadline.deadline, |view| Ok(removal_pending(name, view))).await;
        gone.context("it is out of the catalogue, but has not stopped")?;
        Ok(print(&format!("{name} is removed."))?)
    }
}
