//! Asking nodes to take, list and cancel jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use bourse_mesh::{Channel, Client, Error as MeshError, within};
use bourse_protocol::{
    Cancellation, JOBS_SERVICE, JobId, JobOrder, JobReply, JobRequest, JobSummary, MemberId, Papers, Roster,
};
use futures::stream::{self, StreamExt};
use tokio::time::{Instant, sleep};

use super::{JobState, JobStatus, JobTail};
use crate::{Connection, Error, Result, words};

/// Enough for a job that ignores the request to stop, and is killed.
pub const STOPPING_TIME: Duration = Duration::from_secs(30);
/// The most nodes that are asked at once.
const BREADTH: usize = 32;
pub(super) const PATIENCE: Duration = Duration::from_secs(20);
const LIST_PATIENCE: Duration = Duration::from_secs(5);
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(100);

async fn ask(
    client: &Client,
    node: MemberId,
    request: &JobRequest,
) -> std::result::Result<(JobReply, Channel), MeshError> {
    let mut channel = client.call(node, JOBS_SERVICE).await?;
    let exchange = async {
        channel.send(request).await?;
        channel.receive().await
    };
    Ok((within(PATIENCE, exchange).await.map_err(MeshError::Connection)?, channel))
}

impl Connection {
    /// Returns once every job is stored on its node, with a call to each that is still open.
    ///
    /// If any node does not take its part, the others' parts are cancelled.
    pub async fn submit_jobs(&self, orders: &[JobOrder], roster: &Roster) -> Result<BTreeMap<MemberId, Channel>> {
        let key = self.key.as_ref().ok_or(Error::ReadOnly)?;
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        orders.iter().for_each(|order| parts.entry(order.node).or_default().push(Papers::from(key.sign(order))));
        let deliver = |(node, papers)| async move { (node, self.deliver(node, papers, roster).await) };
        let answers: Vec<_> = stream::iter(parts).map(deliver).buffer_unordered(BREADTH).collect().await;

        let (mut calls, mut failure) = (BTreeMap::new(), None);
        for (node, answer) in answers {
            match answer {
                Ok(channel) => _ = calls.insert(node, channel),
                Err(error) => failure = Some(error),
            }
        }
        let Some(failure) = failure else { return Ok(calls) };
        if calls.is_empty() {
            return Err(failure);
        }
        let taken = orders.iter().filter(|order| calls.contains_key(&order.node)).map(|order| order.job.id);
        self.cancel_jobs(&taken.collect(), STOPPING_TIME).await?;
        Err(Error::JobLost(format!("{failure}; the rest of the group was cancelled, and may have begun")))
    }

    /// A node takes the same orders only once, so they are repeated until it answers.
    async fn deliver(&self, node: MemberId, papers: Vec<Papers>, roster: &Roster) -> Result<Channel> {
        let (request, began, name) = (JobRequest::Submit(papers), Instant::now(), words::member(roster, node));
        loop {
            match ask(&self.client, node, &request).await {
                Ok((JobReply::Refused(why), _)) => return Err(Error::JobRefused { node: name, why }),
                Ok((_, channel)) => return Ok(channel),
                Err(error) if began.elapsed() > PATIENCE => {
                    let why = format!("{name} did not say whether it took the job ({error}); `bourse job list` will");
                    return Err(Error::JobLost(why));
                }
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
    }

    pub(crate) async fn list_jobs(&self) -> Result<Vec<JobStatus>> {
        let (roster, summaries, heard) = list(&self.client).await?;
        Ok(JobStatus::merge(&summaries, &roster, |node| heard.contains(&node)))
    }

    /// Without the output, if its node does not answer.
    pub(crate) async fn tail_of(&self, job: JobStatus) -> JobTail {
        let [stdout, stderr] = match ask(&self.client, job.node_id, &JobRequest::Tail(job.id)).await {
            Ok((JobReply::Tail(tails), _)) => tails,
            _ => Default::default(),
        };
        JobTail { job, stdout, stderr }
    }

    /// Returns how they stand once none is queued or running, wherever they move meanwhile.
    pub async fn cancel_jobs(&self, jobs: &BTreeSet<JobId>, deadline: Duration) -> Result<Vec<JobStatus>> {
        let key = self.key.as_ref().ok_or(Error::ReadOnly)?;
        let (request, began) =
            (JobRequest::Cancel(key.sign(&Cancellation(jobs.iter().copied().collect()))), Instant::now());
        loop {
            let (roster, summaries, heard) = list(&self.client).await?;
            let mut standing = JobStatus::merge(&summaries, &roster, |node| heard.contains(&node));
            standing.retain(|job| jobs.contains(&job.id));
            let unfinished = standing.iter().filter(|job| matches!(job.state, JobState::Queued | JobState::Running));
            // A node that is up but missed the listing may have any that are not known to have ended.
            let may_have = |node: &MemberId| {
                standing.len() < jobs.len() || standing.iter().any(|job| job.node_id == *node && job.ended.is_none())
            };
            let silent = roster.nodes().iter().copied().filter(|node| !heard.contains(node)).filter(may_have);
            let holders: BTreeSet<_> = unfinished.map(|job| job.node_id).chain(silent).collect();
            if holders.is_empty() {
                return Ok(standing);
            }
            if began.elapsed() > deadline {
                let left = jobs.len() - standing.iter().filter(|job| job.ended.is_some()).count();
                let waiting_for = format!("{} to stop", words::count(left, "job"));
                return Err(Error::Deadline { after: deadline, waiting_for });
            }
            for node in holders {
                if let Ok((JobReply::Refused(why), _)) = ask(&self.client, node, &request).await {
                    return Err(Error::JobRefused { node: words::member(&roster, node), why });
                }
            }
            sleep((began.elapsed() / 4).clamp(RETRY_PAUSE / 5, 5 * RETRY_PAUSE)).await;
        }
    }
}

/// What the nodes say of jobs, and which of them answered.
pub(super) async fn list(client: &Client) -> Result<(Roster, Vec<JobSummary>, BTreeSet<MemberId>)> {
    let roster = client.roster().await?;
    let list = |node: MemberId| async move {
        let asked = async { ask(client, node, &JobRequest::List).await.map_err(io::Error::other) };
        match within(LIST_PATIENCE, asked).await {
            Ok((JobReply::List(summaries), _)) => Some((node, summaries)),
            _ => None,
        }
    };
    let lists: Vec<_> = stream::iter(roster.nodes().to_vec()).map(list).buffer_unordered(BREADTH).collect().await;
    let (heard, lists): (_, Vec<_>) = lists.into_iter().flatten().unzip();
    Ok((roster, lists.concat(), heard))
}
