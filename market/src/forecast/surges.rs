//! Notices when a series leaves its past behind.

use super::window::{LENGTH, Window};

/// A point this many times the highest in the window begins a surge.
const SURGE: f64 = 2.0;
/// The weight of the newest surge in the share of blips. Five blips in a row make a series doubtful.
const BLIP_RATE: f64 = 0.15;

#[derive(Clone, Copy, Debug, Default)]
pub struct Surges {
    /// The present surge lasts while points stay above this, until they fill the window.
    threshold: f64,
    points_left: usize,
    /// The share of recent surges that were over after one point.
    blips: f64,
}

impl Surges {
    /// `window` does not yet hold `point`.
    pub fn observe(&mut self, window: &Window, point: f64) {
        let fell = point <= self.threshold;
        if self.points_left == LENGTH {
            self.blips += BLIP_RATE * (f64::from(fell) - self.blips);
        }
        self.points_left = if fell { 0 } else { self.points_left.saturating_sub(1) };
        let threshold = SURGE * window.highest();
        if self.points_left == 0 && point > threshold {
            (self.threshold, self.points_left) = (threshold, LENGTH);
        }
    }

    pub fn is_under_way(&self) -> bool {
        self.points_left > 0
    }

    /// Whether a surge is under way and likely to last, as any is that has reached its second point.
    pub fn is_believed(&self) -> bool {
        self.is_under_way() && (self.points_left < LENGTH || self.blips < 0.5)
    }
}
