//! Jobs on a schedule. Only the holder of a job's title begins its runs, and the title stays until a run is over.
//!
//! A schedule that may overlap needs no title: its home runs it, or a stand-in.

use std::sync::Arc;

use bourse_protocol::{App, AppName, AppSpec, Custody, Job, JobId, JobOutcome, MissCause, Schedule};
use jiff::Timestamp;
use rand::RngExt;

use super::Held;
use super::timer::Timer;
use crate::Trader;

pub fn may_overlap(spec: &AppSpec) -> bool {
    spec.job.as_ref().is_some_and(|terms| terms.may_overlap)
}

/// It has no id yet.
pub fn run_of(app: &App, due: Timestamp) -> Job {
    Job { id: JobId(0), name: Some(app.name.clone()), index: 0, count: 1, submitted: due, spec: app.spec.clone() }
}

impl Trader {
    pub(super) fn tend_schedules(&mut self) {
        let catalogue = self.context.catalogue.clone();
        let stands = |name: &AppName| {
            let Some(app) = catalogue.jobs.get(name) else { return false };
            let holds = |custody| self.titles.may_run(&self.context, name, &self.at_home(custody));
            may_overlap(&app.spec) || app.custody.as_ref().is_some_and(holds)
        };
        let jobs = self.jobs.live.values().map(|held| &held.record.job);
        let void = jobs.filter(|job| job.name.as_ref().is_some_and(|name| !stands(name)));
        for job in void.map(|job| job.id).collect::<Vec<_>>() {
            self.call_off(job, JobOutcome::Cancelled);
        }

        let mut timers = std::mem::take(&mut self.jobs.timers);
        for app in catalogue.jobs.values() {
            let Some(custody) = &app.custody else { continue };
            let busy = self.is_busy_with(&app.name);
            self.titles.review(&mut self.context, &app.name, custody, !busy);
            let Some(schedule) = app.spec.job.as_ref().and_then(|terms| terms.schedule.as_ref()) else { continue };
            let mut timer = match timers.remove(&app.name) {
                Some(timer) if timer.schedule == *schedule => timer,
                Some(_) => self.timer(&app.name, schedule),
                None => self.first_timer(&app.name, schedule, custody),
            };
            self.keep_time(app, custody, &mut timer);
            self.jobs.timers.insert(app.name.clone(), timer);
        }
    }

    fn keep_time(&mut self, app: &App, custody: &Custody, timer: &mut Timer) {
        let is_home = custody.home == self.config.id;
        let may_start =
            if may_overlap(&app.spec) { is_home } else { self.titles.may_start(&self.context, &app.name, custody) };
        let due = timer.poll_due(&mut self.context);
        if !is_home && !may_start {
            timer.observe(&mut self.context, custody.home, due);
            return self.volunteer(app, timer);
        }
        let Some(due) = due else { return };
        if self.is_busy_with(&app.name) {
            timer.miss(due, MissCause::Unfinished);
        } else if !may_start || self.closing {
            timer.miss(due, MissCause::NotReady);
        } else {
            timer.settle();
            self.begin_run(app, due);
        }
    }

    pub(super) fn begin_run(&mut self, app: &App, due: Timestamp) {
        let job = Job { id: JobId(self.context.rng.random()), ..run_of(app, due) };
        self.hold(Arc::new(job), None, None, 1);
    }

    /// It never goes back to a time that has had its run, whatever the clock says.
    fn timer(&self, name: &AppName, schedule: &Schedule) -> Timer {
        let last = self.last_run(name).map(|run| run.submitted);
        Timer::new(schedule.clone(), last.unwrap_or_default().max(self.context.wall()))
    }

    /// The same, on a daemon that may have been down when a run was due.
    fn first_timer(&self, name: &AppName, schedule: &Schedule, custody: &Custody) -> Timer {
        let mut timer = self.timer(name, schedule);
        // A charter's number is the time at which it was signed. A run from before that was of a removed schedule.
        let is_of_this = |run: &&Job| {
            run.terms().schedule.as_ref() == Some(schedule)
                && run.submitted.as_millisecond() >= custody.id.0.cast_signed()
        };
        if custody.home == self.config.id
            && let Some(due) = self.last_run(name).filter(is_of_this).and_then(|run| schedule.after(run.submitted))
            && due <= self.context.wall()
        {
            timer.miss(due, if self.is_busy_with(name) { MissCause::Unfinished } else { MissCause::HomeDown });
        }
        timer
    }

    fn last_run(&self, name: &AppName) -> Option<&Job> {
        let records = self.jobs.past.iter().chain(self.jobs.live.values().map(|held| &held.record));
        records.map(|record| &*record.job).filter(|job| job.name.as_ref() == Some(name)).max_by_key(|job| job.submitted)
    }

    pub(super) fn is_busy_with(&self, name: &AppName) -> bool {
        self.runs_of(name).any(|held| !(held.stage().is_over() && held.is_stored()))
    }

    fn runs_of(&self, name: &AppName) -> impl Iterator<Item = &Held> {
        self.jobs.live.values().filter(move |held| held.record.job.name.as_ref() == Some(name))
    }

    /// The last check before a run starts. A job that has no schedule needs no title.
    pub(super) fn holds_title_for(&self, job: &Job) -> bool {
        job.name.as_ref().is_none_or(|name| {
            let Some(app) = self.context.catalogue.jobs.get(name) else { return false };
            let holds = |custody| self.titles.may_start(&self.context, name, &self.at_home(custody));
            may_overlap(&app.spec) || app.custody.as_ref().is_some_and(holds)
        })
    }

    /// A run that has begun is seen through, even if the title is wanted elsewhere.
    fn at_home(&self, custody: &Custody) -> Custody {
        Custody { home: self.config.id, ..custody.clone() }
    }
}
