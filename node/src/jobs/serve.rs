//! Answering clients about jobs.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bourse_market::JobArchive;
use bourse_mesh::{Call, Channel, Mesh, within};
use bourse_protocol::{
    Cancellation, Job, JobId, JobRecord, JobReply, JobRequest, OutputPermit, OutputPosition, Papers, PublicKey, Signed,
    Stream,
};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout};

use super::Errand;
use super::output::Outputs;
use super::playback::Playback;
use crate::mask::Mask;
use crate::supplies::mask_for;

const PATIENCE: Duration = Duration::from_secs(20);
const HEARTBEAT: Duration = Duration::from_secs(1);
/// Output is looked for less often, the longer that there has been none.
const POLL: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(50));
const FORGOTTEN: &str = "it does not remember that job";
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
                JobRequest::Read { job, from, follow, answers_challenges } => {
                    match self.mask_for_reader(&mut channel, job, answers_challenges).await? {
                        Ok(mask) => self.read(&mut channel, job, from, follow, mask).await?,
                        Err(why) => JobReply::Refused(why.to_owned()),
                    }
                }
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

    /// What must be masked in a job's standard output for anyone but an administrator, or why it cannot be shown.
    fn mask(&self, job: JobId) -> Result<Option<Mask>, &'static str> {
        let job = self.archive.borrow().held.get(&job).ok_or(FORGOTTEN)?.job.clone();
        if job.spec.secrets.is_empty() {
            return Ok(None);
        }
        self.mesh.consult(|ledger| {
            if job.spec.secrets.values().any(|name| ledger.values_of(name).is_empty()) {
                return Err("it no longer knows the job's secrets, so only an administrator may read its output");
            }
            Ok(Some(mask_for(&job.spec, ledger)))
        })
    }

    /// The same, but with no mask for a client that shows that it is an administrator.
    async fn mask_for_reader(
        &self,
        channel: &mut Channel,
        job: JobId,
        answers_challenges: bool,
    ) -> io::Result<Result<Option<Mask>, &'static str>> {
        let mask = self.mask(job);
        if !answers_challenges || matches!(mask, Ok(None) | Err(FORGOTTEN)) {
            return Ok(mask);
        }
        let challenge = rand::random();
        channel.send(&JobReply::Challenge(challenge)).await?;
        let signed: Option<Signed<OutputPermit>> = within(PATIENCE, channel.receive()).await?;
        let permit = signed.and_then(|signed| self.mesh.consult(|ledger| ledger.admin_statement(&signed)));
        if permit == Some(OutputPermit { job, challenge }) {
            return Ok(Ok(None));
        }
        channel.send(&JobReply::Masked).await?;
        Ok(mask)
    }

    fn playback(&self, job: JobId, attempt: u32, stream: Stream, mask: &Option<Mask>, known: u64) -> Playback {
        let mask = if stream == Stream::Stdout { mask.clone() } else { None };
        Playback::new(self.outputs.folder(job, attempt).file(stream), mask, known)
    }

    async fn tail(&self, job: JobId) -> JobReply {
        let progress = self.archive.borrow().held.get(&job).map(|record| record.progress.clone());
        let (Some(progress), Ok(mask)) = (progress, self.mask(job)) else { return JobReply::Tail(Default::default()) };
        let tail = async |stream| {
            let playback = self.playback(job, progress.attempt, stream, &mask, 0);
            playback.tail(progress.stage.is_over()).await.unwrap_or_default()
        };
        JobReply::Tail([tail(Stream::Stdout).await, tail(Stream::Stderr).await])
    }

    /// Returns the last reply.
    async fn read(
        &mut self,
        channel: &mut Channel,
        job: JobId,
        from: OutputPosition,
        follow: bool,
        mask: Option<Mask>,
    ) -> io::Result<JobReply> {
        let (mut told, mut busy) = (None, Instant::now());
        let (mut first, mut playbacks) = (from.attempt.max(1), BTreeMap::new());
        loop {
            // Taken first, so that an attempt which it shows as over has nothing more to come.
            let Some(summary) = self.archive.borrow_and_update().held.get(&job).map(JobRecord::summary) else {
                return Ok(JobReply::Refused(FORGOTTEN.to_owned()));
            };
            if self.outputs.has_expired(job) {
                channel.send(&JobReply::Expired).await?;
            }
            for attempt in first..=summary.progress.attempt {
                let known = if attempt == from.attempt { from.bytes } else { [0; 2] };
                let open = |stream| self.playback(job, attempt, stream, &mask, known[stream as usize]);
                let streams = playbacks.entry(attempt).or_insert_with(|| Stream::BOTH.map(open));
                let is_whole = attempt < summary.progress.attempt || summary.progress.stage.is_over();
                while send_output(channel, attempt, streams, is_whole).await? {
                    busy = Instant::now();
                }
            }
            first = first.max(summary.progress.attempt);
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
}

/// Sends a piece of each stream, and says whether there was any.
async fn send_output(
    channel: &mut Channel,
    attempt: u32,
    streams: &mut [Playback; 2],
    is_whole: bool,
) -> io::Result<bool> {
    let mut sent = false;
    for (stream, playback) in Stream::BOTH.into_iter().zip(streams) {
        if let Some(bytes) = playback.next(is_whole).await? {
            channel.send(&JobReply::Output { attempt, stream, bytes }).await?;
            sent = true;
        }
    }
    Ok(sent)
}
