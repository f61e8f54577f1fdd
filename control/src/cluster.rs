//! The way to a cluster, and waiting on it.

use std::time::Duration;

use async_trait::async_trait;
use bourse_mesh::{AdminKey, Client, Survey, aside};
use bourse_protocol::{AppName, Change, Member, Subject, Version};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use crate::{Error, Event, JobStatus, JobTail, LastLines, Result, STOPPING_TIME, View, last_lines};

const POLL_PAUSE: Duration = Duration::from_millis(100);

#[async_trait]
pub trait Cluster: Send + Sync {
    async fn survey(&self) -> Result<Survey>;

    /// What administrators have changed lately, the latest first.
    async fn changes(&self) -> Result<Vec<Event>>;

    /// The latest changes to one subject, newest first.
    async fn history(&self, subject: Subject) -> Result<Vec<Version>>;

    /// The last `tail` lines of each instance that an application has, or lately had, on `nodes`.
    async fn logs(&self, app: &AppName, nodes: Vec<Member>, tail: usize) -> Result<LastLines>;

    /// Every job that any node knows of, oldest first.
    async fn jobs(&self) -> Result<Vec<JobStatus>>;

    async fn job_tail(&self, job: JobStatus) -> JobTail;

    /// Returns how it stands once it has ended.
    async fn cancel_job(&self, job: JobStatus) -> Result<JobStatus>;

    fn can_publish(&self) -> bool;

    /// Makes all the changes or none.
    async fn publish(&self, changes: Vec<Change>) -> Result<()>;

    async fn view(&self) -> Result<View> {
        let survey = self.survey().await?;
        Ok(aside(|| View::new(survey, Timestamp::now())).await)
    }
}

/// A cluster reached over the mesh.
pub struct Connection {
    pub client: Client,
    pub key: Option<AdminKey>,
}

#[async_trait]
impl Cluster for Connection {
    async fn survey(&self) -> Result<Survey> {
        Ok(self.client.survey().await?)
    }

    async fn changes(&self) -> Result<Vec<Event>> {
        Ok(self.client.editions().await?.into_iter().map(Event::from).collect())
    }

    async fn history(&self, subject: Subject) -> Result<Vec<Version>> {
        Ok(self.client.history(subject).await?)
    }

    async fn logs(&self, app: &AppName, nodes: Vec<Member>, tail: usize) -> Result<LastLines> {
        Ok(last_lines(&self.client, app, nodes, tail).await)
    }

    async fn jobs(&self) -> Result<Vec<JobStatus>> {
        self.list_jobs().await
    }

    async fn job_tail(&self, job: JobStatus) -> JobTail {
        self.tail_of(job).await
    }

    async fn cancel_job(&self, job: JobStatus) -> Result<JobStatus> {
        Ok(self.cancel_jobs(&[job.id].into(), STOPPING_TIME).await?.pop().unwrap_or(job))
    }

    fn can_publish(&self) -> bool {
        self.key.is_some()
    }

    async fn publish(&self, changes: Vec<Change>) -> Result<()> {
        self.client.publish(self.key.as_ref().ok_or(Error::ReadOnly)?, changes).await?;
        Ok(())
    }
}

/// Looks at the cluster until `pending` names nothing more to wait for, and returns the view that satisfied it.
///
/// A survey that fails is tried again until the deadline, since the change may be going well regardless.
pub async fn wait(
    cluster: &dyn Cluster,
    deadline: Duration,
    mut pending: impl FnMut(&View) -> Result<Option<String>>,
    mut progress: impl FnMut(&str),
) -> Result<View> {
    let start = Instant::now();
    loop {
        let asked = Instant::now();
        let waiting_for = match cluster.view().await {
            Ok(view) => match pending(&view)? {
                Some(waiting_for) => waiting_for,
                None => return Ok(view),
            },
            Err(error) => format!("the cluster to answer ({error})"),
        };
        if start.elapsed() >= deadline {
            return Err(Error::Deadline { after: deadline, waiting_for });
        }
        progress(&waiting_for);
        // The larger the cluster, the longer a survey takes and the less often it is asked for.
        sleep(asked.elapsed().max(POLL_PAUSE)).await;
    }
}
