//! Jobs: work that runs to its end on one node.

mod calls;
mod messages;
mod papers;
mod schedule;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::calls::*;
pub use self::messages::*;
pub use self::papers::*;
pub use self::schedule::*;
use crate::{
    Amounts, AppName, AppSpec, Cores, InstanceId, JobId, MemberId, Mib, Priority, Program, RuntimeKind, Sequence, Worth,
};

/// What makes an [`AppSpec`] that of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobTerms {
    pub cpu: Cores,
    /// For each attempt.
    #[serde(default, with = "crate::app::friendly")]
    pub timeout: Option<Duration>,
    /// How many more attempts may follow one that failed or was lost.
    pub retries: u32,
    /// Whether a scheduled run may begin while one on another node may be unfinished.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_overlap: bool,
    #[serde(flatten)]
    pub schedule: Option<Schedule>,
}

impl JobTerms {
    /// Below any application that does not ask for less, so that jobs have only what requests leave.
    pub const PRIORITY: Priority = Priority(0.01);
    pub const LEAST_CPU: Cores = Cores(0.01);
    pub const MOST_RETRIES: u16 = 100;
}

impl Default for JobTerms {
    fn default() -> Self {
        Self { cpu: Cores(1.0), timeout: None, retries: 0, may_overlap: false, schedule: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    /// Of its `[job.NAME]`, if a schedule began it.
    pub name: Option<AppName>,
    /// Its place, from 0, among the `count` that were submitted together.
    pub index: u32,
    pub count: u32,
    pub submitted: Timestamp,
    pub spec: AppSpec,
}

impl Job {
    /// The most that are submitted together.
    pub const MOST_IN_A_GROUP: u32 = 1000;
    /// Of its signed order, and so of its command and variables together.
    pub const MAX_BYTES: usize = 256 << 10;

    pub fn terms(&self) -> JobTerms {
        self.spec.job.clone().unwrap_or_default()
    }

    pub fn priority(&self) -> f64 {
        match self.spec.worth {
            Worth::Priority(priority) => priority.0,
            Worth::PerRequest(_) => JobTerms::PRIORITY.0,
        }
    }

    /// What it books, where it takes `footprint` with its runtime's overhead.
    pub fn size(&self, footprint: Mib) -> Amounts {
        let cpu = self.spec.job.as_ref().map_or(0.0, |terms| terms.cpu.0);
        Amounts { cpu, memory: footprint.0 as f64, ..Amounts::default() }
    }

    /// What it runs, in short.
    fn command(&self) -> String {
        const LONGEST: usize = 200;
        let words = match &self.spec.program {
            Program::Process(process) => process.command.clone(),
            Program::Container(it) => [&it.image].into_iter().chain(it.command.iter().flatten()).cloned().collect(),
            Program::Vm(vm) => vm.command.clone().unwrap_or_default(),
            Program::Unknown => Vec::new(),
        };
        words.join(" ").chars().take(LONGEST).collect()
    }
}

/// How a job, or one attempt at it, ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "how", rename_all = "snake_case")]
pub enum JobOutcome {
    Exited {
        code: i32,
    },
    Killed {
        signal: i32,
    },
    OutOfMemory {
        limit_mib: Mib,
    },
    TimedOut,
    Cancelled,
    /// It could not be started, or kept running.
    Failed {
        why: String,
    },
    /// It may have done all of its work, some or none.
    Unknown {
        why: String,
    },
}

impl JobOutcome {
    pub const SUCCESS: Self = Self::Exited { code: 0 };
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "stage", rename_all = "snake_case")]
pub enum JobStage {
    Queued,
    Running {
        instance: InstanceId,
        /// Set once it is being stopped.
        verdict: Option<JobOutcome>,
    },
    /// Given to another node, which has yet to say that it has it. It cannot be taken back.
    Passing {
        to: MemberId,
        ticket: Sequence,
    },
    Passed {
        to: MemberId,
    },
    Ended {
        outcome: JobOutcome,
    },
}

impl JobStage {
    /// Whether its node has done with it.
    pub fn is_over(&self) -> bool {
        matches!(self, Self::Passed { .. } | Self::Ended { .. })
    }
}

/// How far a job has got with one holder, which alone writes this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobProgress {
    pub holder: MemberId,
    /// How many holders it had before this one. With `version`, it orders all that is said of a job.
    pub hops: u32,
    pub version: u64,
    /// From 1.
    pub attempt: u32,
    pub stage: JobStage,
    /// Of the latest attempt.
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    /// The node that keeps a copy of this, and retries the job if the holder dies.
    pub witness: Option<MemberId>,
}

