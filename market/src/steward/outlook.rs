//! How high an application's demand may go before a new instance could be ready.

use std::time::Duration;

use bourse_protocol::{Moment, Rps};

use crate::Forecaster;
use crate::context::Context;
use crate::pacing::fade;
use crate::tuning::{FORECAST_PERIOD, PEAK_MEMORY};

#[derive(Default)]
pub struct Outlook {
    /// Made at the first request, since most of a large catalogue may be idle.
    forecaster: Option<Box<Forecaster>>,
    /// The highest demand of the period that ends at `due`.
    highest: f64,
    due: Moment,
    /// The highest upper forecast of late, fading.
    expected: f64,
}

impl Outlook {
    /// Takes the present demand, and returns what to be ready for. A surge overrides the forecast at once.
    pub fn follow(&mut self, context: &mut Context, demand: Rps, start_time: Duration) -> Rps {
        if !context.forecasts || self.forecaster.is_none() && demand.0 == 0.0 {
            return demand;
        }
        self.highest = self.highest.max(demand.0);
        if context.now >= self.due {
            let forecaster = self.forecaster.get_or_insert_default();
            forecaster.observe(std::mem::replace(&mut self.highest, demand.0));
            let ahead = 1 + start_time.div_duration_f64(FORECAST_PERIOD) as usize;
            self.expected = forecaster.predict(ahead).upper.max(self.expected * fade(FORECAST_PERIOD, PEAK_MEMORY));
            self.due = context.now + FORECAST_PERIOD;
        }
        context.wake_at(self.due);
        Rps(self.expected.max(demand.0))
    }
}
