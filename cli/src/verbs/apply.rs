use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use bourse_control::{Cargo, Cluster, Error, Plan, View, check_placeable, check_secrets, wait};
use bourse_protocol::Manifest;

use crate::exit::Refusal;
use crate::options::{Contact, Deadline};
use crate::output::{TransferBar, plain, print, print_json};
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
        let mut manifest = read(&self.file).with_context(|| Refusal(file()))?;
        let cargo = gather(&mut manifest)?;
        let cluster = if self.dry_run { self.contact.observe().await? } else { self.contact.administer().await? };
        check_secrets(&manifest, &cluster.client.secrets().await.map_err(Error::from)?).with_context(file)?;
        let mut before = cluster.view().await?;
        if let Err(unplaceable) = check_placeable(&manifest, &before) {
            if self.detach || self.dry_run {
                eprintln!("warning: {}", plain(unplaceable));
            } else {
                before = await_nodes(&cluster, &manifest).await?;
            }
        }

        let plan = Plan::new(&manifest, &before).with_context(file)?;
        if self.dry_run {
            let document = || serde_json::json!({ "steps": plan.steps, "losses": plan.losses(&before) });
            return Ok(if self.json { print_json(&document()) } else { print(&dry_run(&plan, &before)) }?);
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

fn read(file: &Path) -> Result<Manifest> {
    let source: Box<dyn Read> =
        if file == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(file)?) };
    let mut bytes = Vec::new();
    source.take(2 * Manifest::MAX_BYTES as u64).read_to_end(&mut bytes)?;
    let text = String::from_utf8(bytes).context("this is not UTF-8 text; save it as UTF-8")?;
    let file = std::path::absolute(file)?;
    Ok(Manifest::parse(&text, file.parent().unwrap_or(&file))?)
}

fn gather(manifest: &mut Manifest) -> Result<Cargo> {
    let bar = TransferBar::start();
    let cargo = Cargo::gather(manifest, move |source, step| bar.show(source, step))?;
    cargo.omissions().iter().for_each(|line| eprintln!("{}", plain(line)));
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
