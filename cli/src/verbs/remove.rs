use anyhow::{Context, Result, ensure};
use bourse_control::{Cluster, Deletion, MachineStatus, View, removal_pending, remove_service, words};
use bourse_protocol::Change;

use crate::exit::Refusal;
use crate::input::confirm;
use crate::options::{Contact, Deadline};
use crate::output::{print, wait_aloud};

/// Remove an application, a scheduled job, or a service or machine that nothing needs, and wait until its instances are gone
#[derive(clap::Args)]
pub struct Args {
    /// The name of an application, a job, a service or a machine
    app: String,
    /// Delete a machine's disk too, for good. Otherwise it is kept, and applying the machine again finds it
    #[arg(long)]
    delete_disk: bool,
    /// Leave a machine running, and delete only the disks that a restore or a release replaced
    #[arg(long, conflicts_with = "delete_disk")]
    old_disks: bool,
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
        if let Some(machine) = view.status.machine(&self.app) {
            return self.remove_machine(&cluster, &view, machine).await;
        }
        ensure!(!self.delete_disk && !self.old_disks, Refusal(format!("there is no machine or disk `{}`", self.app)));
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

    async fn remove_machine(&self, cluster: &dyn Cluster, view: &View, machine: &MachineStatus) -> Result<()> {
        let (name, backup) = (&machine.name, machine.backup_age(view.status.at));
        let (deletion, deed, done) = match (self.delete_disk, self.old_disks) {
            (true, _) => (
                Deletion::All,
                format!("remove {name} and delete its disk (last backup: {backup})"),
                format!("{name} is removed, and its disk is deleted; a node that is down deletes it when it is back."),
            ),
            (_, true) => (Deletion::Old, format!("delete the old disks of {name}"), "They are deleted.".to_owned()),
            _ => (
                Deletion::None,
                format!("shut {name} down and remove it"),
                format!("{name} is removed. Its disk is kept, until `bourse remove {name} --delete-disk`."),
            ),
        };
        let changes = view.remove_machine(machine, deletion)?;
        if !self.yes {
            confirm(&format!("This will {deed}. Go on?"), &deed)?;
        }
        cluster.publish(changes).await?;

        let stopping = |view: &View| removal_pending(name, view).filter(|_| !self.old_disks);
        let pending = |view: &View| Ok(stopping(view).or_else(|| view.deletion_pending(name)));
        wait_aloud(cluster, self.deadline.deadline, pending).await?;
        Ok(print(&done)?)
    }
}
