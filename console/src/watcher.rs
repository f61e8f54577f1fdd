//! Surveys the cluster for all the pages at once, so that viewers add no load to it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use arc_swap::ArcSwap;
use bourse_control::{
    AppVersion, Cluster, Event, JobStatus, JobTail, LastLines, View, drain, find_job, likely_hosts, undrain, versions,
};
use bourse_mesh::aside;
use bourse_protocol::{Change, Drain, Goal, Priority};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tracing::warn;

use crate::history::History;
use crate::journal::Journal;

const PERIOD: Duration = Duration::from_secs(1);
/// A large cluster spends at most one part in this many being surveyed.
const DUTY: u32 = 4;
const SAVE_PERIOD: Duration = Duration::from_secs(60);
/// How many of each instance's last lines are shown.
const LOG_TAIL: usize = 100;

pub struct Watcher {
    cluster: Arc<dyn Cluster>,
    view: ArcSwap<View>,
    /// Administrators' changes, the latest first.
    changes: ArcSwap<Vec<Event>>,
    journal: Arc<Mutex<Journal>>,
    pub history: Arc<History>,
    /// Held through a survey, so that an older one never replaces a newer.
    surveying: tokio::sync::Mutex<()>,
}

impl Watcher {
    pub async fn start(cluster: Arc<dyn Cluster>, history: History) -> Result<Self> {
        let view = cluster.view().await?;
        history.record(&view.status);
        Ok(Self {
            view: ArcSwap::from_pointee(view),
            changes: ArcSwap::from_pointee(cluster.changes().await?),
            journal: Arc::new(Mutex::new(history.journal()?)),
            history: Arc::new(history),
            surveying: tokio::sync::Mutex::default(),
            cluster,
        })
    }

    pub fn view(&self) -> Arc<View> {
        self.view.load_full()
    }

    /// What was changed and what happened, the latest first.
    pub fn events(&self) -> Vec<Event> {
        let mut events: Vec<_> = self.changes.load().iter().chain(self.journal.lock().events()).cloned().collect();
        events.sort_by_key(|event| std::cmp::Reverse(event.at));
        events
    }

    pub async fn set_priority(&self, app: &str, priority: Option<Priority>) -> bourse_control::Result<()> {
        let app = self.view().app(app)?.0.name.clone();
        self.change(vec![Change::SetPriority { app, priority }]).await
    }

    /// For one application, or else for the cluster.
    pub async fn set_frozen(&self, app: Option<&str>, frozen: bool) -> bourse_control::Result<()> {
        let view = self.view();
        let app = app.map(|name| view.app(name)).transpose()?.map(|(app, _)| app.name.clone());
        self.change(vec![Change::SetFrozen { app, frozen }]).await
    }

    pub async fn set_drain(&self, node: &str, order: Option<Drain>) -> bourse_control::Result<()> {
        let view = self.view();
        let node = view.node(node)?;
        self.change(order.map_or_else(|| Ok(vec![undrain(node)]), |order| drain(&view, node, order.force))?).await
    }

    /// To `node`, or else to the one that bids best.
    pub async fn move_machine(&self, machine: &str, node: Option<&str>) -> bourse_control::Result<()> {
        let order = self.view().move_order(machine, node, false)?;
        self.change(vec![Change::MoveMachine(order)]).await
    }

    pub async fn set_goal(&self, goal: Goal) -> bourse_control::Result<()> {
        self.change(vec![Change::SetGoal { goal }]).await
    }

    pub async fn wake(&self, node: &str) -> bourse_control::Result<()> {
        let view = self.view();
        let changes = view.wake(view.node(node)?)?;
        if changes.is_empty() { Ok(()) } else { self.change(changes).await }
    }

    pub async fn versions(&self, app: &str) -> bourse_control::Result<Vec<AppVersion>> {
        versions(&*self.cluster, &self.view(), app).await
    }

    pub async fn logs(&self, app: &str) -> bourse_control::Result<LastLines> {
        let view = self.view();
        let app = &view.app(app)?.0.name;
        self.cluster.logs(app, likely_hosts(&view.survey, app), LOG_TAIL).await
    }

    pub async fn jobs(&self) -> bourse_control::Result<Vec<JobStatus>> {
        self.cluster.jobs().await
    }

    pub async fn job(&self, id: &str) -> bourse_control::Result<JobTail> {
        Ok(self.cluster.job_tail(self.find_job(id).await?).await)
    }

    pub async fn cancel_job(&self, id: &str) -> bourse_control::Result<JobStatus> {
        let job = self.cluster.cancel_job(self.find_job(id).await?).await?;
        self.refresh(false).await;
        Ok(job)
    }

    /// The nodes are asked only for one that is not in the view.
    async fn find_job(&self, id: &str) -> bourse_control::Result<JobStatus> {
        match self.view().status.jobs.iter().find(|job| job.id.to_string() == id) {
            Some(job) => Ok(job.clone()),
            None => find_job(&self.jobs().await?, id).cloned(),
        }
    }

    /// Returns once the pages show it.
    async fn change(&self, changes: Vec<Change>) -> bourse_control::Result<()> {
        self.cluster.publish(changes).await?;
        self.refresh(true).await;
        Ok(())
    }

    pub async fn run(&self) -> ! {
        let mut saved = Instant::now();
        loop {
            let began = Instant::now();
            // Keys and evictions change without the catalogue, so they are looked for at each save.
            let due = saved.elapsed() >= SAVE_PERIOD;
            self.refresh(due).await;
            sleep(PERIOD.max(began.elapsed() * DUTY).saturating_sub(began.elapsed())).await;
            if due {
                saved = Instant::now();
                self.save().await.unwrap_or_else(|error| warn!("cannot save the history: {error:#}"));
            }
        }
    }

    pub async fn save(&self) -> Result<()> {
        let (history, journal) = (self.history.clone(), self.journal.lock().clone());
        tokio::task::spawn_blocking(move || history.save(&journal, Timestamp::now())).await?
    }

    /// On a failure the last view stays, and the pages show its age.
    async fn refresh(&self, reread_changes: bool) {
        let _turn = self.surveying.lock().await;
        let refresh = async {
            let (before, now) = (self.view(), Arc::new(self.cluster.view().await?));
            if reread_changes || now.survey.catalogue != before.survey.catalogue {
                self.changes.store(Arc::new(self.cluster.changes().await?));
            }
            self.view.store(now.clone());
            let (journal, history) = (self.journal.clone(), self.history.clone());
            // Freeing the view before is a large part of this.
            aside(move || {
                journal.lock().compare(&before.status, &now.status);
                history.record(&now.status);
            })
            .await;
            bourse_control::Result::Ok(())
        };
        refresh.await.unwrap_or_else(|error| warn!("cannot survey the cluster: {error}"));
    }
}
