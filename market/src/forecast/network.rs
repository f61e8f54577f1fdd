//! A network with one hidden layer, trained by back-propagation on each point as it comes.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::dot;
use super::window::{INPUTS, Inputs};

const HIDDEN: usize = 8;
/// The slope of a unit that is off, which lets it come back.
const LEAK: f64 = 0.1;
const LEARNING_RATE: f64 = 0.02;
/// A miss beyond this many spreads teaches no more, so the network tends to the median and shrugs off spikes.
const OUTLIER: f64 = 0.3;

#[derive(Clone, Debug)]
pub struct Network {
    hidden: [Inputs; HIDDEN],
    output: [f64; HIDDEN],
}

/// Every network starts alike, and predicts no change.
impl Default for Network {
    fn default() -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
        let hidden = [(); HIDDEN].map(|()| [(); INPUTS].map(|()| rng.random_range(-0.2..0.2)));
        Self { hidden, output: [0.0; HIDDEN] }
    }
}

impl Network {
    pub fn predict(&self, inputs: &Inputs) -> f64 {
        dot(&self.output, &self.activations(inputs))
    }

    pub fn learn(&mut self, inputs: &Inputs, target: f64) {
        let activations = self.activations(inputs);
        let step = LEARNING_RATE * (target - dot(&self.output, &activations)).clamp(-OUTLIER, OUTLIER);
        for ((weights, output), activation) in self.hidden.iter_mut().zip(&mut self.output).zip(activations) {
            let slope = if activation > 0.0 { 1.0 } else { LEAK };
            for (weight, input) in weights.iter_mut().zip(inputs) {
                *weight += step * *output * slope * input;
            }
            *output += step * activation;
        }
    }

    fn activations(&self, inputs: &Inputs) -> [f64; HIDDEN] {
        self.hidden.each_ref().map(|weights| dot(weights, inputs)).map(|sum| sum.max(LEAK * sum))
    }
}
