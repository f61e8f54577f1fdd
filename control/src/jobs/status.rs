//! How jobs stand.

use std::collections::BTreeMap;

use bourse_protocol::{
    AppName, Cores, JobId, JobOutcome, JobStage, JobSummary, MemberId, Mib, Priority, Roster, RuntimeKind,
};
use derive_more::Display;
use jiff::Timestamp;
use nix::sys::signal::Signal;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Error, Result, Status, View, words};

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum JobState {
    Queued,
    Running,
    Succeeded,
    Failed,
    Cancelled,
    /// It may have run in whole, in part or not at all, or may still.
    Unknown,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct JobStatus {
    pub id: JobId,
    /// Of the `[job.NAME]` that it is a run of.
    pub name: Option<AppName>,
    /// From 0, among the `count` that were submitted together.
    pub index: u32,
    pub count: u32,
    pub command: String,
    pub runtime: RuntimeKind,
    pub cpu: Cores,
    pub memory_mib: Mib,
    pub priority: Priority,
    pub state: JobState,
    pub outcome: Option<JobOutcome>,
    /// What `bourse run` exits with.
    pub exit_code: Option<u8>,
    pub attempt: u32,
    pub retries: u32,
    pub node: String,
    pub node_id: MemberId,
    #[schemars(with = "String")]
    pub submitted: Timestamp,
    #[schemars(with = "Option<String>")]
    pub started: Option<Timestamp>,
    #[schemars(with = "Option<String>")]
    pub ended: Option<Timestamp>,
}

impl JobStatus {
    /// The last word on each job, oldest first. `answered` says which nodes `summaries` came from.
    pub(crate) fn merge<'a>(
        summaries: impl IntoIterator<Item = &'a JobSummary>,
        roster: &Roster,
        answered: impl Fn(MemberId) -> bool,
    ) -> Vec<Self> {
        let mut latest = BTreeMap::<_, &JobSummary>::new();
        for summary in summaries {
            let known = latest.entry(summary.id).or_insert(summary);
            *known = std::cmp::max_by_key(*known, summary, |it| it.progress.order());
        }
        let mut jobs: Vec<_> =
            latest.into_values().filter_map(|summary| Self::new(summary, roster, &answered)).collect();
        jobs.sort_by_key(|job| (job.submitted, job.index));
        jobs
    }

    fn new(summary: &JobSummary, roster: &Roster, answered: impl Fn(MemberId) -> bool) -> Option<Self> {
        let progress = &summary.progress;
        let node_id = if let JobStage::Passed { to } = progress.stage { to } else { progress.holder };
        let node = words::member(roster, node_id);
        let unknown =
            |node| Some(JobOutcome::Unknown { why: format!("{} does not answer", words::member(roster, node)) });
        let outcome = match &progress.stage {
            JobStage::Ended { outcome } => Some(outcome.clone()),
            _ if !answered(node_id) => unknown(node_id),
            JobStage::Passing { to, .. } if !answered(*to) => unknown(*to),
            // The node that took it has since forgotten it.
            JobStage::Passed { .. } => return None,
            JobStage::Queued | JobStage::Running { .. } | JobStage::Passing { .. } => None,
        };
        let state = match &outcome {
            None if matches!(progress.stage, JobStage::Running { .. }) => JobState::Running,
            None => JobState::Queued,
            Some(JobOutcome::Exited { code: 0 }) => JobState::Succeeded,
            Some(JobOutcome::Cancelled) => JobState::Cancelled,
            Some(JobOutcome::Unknown { .. }) => JobState::Unknown,
            Some(_) => JobState::Failed,
        };
        Some(Self {
            id: summary.id,
            name: summary.name.clone(),
            index: summary.index,
            count: summary.count,
            command: summary.command.clone(),
            runtime: summary.runtime,
            cpu: summary.cpu,
            memory_mib: summary.memory,
            priority: summary.priority,
            state,
            exit_code: outcome.as_ref().map(exit_code),
            outcome,
            attempt: progress.attempt,
            retries: summary.retries,
            node,
            node_id,
            submitted: summary.submitted,
            started: progress.started,
            ended: progress.ended,
        })
    }

    /// Its schedule's name, or else its command.
    pub fn title(&self) -> String {
        match &self.name {
            Some(name) => name.to_string(),
            None if self.count > 1 => format!("[{}] {}", self.index, self.command),
            None => self.command.clone(),
        }
    }

    /// Its state, with the cause if that does not tell it.
    pub fn standing(&self) -> String {
        match (&self.outcome, self.state) {
            (Some(outcome), JobState::Failed | JobState::Unknown) => describe_outcome(outcome),
            (_, state) if self.attempt > 1 => format!("{state}, attempt {} of {}", self.attempt, self.retries + 1),
            (_, state) => state.to_string(),
        }
    }

    /// How long its latest attempt ran, or has run.
    pub fn run_time(&self, now: Timestamp) -> Option<String> {
        let end = self.ended.or((self.state == JobState::Running).then_some(now))?;
        Some(words::span(end.duration_since(self.started?).as_secs_f64().max(0.0)))
    }
}

