//! Recursive least squares, which soon finds a trend or a short cycle.

use super::dot;
use super::window::{INPUTS, Inputs};

/// How much of its weight an example keeps at each new point.
const MEMORY: f64 = 0.998;
/// The doubt in each weight before any example.
const FIRST_DOUBT: f64 = 0.3;
/// A miss beyond this many spreads counts in proportion, not squared.
const OUTLIER: f64 = 0.3;

#[derive(Clone, Debug)]
pub struct LeastSquares {
    weights: Inputs,
    covariance: [Inputs; INPUTS],
}

impl Default for LeastSquares {
    fn default() -> Self {
        let mut covariance = [[0.0; INPUTS]; INPUTS];
        for (index, row) in covariance.iter_mut().enumerate() {
            row[index] = FIRST_DOUBT;
        }
        Self { weights: [0.0; INPUTS], covariance }
    }
}

impl LeastSquares {
    pub fn predict(&self, inputs: &Inputs) -> f64 {
        dot(&self.weights, inputs)
    }

    pub fn learn(&mut self, inputs: &Inputs, target: f64) {
        let miss = target - self.predict(inputs);
        let direction = self.covariance.each_ref().map(|row| dot(row, inputs));
        let gain = 1.0 / ((miss.abs() / OUTLIER).max(1.0) + dot(&direction, inputs));
        // Forgetting stops at the first doubt, or a direction that the inputs never take would grow without bound.
        let doubt: f64 = (0..INPUTS).map(|index| self.covariance[index][index]).sum();
        let growth = if doubt < FIRST_DOUBT * INPUTS as f64 { 1.0 / MEMORY } else { 1.0 };
        for ((weight, row), along) in self.weights.iter_mut().zip(&mut self.covariance).zip(direction) {
            *weight += gain * along * miss;
            for (cell, across) in row.iter_mut().zip(direction) {
                *cell = (*cell - along * across * gain) * growth;
            }
        }
    }
}
