//! How schedules stand.

use std::collections::BTreeMap;

use bourse_protocol::{App, AppName, AppSpec, MissedRun};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::{JobState, JobStatus};
use crate::{Problem, Severity, View, words};

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ScheduleStatus {
    pub name: AppName,
    pub schedule: String,
    pub time_zone: String,
    /// The node that begins its runs.
    pub home: Option<String>,
    /// What keeps it from running.
    pub waiting: Option<String>,
    #[schemars(with = "Option<String>")]
    pub next: Option<Timestamp>,
    pub latest: Option<JobStatus>,
    /// A time since its latest run at which none began.
    pub missed: Option<MissedRun>,
}

impl ScheduleStatus {
    pub(crate) fn problem(&self) -> Option<Problem> {
        let failed = self.latest.as_ref().filter(|run| matches!(run.state, JobState::Failed | JobState::Unknown));
        let name = &self.name;
        let missed =
            self.missed.map(|run| format!("Job {name} missed its run of {}, as {}", words::time(run.at), run.cause));
        let text = match (missed, &self.waiting) {
            (Some(missed), Some(why)) => format!("{missed}, and cannot run: {why}"),
            (Some(missed), None) => missed,
            (None, Some(why)) => format!("Job {name} cannot run: {why}"),
            (None, None) => format!("The last run of job {name} {}", failed?.standing()),
        };
        Some(Problem { severity: Severity::Warning, app: None, node: None, text })
    }
}

impl View {
    pub(crate) fn schedules(&self) -> Vec<ScheduleStatus> {
        self.survey.catalogue.jobs.values().filter_map(|job| self.schedule_status(job)).collect()
    }

    /// Finds a schedule by a name as someone typed it.
    pub fn schedule(&self, name: &str) -> Option<&ScheduleStatus> {
        self.status.schedules.iter().find(|job| job.name.as_str().eq_ignore_ascii_case(name.trim()))
    }

    /// What is still awaited after `jobs` were applied.
    pub fn schedules_pending(&self, jobs: &BTreeMap<AppName, AppSpec>) -> Option<String> {
        jobs.keys()
            .find_map(|name| Some(format!("the job {name}: {}", self.schedule(name.as_str())?.waiting.as_ref()?)))
    }

    fn schedule_status(&self, job: &App) -> Option<ScheduleStatus> {
        let terms = job.spec.job.as_ref()?;
        let schedule = terms.schedule.as_ref()?;
        let home = job.custody.as_ref().map(|custody| custody.home);
        let name = home.map(|home| words::member(&self.survey.roster, home));
        let unfit = home.and_then(|home| self.report_of(home)).is_some_and(|node| !self.can_run(&job.spec, node));
        let elsewhere = || format!("its home cannot run it; `bourse release {}` finds another", job.name);
        let unfit = unfit.then(|| self.unplaceable(&job.spec).unwrap_or_else(elsewhere));
        let needs_title = !terms.may_overlap || home.is_none() || self.eligible_nodes(&job.spec, 1) == 0;
        let latest = self.status.jobs.iter().rfind(|run| run.name.as_ref() == Some(&job.name));
        let missed = self.node_reports().filter_map(|(_, node)| node.jobs.missed.get(&job.name).copied());
        let missed = missed.filter(|missed| latest.is_none_or(|run| run.submitted < missed.at));
        Some(ScheduleStatus {
            name: job.name.clone(),
            schedule: schedule.schedule.clone(),
            time_zone: schedule.time_zone.clone(),
            home: name,
            waiting: if needs_title { self.singleton_wait(job).or(unfit) } else { unfit },
            next: schedule.after(self.status.at),
            latest: latest.cloned(),
            missed: missed.max_by_key(|missed| missed.at),
        })
    }
}
