//! What nodes tell each other of jobs.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{AppName, JobId, JobProgress, JobRecord, MemberId, Papers, QueueBid, Sequence};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum JobMessage {
    /// From the holder of a job that waits, to a few peers. If it `must` go, they bid even if it would wait there too.
    Offer {
        papers: Papers,
        must: bool,
    },
    Bid {
        job: JobId,
        ticket: Sequence,
        bid: QueueBid,
    },
    /// To the winner, until it answers.
    Pass {
        papers: Papers,
        progress: JobProgress,
    },
    /// The winner has stored the job, now or earlier.
    Taken {
        job: JobId,
        hops: u32,
    },
    /// The winner can no longer tell whether it has had the job.
    Forgotten {
        job: JobId,
        hops: u32,
    },
    /// To the job's witness, until it answers, and now and then while the job lasts.
    Note(JobRecord),
    Noted {
        job: JobId,
        order: (u32, u64),
    },
    /// The witness gave the holder up for dead, and has retried the job.
    Retried {
        job: JobId,
        hops: u32,
    },
    /// From a witness, with the order of each copy that it would retry, in case another witness has replaced it.
    Inquiry {
        copies: Vec<(JobId, (u32, u64))>,
    },
    /// Those of them whose job has ended, or has another witness now.
    Outdated {
        copies: Vec<(JobId, (u32, u64))>,
    },
    /// To a schedule's steward, until it answers, from each node that could stand in for a home that is down.
    Volunteer {
        schedule: AppName,
        due: Timestamp,
    },
    /// The first to volunteer for a time begins its run.
    Appointment {
        schedule: AppName,
        due: Timestamp,
        node: MemberId,
    },
    #[serde(other)]
    Unknown,
}

impl JobMessage {
    /// Those whose author must be an administrator.
    pub fn papers(&self) -> Option<&Papers> {
        match self {
            Self::Offer { papers, .. } | Self::Pass { papers, .. } => Some(papers),
            Self::Note(record) => record.papers.as_ref(),
            _ => None,
        }
    }
}
