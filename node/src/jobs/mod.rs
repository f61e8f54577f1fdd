//! The node's desk for jobs: it stores what the trader decides, keeps their output, and answers clients.

pub mod console;
mod journal;
pub mod output;
mod playback;
mod serve;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bourse_market::{JobArchive, JobRefusal, JobWrite, Trader};
use bourse_mesh::Mesh;
use bourse_protocol::{
    AppSpec, InstanceId, JOBS_SERVICE, JobId, JobOutcome, JobRecord, JobStage, Message, Moment, Papers,
};
use bourse_store::{Depot, Lease};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::sleep;
use tracing::warn;

use self::journal::Journal;
use self::output::{Folder, Outputs};
use self::serve::Counter;

const WRITES_AT_ONCE: usize = 256;
const QUEUED_ERRANDS: usize = 64;
const MACHINE_BOOT: &str = "/proc/sys/kernel/random/boot_id";
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Something for the trader to hear.
pub enum Errand {
    Submit(Vec<Papers>, oneshot::Sender<Result<Vec<JobId>, JobRefusal>>),
    Cancel(Vec<JobId>),
    /// After every batch of writes, since there is then room for more.
    Stored(Vec<JobRecord>),
    Ended(InstanceId, Option<JobOutcome>),
}

impl Errand {
    pub fn deliver(self, trader: &mut Trader, now: Moment) {
        match self {
            Self::Submit(orders, answer) => _ = answer.send(trader.submit_jobs(now, orders)),
            Self::Cancel(jobs) => jobs.into_iter().for_each(|job| trader.cancel_job(now, job)),
            Self::Stored(records) => records.iter().for_each(|record| trader.handle_job_stored(now, record)),
            Self::Ended(instance, outcome) => trader.handle_job_ended(now, instance, outcome),
        }
    }
}

/// What a job's keeper needs beyond any other's.
pub struct Clerk {
    pub errands: mpsc::Sender<Errand>,
    /// Whether the machine has restarted since the attempt began, and so may have lost what was not synced.
    pub rebooted: bool,
}

pub struct Desk {
    pub errands: mpsc::Receiver<Errand>,
    sender: mpsc::Sender<Errand>,
    machine_boot: Option<String>,
    mesh: Mesh,
    outputs: Arc<Outputs>,
    /// What is on disk. Clients are told nothing else.
    archive: watch::Receiver<JobArchive>,
    writes: mpsc::Sender<JobWrite>,
}

impl Desk {
    /// Its work goes on for as long as `services` does.
    pub fn open(data_dir: &Path, mesh: &Mesh, depot: &Arc<Depot>, services: &mut JoinSet<()>) -> Result<Self> {
        let folder = data_dir.join("jobs");
        bourse_mesh::disk::create_dir(&folder)?;
        let (journal, archive) = Journal::open(&folder.join("journal"), mesh.member().id, mesh.member().boot)?;
        let machine_boot = std::fs::read_to_string(MACHINE_BOOT).ok();
        let outputs = Arc::new(Outputs::open(folder.join("output"), &archive)?);
        let ((stored, archive), (writes, to_write)) = (watch::channel(archive), mpsc::channel(WRITES_AT_ONCE));
        let (sender, errands) = mpsc::channel(QUEUED_ERRANDS);

        let counter =
            Counter { mesh: mesh.clone(), archive: archive.clone(), outputs: outputs.clone(), errands: sender.clone() };
        services.spawn(counter.serve(mesh.serve(JOBS_SERVICE)));
        let files = Files { depot: depot.clone(), leases: BTreeMap::new() };
        services.spawn(keep_books(Arc::new(journal), to_write, (stored, sender.clone()), outputs.clone(), files));
        Ok(Self { errands, sender, machine_boot, mesh: mesh.clone(), outputs, archive, writes })
    }

    /// Gives the trader its jobs back, and ends those that ran and are not among the instances that are `left`.
    pub fn restore(&self, trader: &mut Trader, now: Moment, left: impl Fn(InstanceId) -> bool) {
        let archive = self.archive.borrow();
        trader.restore_jobs(now, self.mesh.key().clone(), self.machine_boot.clone(), archive.clone());
        for record in archive.held.values() {
            if let JobStage::Running { instance, .. } = record.progress.stage
                && !left(instance)
            {
                let folder = self.outputs.folder(record.job.id, record.progress.attempt);
                trader.handle_job_ended(now, instance, folder.recall(self.has_rebooted_since(record)));
            }
        }
    }