impl JobProgress {
    pub fn order(&self) -> (u32, u64) {
        (self.hops, self.version)
    }
}

/// A job as its holder, or its witness, stores it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobRecord {
    pub job: Arc<Job>,
    /// A scheduled run has none, and so never leaves its node.
    pub papers: Option<Papers>,
    /// The latest of this node's tickets that it came with.
    pub ticket: Option<Sequence>,
    /// The kernel's boot id when its latest attempt began. Under any other, files that were not synced may be lost.
    #[serde(default)]
    pub machine_boot: Option<String>,
    /// The witness that has retried it, which has the job once this copy has stopped.
    #[serde(default)]
    pub successor: Option<MemberId>,
    pub progress: JobProgress,
}

impl JobRecord {
    pub fn has_retries_left(&self) -> bool {
        self.job.spec.job.as_ref().is_some_and(|terms| self.progress.attempt <= terms.retries)
    }

    /// Whether a witness would retry it, if its holder died with it unfinished.
    pub fn may_be_retried(&self) -> bool {
        let cancelled = matches!(self.progress.stage, JobStage::Running { verdict: Some(JobOutcome::Cancelled), .. });
        self.papers.is_some() && self.has_retries_left() && !cancelled
    }

    pub fn summary(&self) -> JobSummary {
        let (job, terms) = (&*self.job, self.job.terms());
        JobSummary {
            id: job.id,
            name: job.name.clone(),
            index: job.index,
            count: job.count,
            command: job.command(),
            runtime: job.spec.program.runtime(),
            cpu: terms.cpu,
            memory: job.spec.memory,
            priority: Priority(job.priority()),
            retries: terms.retries,
            submitted: job.submitted,
            progress: self.progress.clone(),
        }
    }
}

/// What anyone in the cluster may be told of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSummary {
    pub id: JobId,
    pub name: Option<AppName>,
    pub index: u32,
    pub count: u32,
    pub command: String,
    pub runtime: RuntimeKind,
    pub cpu: Cores,
    pub memory: Mib,
    pub priority: Priority,
    pub retries: u32,
    pub submitted: Timestamp,
    pub progress: JobProgress,
}

/// Jobs whose CPU and memory round up to the same powers of two, which these are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SizeClass(i8, i8);

impl SizeClass {
    pub fn of(size: &Amounts) -> Self {
        Self(size.cpu.log2().ceil() as i8, size.memory.log2().ceil() as i8)
    }
}

/// A node's bid for jobs of any size.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QueueBid {
    /// What jobs would have if none were running.
    pub whole: Amounts,
    /// More memory, for a job that fits no other way and then runs alone.
    #[serde(default)]
    pub reserve: f64,
    /// What a job could start with now.
    pub free: Amounts,
    /// The mean use of each resource over the window, as a part of its SLA.
    pub pressure: Amounts,
    /// How many wait in each queue, and what they will book between them.
    pub lengths: Vec<(SizeClass, u32)>,
    pub backlog: Amounts,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobsReport {
    /// For the next orders to this node.
    pub ticket: Sequence,
    pub bid: QueueBid,
    /// The memory of minimums, singletons, machines and their services, which no job can have.
    pub minimums: Mib,
    /// Counting those that are being passed on.
    pub queued: u32,
    pub running: u32,
    pub granted: crate::Resources,
    pub used: crate::Resources,
    /// A few of each kind: unfinished, lately ended, each schedule's latest, and witnessed for a node that is down.
    pub recent: Vec<JobSummary>,
    /// For each schedule, unless this node knows of a later run.
    pub missed: BTreeMap<AppName, MissedRun>,
}

impl JobsReport {
    /// A node that is not must stay on.
    pub fn is_empty(&self) -> bool {
        self.queued + self.running == 0
    }
}
