use anyhow::{Result, bail};
use bourse_control::{Cluster, check_secrets, go_back};

use crate::exit::Refusal;
use crate::options::{Contact, Deadline};
use crate::output::print;
use crate::rollout::{describe, dry_run, see_through};

/// Go back to an application's previous version, and wait until it is live
#[derive(clap::Args)]
pub struct Args {
    /// The application's name
    app: String,
    /// A version that `bourse history` lists [default: the last good one before the present]
    #[arg(long, value_name = "VERSION")]
    to: Option<String>,
    /// Show what would change and who would lose capacity, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the plan as JSON
    #[arg(long, requires = "dry_run")]
    json: bool,
    #[command(flatten)]
    deadline: Deadline,
    #[command(flatten)]
    contact: Contact,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let cluster = if self.dry_run { self.contact.observe().await? } else { self.contact.administer().await? };
        let secrets = cluster.settled_secrets().await?;
        let before = cluster.view().await?;
        let app = before.workload(&self.app)?;
        let (plan, manifest) = go_back(&cluster, &before, &self.app, self.to.as_deref()).await?;
        // An application is usually made a singleton because two copies would damage its data.
        if app.spec.singleton && self.to.is_none() && manifest.apps.get(&app.name).is_some_and(|spec| !spec.singleton) {
            bail!(Refusal("the version before is not a singleton; if that is what you want, name it with --to".into()));
        }
        check_secrets(&manifest, &secrets)?;
        if self.dry_run {
            return dry_run(&plan, &before, self.json);
        }
        let description = describe(&plan);
        if !plan.changes.is_empty() {
            cluster.publish(plan.changes).await?;
        }
        print(&description).ok();
        see_through(&cluster, &manifest, &before, self.deadline).await
    }
}
