//! Running a schedule that may overlap while its home is down.
//!
//! Only each node knows whether it could run it, so all that could volunteer, and the schedule's steward picks one.

use bourse_protocol::{App, AppName, JobMessage, MemberId};
use jiff::Timestamp;

use super::say;
use super::schedules::{may_overlap, run_of};
use super::timer::Timer;
use crate::tuning::RESEND_PAUSE;
use crate::{Trader, steward_of};

impl Trader {
    pub(super) fn volunteer(&mut self, app: &App, timer: &mut Timer) {
        let Some(awaited) = timer.awaited.as_mut().filter(|awaited| awaited.home_was_down) else { return };
        if !self.could_stand_in(app, awaited.due) || !self.context.reached(awaited.pause.due()) {
            return;
        }
        awaited.pause.pause(self.context.now, RESEND_PAUSE);
        self.context.wake_at(awaited.pause.due());
        if let Some(steward) = steward_of(&app.name, &self.context.roster) {
            say(&mut self.context, steward, JobMessage::Volunteer { schedule: app.name.clone(), due: awaited.due });
        }
    }

    fn could_stand_in(&self, app: &App, due: Timestamp) -> bool {
        may_overlap(&app.spec)
            && !self.is_vacating()
            && !self.is_busy_with(&app.name)
            && self.size_if_welcome(&run_of(app, due), self.memory_of_minimums()).is_some()
    }

    pub(super) fn handle_volunteer(&mut self, from: MemberId, schedule: AppName, due: Timestamp) {
        let Some(timer) = self.jobs.timers.get_mut(&schedule) else { return };
        let node = match timer.appointed {
            Some((time, node)) if time == due => node,
            // A late repeat must not make it forget the present choice, and nor may a clock that is far ahead block it.
            Some((time, _)) if due < time && time <= self.context.wall() => return,
            _ => from,
        };
        timer.appointed = Some((due, node));
        say(&mut self.context, from, JobMessage::Appointment { schedule, due, node });
    }

    pub(super) fn handle_appointment(&mut self, schedule: &AppName, due: Timestamp, node: MemberId) {
        let Some(app) = self.context.catalogue.jobs.get(schedule).filter(|app| may_overlap(&app.spec)).cloned() else {
            return;
        };
        let Some(timer) = self.jobs.timers.get_mut(schedule) else { return };
        if timer.awaited.as_ref().is_some_and(|awaited| awaited.due == due && awaited.home_was_down) {
            timer.settle();
            if node == self.config.id {
                self.begin_run(&app, due);
            }
        }
    }
}
