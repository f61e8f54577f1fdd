use anyhow::{Result, bail};
use bourse_control::{Cluster, Error, Plan, check_secrets, earlier_version, versions};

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
        let before = cluster.view().await?;
        let (app, _) = before.app(&self.app)?;
        let manifest = earlier_version(app, &versions(&cluster, &before, &self.app).await?, self.to.as_deref())?;
        // An application is usually made a singleton because two copies would damage its data.
        if app.spec.singleton && self.to.is_none() && !manifest.apps[&app.name].singleton {
            bail!(Refusal("the version before is not a singleton; if that is what you want, name it with --to".into()));
        }
        check_secrets(&manifest, &cluster.client.secrets().await.map_err(Error::from)?)?;
        let plan = Plan::new(&manifest, &before)?.keeping_priorities();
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
