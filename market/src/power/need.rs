//! How much supply is worth keeping awake, given where demand may be once a sleeper could be back.

use std::collections::VecDeque;
use std::time::Duration;

use bourse_protocol::Moment;

use super::pulse_period;
use crate::Forecaster;
use crate::context::Context;
use crate::tuning::{DIP_POINTS, MISSES_KEPT, POWER_FORECAST_PERIOD, STEEPEST_RISE};
use crate::valuation::break_even;

#[derive(Default)]
pub struct Need {
    forecaster: Option<Box<Forecaster>>,
    next_point: Moment,
    /// The latest points.
    recent: VecDeque<f64>,
    /// The forecasts whose time has yet to come, oldest first.
    pending: VecDeque<f64>,
    /// The latest demands, each with how far it came out above its forecast.
    misses: VecDeque<(f64, f64)>,
    foreseen: f64,
    /// Each need of the calm period that no later one has reached, so the highest is first.
    peaks: VecDeque<(Moment, f64)>,
}

impl Need {
    /// `demand` is unknown for a moment after nodes come or go.
    pub fn follow(&mut self, context: &Context, demand: Option<f64>, node_cores: f64, lead: Duration, calm: Duration) {
        let Some(demand) = demand else { return };
        let now = context.now;
        if now >= self.next_point {
            let period = POWER_FORECAST_PERIOD.min(lead);
            self.next_point = now + period;
            // Demand takes a pulse to be heard of, and so does the need that follows from it.
            let horizon = lead + 2 * pulse_period(context);
            self.foresee(demand, 1 + horizon.div_duration_f64(period) as usize, node_cores);
        }
        let need = self.foreseen.max(demand);
        while self.peaks.pop_back_if(|(_, peak)| *peak <= need).is_some() {}
        self.peaks.push_back((now, need));
        while self.peaks.pop_front_if(|(at, _)| now - *at > calm).is_some() {}
    }

    /// The highest of the calm period.
    pub fn lately(&self) -> f64 {
        self.peaks.front().map_or(0.0, |(_, peak)| *peak)
    }

    fn foresee(&mut self, demand: f64, ahead: usize, node_cores: f64) {
        let come_due = (self.pending.len() + 1).saturating_sub(ahead);
        self.misses.extend(self.pending.drain(..come_due).map(|forecast| (demand, demand - forecast)));
        self.misses.drain(..self.misses.len().saturating_sub(MISSES_KEPT));

        let forecaster = self.forecaster.get_or_insert_default();
        forecaster.observe(demand);
        self.recent.push_back(demand);
        self.recent.drain(..self.recent.len().saturating_sub(DIP_POINTS));
        // Demand comes back from a dip. A forecast that followed it down would miss, and the miss be feared at every level.
        let mut recent = Vec::from(self.recent.clone());
        let (_, usual, _) = recent.select_nth_unstable_by(self.recent.len() * 3 / 4, f64::total_cmp);
        let forecast = forecaster.predict(ahead).mean.max(*usual);
        self.pending.push_back(forecast);
        // A surge may well come again, but is not expected on top of itself.
        let outcome = |&(reached, miss): &(f64, f64)| (forecast + miss).min(reached.max(forecast * STEEPEST_RISE));
        self.foreseen = break_even(self.misses.iter().map(outcome).collect(), node_cores);
    }
}
