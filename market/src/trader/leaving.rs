//! Emptying the node, because it is drained, its daemon is closing, or it rests under the goal `pack`.
//!
//! Its positions become unfit, so they sell their load, and their stewards replace and then retire them. Machines are
//! moved instead.

use bourse_protocol::Moment;

use super::Trader;
use crate::tuning::{LADEN, RELIEF_WAIT};
use crate::valuation::request_load;

#[derive(Default)]
pub struct Leaving {
    pub laden: bool,
    /// When there was last a reason to wait for relief.
    hopeful: Option<Moment>,
}

impl Trader {
    /// Starts handing everything over. What no peer takes on is stopped.
    pub fn handle_closing(&mut self, now: Moment) {
        self.closing = true;
        self.note_change(now);
    }

    pub(super) fn is_vacating(&self) -> bool {
        self.is_drained() || self.power.is_resting()
    }

    pub(super) fn is_drained(&self) -> bool {
        self.closing || self.context.catalogue.drains.contains_key(&self.config.id)
    }

    pub(super) fn vacate(&mut self) {
        let (vacating, negligible) = (self.is_vacating(), LADEN * self.capacity());
        let context = &mut self.context;
        let forced = self.closing || context.catalogue.drains.get(&context.id).is_some_and(|drain| drain.force);
        let pointless = self.closing && (context.roster.nodes().len() < 2 || context.roster.dispatchers().is_empty());
        for position in self.positions.values_mut().filter(|position| position.app.spec.machine.is_none()) {
            position.unfit |= vacating || position.is_out_of_reach(context) && !position.app.spec.singleton;
            position.leaving.laden = position.unfit
                && position.quote.cost.is_some()
                && position.share() * request_load(&position.quote) > negligible;

            let in_hand = position.brief.relief || position.outgoing > 0.0;
            let hopeful = position.leaving.hopeful.filter(|_| !in_hand).unwrap_or(context.now);
            position.leaving.hopeful = forced.then_some(hopeful);
            if pointless || forced && context.reached(hopeful + RELIEF_WAIT) {
                position.leave();
            }
        }
    }
}
