//! What a client asks a node about jobs. A call may carry one request after another.

use serde::{Deserialize, Serialize};

use crate::{Cancellation, JobId, JobSummary, Papers, Signed, Statement};

/// The name of the nodes' service.
pub const JOBS_SERVICE: &str = "jobs";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum JobRequest {
    /// All are accepted or none. It is answered once they are stored, and may be repeated.
    Submit(Vec<Papers>),
    Cancel(Signed<Cancellation>),
    /// Every job that the node holds, remembers or is witness to.
    List,
    /// The end of each stream of its latest attempt.
    Tail(JobId),
    /// A job's output, and then how it stands. To `follow` is to go on until the node has done with it.
    Read {
        job: JobId,
        from: OutputPosition,
        follow: bool,
        /// Whether the client would answer a [`JobReply::Challenge`]. If not, secrets are masked.
        #[serde(default)]
        answers_challenges: bool,
    },
}

/// An administrator's word that a job's standard output may be read as it is, on the call that had this challenge.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputPermit {
    pub job: JobId,
    pub challenge: u64,
}

impl Statement for OutputPermit {
    const PURPOSE: &str = "bourse output";
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum JobReply {
    Done,
    Refused(String),
    List(Vec<JobSummary>),
    Output {
        attempt: u32,
        stream: Stream,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    /// The job has secrets. The client answers with an `Option<Signed<OutputPermit>>`.
    Challenge(u64),
    /// The answer did not come from an administrator, so secrets are masked in standard output too.
    Masked,
    /// For each [`Stream`].
    Tail([String; 2]),
    /// An attempt's output was removed to make room.
    Expired,
    /// All the output so far has been sent. While following, it is repeated to show that the node is alive.
    CaughtUp(Box<JobSummary>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];
}

/// How much of a job's output on one node a reader has had.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct OutputPosition {
    pub attempt: u32,
    /// Of each [`Stream`].
    pub bytes: [u64; 2],
}

impl OutputPosition {
    pub fn advance(&mut self, attempt: u32, stream: Stream, bytes: usize) {
        if attempt != self.attempt {
            *self = Self { attempt, ..Self::default() };
        }
        self.bytes[stream as usize] += bytes as u64;
    }
}
