//! Reading one job's output, through restarts of its daemon and moves to other nodes.

use std::collections::BTreeMap;
use std::time::Duration;

use bourse_mesh::{Channel, Error as MeshError, within};
use bourse_protocol::{
    JOBS_SERVICE, JobId, JobOutcome, JobReply, JobRequest, JobStage, JobSummary, MemberId, OutputPermit,
    OutputPosition, Stream,
};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::calls::{PATIENCE, RETRY_PAUSE, list};
use crate::{Connection, Error, Result, words};

/// How long a job's node may be out of reach before its outcome is called unknown. A witness retries one well within it.
const ABSENCE: Duration = Duration::from_secs(20);
const ABSENCE_WITH_RETRIES: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub enum JobEvent {
    Output(Stream, Vec<u8>),
    /// The reader is no administrator, so standard output may not be as the job wrote it.
    Masked,
    /// Its output was removed to make room.
    Expired,
    /// All the output so far has come. It is repeated while following.
    Standing(Box<JobSummary>),
}

/// Sends `events` the output of a job that `node` has or had. `call` is one to that node, if there is one open.
///
/// Returns its outcome, which it waits for if it is to `follow`.
pub async fn read_job(
    cluster: &Connection,
    job: JobId,
    (mut node, mut call): (MemberId, Option<Channel>),
    follow: bool,
    events: mpsc::Sender<(JobId, JobEvent)>,
) -> Result<Option<JobOutcome>> {
    let mut reader =
        Reader { cluster, job, follow, events, positions: BTreeMap::new(), latest: None, heard: Instant::now() };
    loop {
        let error = match reader.read_from(node, call.take()).await {
            Ok(JobStage::Ended { outcome }) => return Ok(Some(outcome)),
            Ok(JobStage::Passed { to }) => {
                node = to;
                continue;
            }
            Ok(_) => return Ok(None),
            Err(error) if follow => error,
            Err(error) => return Err(Error::JobLost(format!("cannot read its output: {error}"))),
        };
        sleep((reader.heard.elapsed() / 4).clamp(RETRY_PAUSE, 10 * RETRY_PAUSE)).await;
        let mut name = node.to_string();
        if let Ok((roster, summaries, _)) = list(&cluster.client).await {
            let latest = summaries.into_iter().filter(|it| it.id == job).chain(reader.latest.take());
            reader.latest = latest.max_by_key(|it| it.progress.order());
            name = words::member(&roster, node);
        }
        let mut patience = ABSENCE;
        if let Some(JobSummary { progress, retries, .. }) = &reader.latest {
            node = match progress.stage {
                JobStage::Passed { to } => to,
                _ => progress.holder,
            };
            patience = if progress.attempt <= *retries { ABSENCE_WITH_RETRIES } else { ABSENCE };
        }
        if reader.heard.elapsed() > patience {
            let why = match reader.latest.map(|it| it.progress.stage) {
                Some(JobStage::Ended { outcome }) => {
                    let how = super::describe_outcome(&outcome);
                    return Err(Error::JobLost(format!(
                        "the job {how}, but {name} has gone with the rest of its output"
                    )));
                }
                _ => format!("{name} has been out of reach for {} s ({error})", patience.as_secs()),
            };
            return Ok(Some(JobOutcome::Unknown { why }));
        }
    }
}

struct Reader<'a> {
    cluster: &'a Connection,
    job: JobId,
    follow: bool,
    events: mpsc::Sender<(JobId, JobEvent)>,
    positions: BTreeMap<MemberId, OutputPosition>,
    latest: Option<JobSummary>,
    heard: Instant,
}

impl Reader<'_> {
    async fn read_from(&mut self, node: MemberId, call: Option<Channel>) -> std::result::Result<JobStage, MeshError> {
        let mut channel = match call {
            Some(channel) => channel,
            None => self.cluster.client.call(node, JOBS_SERVICE).await?,
        };
        let at = self.positions.entry(node).or_default();
        let request = JobRequest::Read { job: self.job, from: *at, follow: self.follow, answers_challenges: true };
        channel.send(&request).await.map_err(MeshError::Connection)?;
        loop {
            let (event, last) = match within(PATIENCE / 2, channel.receive()).await.map_err(MeshError::Connection)? {
                JobReply::Output { attempt, stream, bytes } => {
                    at.advance(attempt, stream, bytes.len());
                    (JobEvent::Output(stream, bytes), None)
                }
                JobReply::Challenge(challenge) => {
                    let permit =
                        self.cluster.key.as_ref().map(|key| key.sign(&OutputPermit { job: self.job, challenge }));
                    channel.send(&permit).await.map_err(MeshError::Connection)?;
                    continue;
                }
                JobReply::Masked => (JobEvent::Masked, None),
                JobReply::Expired => (JobEvent::Expired, None),
                JobReply::CaughtUp(summary) => {
                    let stage = &self.latest.insert((*summary).clone()).progress.stage;
                    (JobEvent::Standing(summary), (stage.is_over() || !self.follow).then(|| stage.clone()))
                }
                JobReply::Refused(why) => return Err(MeshError::Refused(why)),
                JobReply::Done | JobReply::List(_) | JobReply::Tail(_) => continue,
            };
            _ = self.events.send((self.job, event)).await;
            self.heard = Instant::now();
            if let Some(stage) = last {
                return Ok(stage);
            }
        }
    }
}
