//! Jobs on a schedule. Only the holder of a job's title begins its runs, and the title stays until a run is over.

use std::sync::Arc;

use bourse_protocol::{App, AppName, Custody, Job, JobId, JobOutcome, Schedule};
use jiff::Timestamp;
use rand::RngExt;

use super::Held;
use crate::Trader;

pub struct Timer {
    schedule: Schedule,
    next: Option<Timestamp>,
}

impl Trader {
    pub(super) fn tend_schedules(&mut self) {
        let catalogue = self.context.catalogue.clone();
        let void = self.jobs.live.values().map(|held| &held.record.job).filter(|job| {
            let custody = |name| catalogue.jobs.get(name)?.custody.as_ref();
            let stands = |name, custody: &Custody| self.titles.may_run(&self.context, name, &self.at_home(custody));
            job.name.as_ref().is_some_and(|name| !custody(name).is_some_and(|custody| stands(name, custody)))
        });
        for job in void.map(|job| job.id).collect::<Vec<_>>() {
            self.call_off(job, JobOutcome::Cancelled);
        }

        let mut timers = std::mem::take(&mut self.jobs.timers);
        for app in catalogue.jobs.values() {
            let Some(custody) = &app.custody else { continue };
            let unfinished = |held: &Held| !(held.stage().is_over() && held.is_stored());
            let busy = self.runs_of(&app.name).any(unfinished);
            self.titles.review(&mut self.context, &app.name, custody, !busy);
            let schedule = app.spec.job.as_ref().and_then(|terms| terms.schedule.as_ref());
            if let Some(schedule) = schedule.filter(|_| self.titles.may_start(&self.context, &app.name, custody)) {
                let timer = timers.remove(&app.name).filter(|timer| timer.schedule == *schedule);
                let timer = timer.unwrap_or_else(|| self.timer(&app.name, schedule));
                self.keep_time(app, timer, busy);
            }
        }
    }

    /// A time that comes while the last run is unfinished is skipped.
    fn keep_time(&mut self, app: &App, mut timer: Timer, busy: bool) {
        let wall = self.context.wall();
        if let Some(due) = timer.next.filter(|due| *due <= wall) {
            timer.next = timer.schedule.after(wall);
            if !busy && !self.closing {
                let (id, name) = (JobId(self.context.rng.random()), Some(app.name.clone()));
                let job = Job { id, name, index: 0, count: 1, submitted: due, spec: app.spec.clone() };
                self.hold(Arc::new(job), None, None, 1);
            }
        }
        if let Some(next) = timer.next {
            self.context.wake_at(self.context.now + next.duration_since(wall).unsigned_abs());
        }
        self.jobs.timers.insert(app.name.clone(), timer);
    }

    /// It never goes back to a time that has had its run, whatever the clock says.
    fn timer(&self, name: &AppName, schedule: &Schedule) -> Timer {
        let records = self.jobs.past.iter().chain(self.jobs.live.values().map(|held| &held.record));
        let times = records.filter(|it| it.job.name.as_ref() == Some(name)).map(|it| it.job.submitted);
        Timer { schedule: schedule.clone(), next: schedule.after(times.fold(self.context.wall(), Timestamp::max)) }
    }

    fn runs_of(&self, name: &AppName) -> impl Iterator<Item = &Held> {
        self.jobs.live.values().filter(move |held| held.record.job.name.as_ref() == Some(name))
    }

    /// The last check before a run starts. A job that has no schedule needs no title.
    pub(super) fn holds_title_for(&self, job: &Job) -> bool {
        job.name.as_ref().is_none_or(|name| {
            let custody = self.context.catalogue.jobs.get(name).and_then(|app| app.custody.as_ref());
            custody.is_some_and(|custody| self.titles.may_start(&self.context, name, &self.at_home(custody)))
        })
    }

    /// A run that has begun is seen through, even if the title is wanted elsewhere.
    fn at_home(&self, custody: &Custody) -> Custody {
        Custody { home: self.config.id, ..custody.clone() }
    }
}
