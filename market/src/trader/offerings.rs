//! A record of a node's latest offers, for reports. No decision depends on it.

use std::collections::VecDeque;

use bourse_protocol::Offering;
use jiff::{SignedDuration, Timestamp};

const KEPT: usize = 4;
/// Offers for the same cause that follow each other within this time are one entry.
const FOLD_WITHIN: SignedDuration = SignedDuration::from_secs(60);

#[derive(Default)]
pub struct Offerings(VecDeque<Offering>);

impl Offerings {
    pub fn offered(&mut self, at: Timestamp, short: bool, asked: usize) {
        let repeat = self.0.pop_back_if(|last| last.short == short && at.duration_since(last.at) < FOLD_WITHIN);
        let (offers, bids, awards) = repeat.map_or((0, 0, 0), |last| (last.offers, last.bids, last.awards));
        if self.0.len() == KEPT {
            self.0.pop_front();
        }
        self.0.push_back(Offering { at, short, asked, offers: offers + 1, bids, awards });
    }

    pub fn count_bid(&mut self) {
        if let Some(last) = self.0.back_mut() {
            last.bids += 1;
        }
    }

    pub fn count_award(&mut self) {
        if let Some(last) = self.0.back_mut() {
            last.awards += 1;
        }
    }

    pub fn report(&self) -> Vec<Offering> {
        self.0.iter().cloned().collect()
    }
}
