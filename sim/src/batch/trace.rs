//! Jobs as CSV.

use bourse_protocol::Amounts;
use serde::Deserialize;

const MAX_JOBS: usize = 1_000_000;
const YEAR_S: f64 = 366.0 * 86_400.0;

#[derive(Debug, thiserror::Error)]
pub enum JobTraceError {
    #[error("a trace of jobs has the columns `arrival_s,duration_s,cpu,memory_mib`: {0}")]
    Unreadable(#[from] csv::Error),
    #[error("job {0} needs some CPU and memory, an arrival from 0, and a duration from 0 to a year")]
    OutOfRange(usize),
    #[error("a trace has from 1 to {MAX_JOBS} jobs")]
    Size,
}

#[derive(Debug, Deserialize)]
pub(super) struct TracedJob {
    pub arrival_s: f64,
    pub duration_s: f64,
    pub cpu: f64,
    memory_mib: f64,
}

impl TracedJob {
    pub fn size(&self) -> Amounts {
        Amounts { cpu: self.cpu, memory: self.memory_mib, ..Amounts::default() }
    }
}

/// In order of arrival.
#[derive(Debug)]
pub struct JobTrace(pub(super) Vec<TracedJob>);

impl JobTrace {
    pub const MAX_BYTES: usize = 64 << 20;

    pub fn parse(text: &str) -> Result<Self, JobTraceError> {
        let mut reader = csv::ReaderBuilder::new().trim(csv::Trim::All).from_reader(text.as_bytes());
        let mut jobs = reader.deserialize().take(MAX_JOBS + 1).collect::<Result<Vec<TracedJob>, _>>()?;
        if !(1..=MAX_JOBS).contains(&jobs.len()) {
            return Err(JobTraceError::Size);
        }
        let is_sound = |job: &TracedJob| {
            let times = (0.0..=100.0 * YEAR_S).contains(&job.arrival_s) && (0.0..=YEAR_S).contains(&job.duration_s);
            times && [job.cpu, job.memory_mib].iter().all(|amount| (1e-3..=1e12).contains(amount))
        };
        if let Some(at) = jobs.iter().position(|job| !is_sound(job)) {
            return Err(JobTraceError::OutOfRange(at + 1));
        }
        jobs.sort_by(|a, b| a.arrival_s.total_cmp(&b.arrival_s));
        Ok(Self(jobs))
    }
}
