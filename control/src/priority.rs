//! Changing a priority.

use bourse_protocol::{App, Priority};

use crate::preview::Pool;
use crate::{Error, Result, Shift, View};

pub fn parse_priority(text: &str) -> Result<Priority> {
    let number = text.trim().parse().ok().filter(|number| Priority::RANGE.contains(number));
    number.map(Priority).ok_or_else(|| Error::BadPriority(text.to_owned()))
}

/// Estimates who would gain and lose at today's demand, the greatest loss first.
pub fn preview_priority(view: &View, app: &App, priority: Priority) -> Vec<Shift> {
    let mut pool = Pool::of(view);
    pool.revise(view, &App { priority: Some(priority), ..app.clone() });
    pool.shifts(view)
}