/// A job, and the last 64 KiB that its latest attempt wrote to each stream, as text.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct JobTail {
    pub job: JobStatus,
    pub stdout: String,
    pub stderr: String,
}

/// Finds a job by its id, by the start of its id, or as the latest run of a schedule.
pub fn find_job<'a>(jobs: &'a [JobStatus], wanted: &str) -> Result<&'a JobStatus> {
    let typed = wanted.trim().to_lowercase();
    let latest_run = jobs.iter().rfind(|job| job.name.as_ref().is_some_and(|name| name.as_str() == typed));
    let mut by_id = jobs.iter().filter(|job| !typed.is_empty() && job.id.to_string().starts_with(&typed));
    match (latest_run, by_id.next(), by_id.next()) {
        (Some(job), ..) | (None, Some(job), None) => Ok(job),
        (None, Some(_), Some(_)) => Err(Error::AmbiguousJob(wanted.to_owned())),
        (None, None, _) => Err(Error::NoSuchJob(wanted.to_owned())),
    }
}

/// It follows "the job".
pub fn describe_outcome(outcome: &JobOutcome) -> String {
    match outcome {
        JobOutcome::Exited { code } => format!("exited with code {code}"),
        JobOutcome::Killed { signal } => match Signal::try_from(*signal) {
            Ok(name) => format!("was killed by {name}"),
            Err(_) => format!("was killed by signal {signal}"),
        },
        JobOutcome::OutOfMemory { limit_mib } => format!("ran out of memory (its limit is {limit_mib})"),
        JobOutcome::TimedOut => "timed out".to_owned(),
        JobOutcome::Cancelled => "was cancelled".to_owned(),
        JobOutcome::Failed { why } => format!("failed: {why}"),
        JobOutcome::Unknown { why } => format!("has an unknown outcome: {why}"),
    }
}

/// As a shell, `timeout` and `docker run` have them.
pub fn exit_code(outcome: &JobOutcome) -> u8 {
    let signalled = |signal: i32| (128 + signal.clamp(1, 127)) as u8;
    match outcome {
        JobOutcome::Exited { code } => u8::try_from(*code).unwrap_or(u8::MAX),
        JobOutcome::Killed { signal } => signalled(*signal),
        JobOutcome::OutOfMemory { .. } => signalled(Signal::SIGKILL as i32),
        JobOutcome::Cancelled => signalled(Signal::SIGINT as i32),
        JobOutcome::TimedOut => 124,
        JobOutcome::Failed { .. } | JobOutcome::Unknown { .. } => 125,
    }
}

impl Status {
    /// How many run, and how many wait.
    pub fn job_counts(&self) -> (u32, u32) {
        self.nodes
            .iter()
            .fold((0, 0), |(running, queued), node| (running + node.jobs_running, queued + node.jobs_queued))
    }
}

impl View {
    /// A few of each node's.
    pub(crate) fn recent_jobs(&self) -> Vec<JobStatus> {
        let summaries = self.node_reports().flat_map(|(_, node)| &node.jobs.recent);
        JobStatus::merge(summaries, &self.survey.roster, |node| self.report_of(node).is_some())
    }
}
