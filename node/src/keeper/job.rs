//! Keeping a job's instance, which has no health to check and whose end is its result.

use std::time::Duration;

use anyhow::{Result, bail};
use bourse_protocol::{JobOutcome, Stream};
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{info, warn};

use super::{Keeper, MEASURE_EVERY, Order, Origin};
use crate::jobs::console::{self, Console};
use crate::jobs::output::Folder;
use crate::jobs::{Clerk, Errand};
use crate::runtime::Ending;

impl Keeper {
    /// It reports to `clerk`, once the instance holds nothing.
    pub async fn run_job(self, origin: Origin, orders: watch::Receiver<Order>, folder: Folder, clerk: Clerk) {
        let outcome = self.keep_job(&origin, orders, &folder, clerk.rebooted).await.unwrap_or_else(|error| {
            if let Some(ending) = error.downcast_ref::<Ending>() {
                let cause = self.supplies.mask.text(&error.root_cause().to_string());
                let _ = std::fs::write(folder.file(Stream::Stderr), format!("bourse: {cause}\n"));
                return Some(ending.clone().into());
            }
            let why = self.supplies.mask.text(&format!("{error:#}"));
            Some(if matches!(origin, Origin::New) { JobOutcome::Failed { why } } else { JobOutcome::Unknown { why } })
        });
        if self.launch.app.spec.singleton {
            self.make_sure_it_is_gone().await;
        }
        let outcome = folder.trouble().map(|why| JobOutcome::Failed { why }).or(outcome);
        outcome.iter().for_each(|outcome| folder.conclude(outcome));
        info!(job = %self.launch.app.name, "ended: {outcome:?}");
        self.remove_folder().await;
        let _ = clerk.errands.send(Errand::Ended(self.launch.id, outcome)).await;
    }

    /// `None` if an earlier daemon never got as far as starting it.
    async fn keep_job(
        &self,
        origin: &Origin,
        orders: watch::Receiver<Order>,
        folder: &Folder,
        rebooted: bool,
    ) -> Result<Option<JobOutcome>> {
        let launch = console::brief(&self.supplies.locate(&self.launch))?;
        folder.make()?;
        let instance = match origin {
            Origin::New => self.start(&launch, orders.clone()).await?,
            Origin::Inherited | Origin::Arriving(_) => self.runtime.adopt(&launch).await?,
        };
        let mut instance = match (instance, origin) {
            (Some(instance), _) => Console::attach(&launch, instance),
            (None, Origin::New) => return Ok(Some(JobOutcome::Cancelled)),
            (None, Origin::Inherited | Origin::Arriving(_)) => {
                return Ok(Console::last_word(&launch).map(JobOutcome::from).or_else(|| folder.recall(rebooted)));
            }
        };
        let cpu_time = watch::Sender::new(Duration::ZERO);
        let ended = tokio::select! {
            ended = self.follow(instance.as_mut(), orders, &cpu_time) => ended,
            ended = watch_output(folder) => ended,
        };
        let ended =
            ended.map_or_else(|error| error.downcast::<Ending>().map(JobOutcome::from), |()| Ok(JobOutcome::Cancelled));
        let outcome = folder.conclusion().or(ended.ok());
        // Once it is stopped, nothing else would tell how it ended.
        outcome.iter().for_each(|outcome| folder.conclude(outcome));
        if let Err(error) = instance.stop().await {
            warn!(instance = %launch.id, "cannot stop it cleanly: {error:#}");
        }
        Ok(outcome.or(Some(JobOutcome::Cancelled)))
    }
}

async fn watch_output(folder: &Folder) -> Result<()> {
    while folder.trouble().is_none() {
        sleep(MEASURE_EVERY).await;
    }
    bail!("its output is not being kept")
}

impl From<Ending> for JobOutcome {
    fn from(ending: Ending) -> Self {
        match ending {
            Ending::Exited(code) => Self::Exited { code },
            Ending::Killed(signal) => Self::Killed { signal },
            Ending::OutOfMemory { limit } => Self::OutOfMemory { limit_mib: limit },
            Ending::Other(why) => Self::Unknown { why },
        }
    }
}