    /// Takes as many of the trader's writes as the disk is ready for.
    pub fn take_writes(&self, trader: &mut Trader) {
        while let Ok(permit) = self.writes.try_reserve()
            && let Some(write) = trader.poll_job_write()
        {
            permit.send(write);
        }
    }

    /// Where the output of `instance` goes, if it is a job's.
    pub fn folder(&self, instance: InstanceId, spec: &AppSpec) -> Option<Folder> {
        let record = spec.job.as_ref().and_then(|_| self.running_as(instance))?;
        Some(self.outputs.folder(record.job.id, record.progress.attempt))
    }

    pub fn clerk(&self, instance: InstanceId) -> Clerk {
        let rebooted = self.running_as(instance).is_none_or(|record| self.has_rebooted_since(&record));
        Clerk { errands: self.sender.clone(), rebooted }
    }

    fn running_as(&self, instance: InstanceId) -> Option<JobRecord> {
        let runs =
            |it: &&JobRecord| matches!(it.progress.stage, JobStage::Running { instance: own, .. } if own == instance);
        self.archive.borrow().held.values().find(runs).cloned()
    }

    fn has_rebooted_since(&self, attempt: &JobRecord) -> bool {
        self.machine_boot.is_none() || attempt.machine_boot != self.machine_boot
    }

    /// False for a message about a job that no administrator ordered.
    pub fn admits(&self, message: &Message) -> bool {
        let Message::Job(message) = message else { return true };
        message.papers().is_none_or(|papers| self.mesh.consult(|ledger| ledger.is_admin(papers.author())))
    }
}

/// Makes the trader's writes, many to one sync, and then tells of them.
async fn keep_books(
    journal: Arc<Journal>,
    mut writes: mpsc::Receiver<JobWrite>,
    (archive, errands): (watch::Sender<JobArchive>, mpsc::Sender<Errand>),
    outputs: Arc<Outputs>,
    mut files: Files,
) {
    let mut batch = Vec::new();
    loop {
        files.follow(&archive.borrow());
        if writes.recv_many(&mut batch, WRITES_AT_ONCE).await == 0 {
            return;
        }
        loop {
            let (journal, outputs, batch) = (journal.clone(), outputs.clone(), batch.clone());
            match spawn_blocking(move || journal.commit(&batch).map(|()| outputs.tidy(&batch))).await {
                Ok(Ok(())) => break,
                Ok(Err(error)) => warn!("jobs must wait: {error:#}"),
                Err(_) => return,
            }
            sleep(RETRY_AFTER).await;
        }
        archive.send_modify(|archive| batch.iter().cloned().for_each(|write| archive.apply(write)));
        let held =
            batch.drain(..).filter_map(|write| if let JobWrite::Hold(record) = write { Some(record) } else { None });
        let _ = errands.send(Errand::Stored(held.collect())).await;
    }
}

/// The shipped files of unfinished jobs. No manifest names them, so they last only while they are leased.
struct Files {
    depot: Arc<Depot>,
    leases: BTreeMap<bourse_protocol::ContentId, Arc<Lease>>,
}

impl Files {
    fn follow(&mut self, archive: &JobArchive) {
        let records = archive.held.values().chain(archive.witnessed.values());
        let unfinished = records.filter(|record| record.papers.is_some() && !record.progress.stage.is_over());
        let mut earlier = std::mem::take(&mut self.leases);
        for id in unfinished.flat_map(|record| record.job.spec.contents()) {
            let fetch = || {
                let (depot, lease) = (self.depot.clone(), Arc::new(self.depot.lease(id)));
                let wanted = lease.clone();
                // If it fails, the job's keeper tries again and says why.
                tokio::spawn(async move { depot.obtain(&wanted).await });
                lease
            };
            self.leases.entry(id).or_insert_with(|| earlier.remove(&id).unwrap_or_else(fetch));
        }
    }
}
