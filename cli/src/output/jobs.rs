//! Jobs and their schedules, for a terminal.

use bourse_control::{JobState, JobStatus, ScheduleStatus, Status, words};
use comfy_table::{Cell, Color};
use jiff::Timestamp;

use super::{cell, table};

const LONGEST_COMMAND: usize = 50;

pub fn list(jobs: &[JobStatus], now: Timestamp) -> Option<String> {
    let row = |job: &JobStatus| {
        [
            cell(job.id),
            cell(console::truncate_str(&job.title(), LONGEST_COMMAND, "…")),
            cell(&job.node),
            cell(words::age(now.duration_since(job.submitted).as_secs())),
            cell(job.run_time(now).unwrap_or_default()),
            standing(job),
        ]
    };
    let headings = ["JOB", "COMMAND", "NODE", ">SUBMITTED", ">RAN FOR", "STATE"];
    (!jobs.is_empty()).then(|| table(&headings, jobs.iter().map(row)))
}

pub fn schedules<'a>(schedules: impl IntoIterator<Item = &'a ScheduleStatus>) -> Option<String> {
    let row = |job: &ScheduleStatus| {
        [
            cell(&job.name),
            cell(format!("{} {}", job.schedule, job.time_zone)),
            cell(job.home.as_deref().unwrap_or("-")),
            cell(job.next.map_or("never".to_owned(), words::time)),
            job.latest.as_ref().map_or(cell("-"), standing),
        ]
    };
    let rows: Vec<_> = schedules.into_iter().map(row).collect();
    (!rows.is_empty()).then(|| table(&["JOB", "SCHEDULE", "HOME", "NEXT RUN", "LATEST RUN"], rows))
}

pub fn tally(status: &Status) -> Option<String> {
    let (running, queued) = status.job_counts();
    (running + queued > 0).then(|| format!("Jobs: {running} running and {queued} queued. `bourse job list` has them."))
}

fn standing(job: &JobStatus) -> Cell {
    let cell = cell(job.standing());
    match job.state {
        JobState::Failed => cell.fg(Color::Red),
        JobState::Unknown => cell.fg(Color::Yellow),
        JobState::Succeeded => cell.fg(Color::Green),
        JobState::Queued | JobState::Running | JobState::Cancelled => cell,
    }
}
