//! The way to a cluster, and waiting on it.

use std::time::Duration;

use async_trait::async_trait;
use bourse_mesh::{AdminKey, Client, Survey};
use bourse_protocol::Change;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use crate::{Error, Event, Result, View};

const POLL_PAUSE: Duration = Duration::from_millis(100);

#[async_trait]
pub trait Cluster: Send + Sync {
    async fn survey(&self) -> Result<Survey>;

    /// What administrators have changed lately, the latest first.
    async fn changes(&self) -> Result<Vec<Event>>;

    fn can_publish(&self) -> bool;

    /// Makes all the changes or none.
    async fn publish(&self, changes: Vec<Change>) -> Result<()>;

    async fn view(&self) -> Result<View> {
        Ok(View::new(self.survey().await?, Timestamp::now()))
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
