//! Answering clients about jobs.

use std::io::{self, SeekFrom};
use std::sync::Arc;
use std::time::Duration;

use bourse_market::JobArchive;
use bourse_mesh::{Call, Channel, Mesh, within};
use bourse_protocol::{
    Cancellation, Job, JobId, JobRecord, JobReply, JobRequest, OutputPosition, Papers, PublicKey, Signed, Stream,
};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout};

use super::Errand;
use super::output::Outputs;

const PATIENCE: Duration = Duration::from_secs(20);
const HEARTBEAT: Duration = Duration::from_secs(1);
/// Output is looked for less often, the longer that there has been none.
const POLL: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(50));
const PIECE: u64 = 256 << 10;
const TAIL: u64 = 64 << 10;
const NOT_ADMIN: &str = "only an administrator's key may do that, and this is not one";

#[derive(Clone)]
pub struct Counter {
    pub mesh: Mesh,
    pub archive: watch::Receiver<JobArchive>,
    pub outputs: Arc<Outputs>,
    pub errands: mpsc::Sender<Errand>,
}

impl Counter {
    pub async fn serve(self, mut calls: mpsc::Receiver<Call>) {
        while let Some(call) = calls.recv().await {
            tokio::spawn(self.clone().answer(call.channel));
        }
    }

    async fn answer(mut self, mut channel: Channel) -> io::Result<()> {
        loop {
            let reply = match within(PATIENCE, channel.receive()).await? {
                JobRequest::Submit(orders) => self.submit(orders).await?,
                JobRequest::Cancel(signed) => self.cancel(&signed).await,
                JobRequest::List => {
                    let archive = self.archive.borrow();
                    JobReply::List(
                        archive.held.values().chain(archive.witnessed.values()).map(JobRecord::summary).collect(),
                    )
                }
                JobRequest::Tail(job) => self.tail(job).await,
                JobRequest::Read { job, from, follow } => self.read(&mut channel, job, from, follow).await?,
            };
            channel.send(&reply).await?;
        }
    }

    fn is_admin(&self, key: PublicKey) -> bool {
        self.mesh.consult(|ledger| ledger.is_admin(key))
    }

    /// A refusal is certain. If the jobs may or may not come to be stored, the call breaks off instead.
    async fn submit(&mut self, orders: Vec<Papers>) -> io::Result<JobReply> {
        if !orders.iter().all(|papers| self.is_admin(papers.author())) {
            return Ok(JobReply::Refused(NOT_ADMIN.to_owned()));
        }
        if orders.len() > Job::MOST_IN_A_GROUP as usize {
            return Ok(JobReply::Refused(format!("at most {} jobs are submitted together", Job::MOST_IN_A_GROUP)));
        }
        let (answer, answered) = oneshot::channel();
        let _ = self.errands.send(Errand::Submit(orders, answer)).await;
        let jobs = match answered.await.map_err(io::Error::other)? {
            Ok(jobs) => jobs,
            Err(refusal) => return Ok(JobReply::Refused(refusal.to_string())),
        };
        let stored = self.archive.wait_for(|archive| jobs.iter().all(|job| archive.held.contains_key(job)));
        timeout(PATIENCE, stored).await?.map_err(io::Error::other)?;
        Ok(JobReply::Done)
    }

    async fn cancel(&self, signed: &Signed<Cancellation>) -> JobReply {
        let Some(Cancellation(jobs)) =
            signed.open().filter(|_| self.mesh.consult(|it| it.may_operate(signed.signer())))
        else {
            return JobReply::Refused(NOT_ADMIN.to_owned());
        };
        let _ = self.errands.send(Errand::Cancel(jobs)).await;
        JobReply::Done
    }

    async fn tail(&self, job: JobId) -> JobReply {
        let attempt = self.archive.borrow().held.get(&job).map_or(1, |record| record.progress.attempt);
        let tail = async |stream| {
            let (mut file, mut bytes) = (File::open(self.outputs.folder(job, attempt).file(stream)).await?, Vec::new());
            file.seek(SeekFrom::Start(file.metadata().await?.len().saturating_sub(TAIL))).await?;
            file.take(TAIL).read_to_end(&mut bytes).await?;
            io::Result::Ok(String::from_utf8_lossy(&bytes).into_owned())
        };
        JobReply::Tail([tail(Stream::Stdout).await, tail(Stream::Stderr).await].map(Result::unwrap_or_default))
    }

    /// Returns the last reply.
    async fn read(
        &mut self,
        channel: &mut Channel,
        job: JobId,
        mut at: OutputPosition,
        follow: bool,
    ) -> io::Result<JobReply> {
        let (mut told, mut busy) = (None, Instant::now());
        loop {
            // Taken first, so that an attempt which it shows as over has nothing more to come.
            let Some(summary) = self.archive.borrow_and_update().held.get(&job).map(JobRecord::summary) else {
                return Ok(JobReply::Refused("it does not remember that job".to_owned()));
            };
            if self.outputs.has_expired(job) {
                channel.send(&JobReply::Expired).await?;
            }
            for attempt in at.attempt.max(1)..=summary.progress.attempt {
                while self.send_output(channel, job, attempt, &mut at).await? {
                    busy = Instant::now();
                }
            }
            let order = summary.progress.order();
            if !follow || summary.progress.stage.is_over() {
                return Ok(JobReply::CaughtUp(Box::new(summary)));
            }
            if told.is_none_or(|(last, then): (_, Instant)| last != order || then.elapsed() > HEARTBEAT) {
                channel.send(&JobReply::CaughtUp(Box::new(summary))).await?;
                told = Some((order, Instant::now()));
            }
            if let Ok(changed) = timeout((busy.elapsed() / 10).clamp(POLL.0, POLL.1), self.archive.changed()).await {
                changed.map_err(io::Error::other)?;
            }
        }
    }

    /// Sends a piece of each stream, and says whether there was any.
    async fn send_output(
        &self,
        channel: &mut Channel,
        job: JobId,
        attempt: u32,
        at: &mut OutputPosition,
    ) -> io::Result<bool> {
        let mut sent = false;
        for stream in Stream::BOTH {
            let offset = if attempt == at.attempt { at.bytes[stream as usize] } else { 0 };
            let mut file = match File::open(self.outputs.folder(job, attempt).file(stream)).await {
                Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                    continue;
                }
                file => file?,
            };
            let mut bytes = vec![0; file.metadata().await?.len().saturating_sub(offset).min(PIECE) as usize];
            if !bytes.is_empty() {
                file.seek(SeekFrom::Start(offset)).await?;
                file.read_exact(&mut bytes).await?;
                at.advance(attempt, stream, bytes.len());
                channel.send(&JobReply::Output { attempt, stream, bytes }).await?;
                sent = true;
            }
        }
        Ok(sent)
    }
}
