//! Predicts a series, such as an application's demand, from its recent past.
//!
//! No one method suits every series, so several run side by side and are mixed by their recent errors.

mod least_squares;
mod network;
mod surges;
#[cfg(test)]
mod tests;
mod window;

use std::collections::VecDeque;

use self::least_squares::LeastSquares;
use self::network::Network;
use self::surges::Surges;
use self::window::Window;

const METHODS: usize = 8;
/// The weight of the newest point in a method's error.
const ERROR_RATE: f64 = 0.02;
/// A method's weight falls as this power of its error.
const SHARPNESS: i32 = 12;
/// The weight of the newest point in the two moving averages.
const SMOOTHING: [f64; 2] = [0.35, 0.04];
/// The part of all points that [`Forecast::upper`] is meant to cover.
const COVERAGE: f64 = 0.9;
/// Sums of the squares of such points are still finite.
const LARGEST: f64 = 1e152;
/// How many past forecasts the upper quantile is taken from.
const RECORD: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Forecast {
    /// The central estimate. In a surge it is at least the latest point, unless this series' surges seldom last.
    pub mean: f64,
    /// What about nine points in ten stay below. It is at least `mean`, and in any surge at least the latest point.
    pub upper: f64,
}

/// Learns one non-negative series of evenly spaced points, in any unit.
#[derive(Clone, Debug, Default)]
pub struct Forecaster {
    past: Past,
    least_squares: LeastSquares,
    network: Network,
    /// What each method expects of the next point, and its recent error.
    guesses: [f64; METHODS],
    errors: [f64; METHODS],
    /// The latest points, each with the forecast that it led to.
    record: VecDeque<(f64, f64)>,
    surges: Surges,
}

/// All that the methods take as input.
#[derive(Clone, Copy, Debug, Default)]
struct Past {
    window: Window,
    averages: [f64; 2],
}

impl Past {
    fn push(&mut self, point: f64) {
        self.window.push(point);
        for (average, rate) in self.averages.iter_mut().zip(SMOOTHING) {
            *average += rate * (point - *average);
        }
    }
}

impl Forecaster {
    /// How many of the latest points the methods look at.
    pub const WINDOW: usize = window::LENGTH;

    /// Takes the next point. One that is negative, not a number or absurdly large is ignored.
    pub fn observe(&mut self, point: f64) {
        if !(0.0..LARGEST).contains(&point) {
            return;
        }
        if self.record.is_empty() {
            self.past = Past { window: Window::filled(point), averages: [point; 2] };
        } else {
            self.learn(point);
            self.surges.observe(&self.past.window, point);
            self.past.push(point);
        }
        self.guesses = self.guess(&self.past);
        if self.record.len() == RECORD {
            self.record.pop_front();
        }
        self.record.push_back((point, self.mix(self.guesses)));
    }

    /// The forecast for so many points ahead; 1 is the next. It is zero until a point has been observed.
    pub fn predict(&self, ahead: usize) -> Forecast {
        let Some(&(_, mut mean)) = self.record.back() else { return Forecast::default() };
        let mut past = self.past;
        for _ in 1..ahead.min(Self::WINDOW) {
            past.push(mean);
            mean = self.mix(self.guess(&past));
        }
        let base = if self.surges.is_under_way() { mean.max(self.past.window.last()) } else { mean };
        Forecast { mean, upper: base + self.margin(ahead.max(1)) }
    }

    fn learn(&mut self, point: f64) {
        for (error, guess) in self.errors.iter_mut().zip(self.guesses) {
            *error += ERROR_RATE * ((point - guess).abs() - *error);
        }
        if let Some(view) = self.past.window.view() {
            let change = view.change_to(point);
            self.least_squares.learn(&view.inputs, change);
            self.network.learn(&view.inputs, change);
        }
    }

    fn guess(&self, Past { window, averages: [fast, slow] }: &Past) -> [f64; METHODS] {
        let [linear, neural] = window.view().map_or([window.last(); 2], |view| {
            [self.least_squares.predict(&view.inputs), self.network.predict(&view.inputs)].map(|it| view.point_at(it))
        });
        [window.last(), window.mean(), window.median(3), window.median(Self::WINDOW), *fast, *slow, linear, neural]
    }

    fn mix(&self, guesses: [f64; METHODS]) -> f64 {
        let least = self.errors.into_iter().fold(f64::INFINITY, f64::min);
        let weights = self.errors.map(|error| if error > least { (least / error).powi(SHARPNESS) } else { 1.0 });
        let mixed = dot(&weights, &guesses) / weights.iter().sum::<f64>();
        if self.surges.is_believed() { mixed.max(self.past.window.last()) } else { mixed }
    }

    /// How far points have lately come out above what was forecast `ahead` points before them.
    fn margin(&self, ahead: usize) -> f64 {
        let lag = ahead.min(self.record.len() / 2).max(1);
        let pairs = self.record.iter().zip(self.record.iter().skip(lag));
        let mut misses: Vec<f64> = pairs.map(|((_, forecast), (point, _))| point - forecast).collect();
        let Some(highest) = misses.len().checked_sub(1) else { return 0.0 };
        let rank = highest.min((misses.len() as f64 * COVERAGE) as usize);
        let (_, miss, _) = misses.select_nth_unstable_by(rank, f64::total_cmp);
        // Beyond the record, the series is taken to wander as a random walk does.
        miss.max(0.0) * (ahead as f64 / lag as f64).sqrt()
    }
}

fn dot<const N: usize>(a: &[f64; N], b: &[f64; N]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
