use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use bourse_control::{Cargo, Cluster, Error, Plan, View, check_placeable, check_secrets, wait};
use bourse_protocol::Manifest;

use crate::input::read_manifest;
use crate::options::{Contact, Deadline};
use crate::output::{TransferBar, note, plain, print};
use crate::rollout::{describe, dry_run, see_through};

/// How long a node that has just started may take to appear.
const JOINING: Duration = Duration::from_secs(3);

/// Add or update the applications in a manifest, and wait until they are live
///
/// A new version is tried on one node first, and is rolled back if it never gets healthy or its errors jump.
#[derive(clap::Args)]
pub struct Args {
    /// A manifest, or - for standard input
    file: PathBuf,
    /// Show what would change and who would lose capacity, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Return once the cluster has stored the change, even if no node can run it yet
    #[arg(long, conflicts_with = "dry_run")]
    detach: bool,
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
        let file = || self.file.display().to_string();
        let mut manifest = read_manifest(&self.file)?;
        let cargo = gather(&mut manifest)?;
        let cluster = if self.dry_run { self.contact.observe().await? } else { self.contact.administer().await? };
        check_secrets(&manifest, &cluster.settled_secrets().await?).with_context(file)?;
        let mut before = cluster.view().await?;
        if let Err(unplaceable) = check_placeable(&manifest, &before) {
            if self.detach || self.dry_run {
                note(format!("warning: {unplaceable}"));
            } else {
                before = await_nodes(&cluster, &manifest).await?;
            }
        }

        let plan = Plan::new(&manifest, &before).with_context(file)?;
        if self.dry_run {
            return dry_run(&plan, &before, self.json);
        }
        let bar = TransferBar::start();
        let shipped = cargo.ship(&cluster, &before.survey.roster, move |source, step| bar.show(source, step)).await?;
        let description = shipped.iter().map(|line| plain(line) + "\n").collect::<String>() + &describe(&plan);
        if !plan.changes.is_empty() {
            cluster.publish(plan.changes).await?;
        }
        // A reader that has gone must not turn a failed rollout into a success.
        print(&description).ok();
        if self.detach {
            return Ok(());
        }

        see_through(&cluster, &manifest, &before, self.deadline).await
    }
}

fn gather(manifest: &mut Manifest) -> Result<Cargo> {
    let bar = TransferBar::start();
    let cargo = Cargo::gather(manifest, move |source, step| bar.show(source, step))?;
    cargo.omissions().iter().for_each(note);
    Ok(cargo)
}

async fn await_nodes(cluster: &dyn Cluster, manifest: &Manifest) -> Result<View> {
    let unplaceable = |view: &View| Ok(check_placeable(manifest, view).err().as_ref().map(Error::to_string));
    if let Ok(view) = wait(cluster, JOINING, unplaceable, |_| ()).await {
        return Ok(view);
    }
    let view = cluster.view().await?;
    check_placeable(manifest, &view).context("nothing was changed (--detach would store it regardless)")?;
    Ok(view)
}
