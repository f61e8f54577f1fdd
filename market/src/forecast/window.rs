//! The latest points, and the scale-free view of them that the learning methods take.

pub const LENGTH: usize = 15;

/// The points of a window, and a constant.
pub const INPUTS: usize = LENGTH + 1;
pub type Inputs = [f64; INPUTS];

/// How many spreads a change may be. One wild point must not undo what has been learnt.
const WILDEST: f64 = 4.0;

/// Oldest first.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window([f64; LENGTH]);

/// A window measured from its last point, in units of its own spread.
pub struct View {
    pub inputs: Inputs,
    last: f64,
    spread: f64,
}

impl Window {
    pub fn filled(point: f64) -> Self {
        Self([point; LENGTH])
    }

    pub fn push(&mut self, point: f64) {
        self.0.copy_within(1.., 0);
        self.0[LENGTH - 1] = point;
    }

    pub fn last(&self) -> f64 {
        self.0[LENGTH - 1]
    }

    pub fn highest(&self) -> f64 {
        self.0.into_iter().fold(0.0, f64::max)
    }

    pub fn mean(&self) -> f64 {
        self.0.iter().sum::<f64>() / LENGTH as f64
    }

    /// Of the latest `count` points.
    pub fn median(mut self, count: usize) -> f64 {
        *self.0[LENGTH - count..].select_nth_unstable_by(count / 2, f64::total_cmp).1
    }

    /// `None` if the window is flat, and so has nothing to teach.
    pub fn view(&self) -> Option<View> {
        let (last, mean) = (self.last(), self.mean());
        let spread = (self.0.iter().map(|point| (point - mean).powi(2)).sum::<f64>() / LENGTH as f64).sqrt();
        let inputs = std::array::from_fn(|index| match self.0[..LENGTH - 1].get(index) {
            Some(point) => (point - last) / spread,
            // The last point is its own origin, so its input says how far it is from the mean.
            None if index < LENGTH => (last - mean) / spread,
            None => 1.0,
        });
        (spread > mean * 1e-9).then_some(View { inputs, last, spread })
    }
}

impl View {
    pub fn change_to(&self, point: f64) -> f64 {
        ((point - self.last) / self.spread).clamp(-WILDEST, WILDEST)
    }

    pub fn point_at(&self, change: f64) -> f64 {
        (self.last + change.clamp(-WILDEST, WILDEST) * self.spread).max(0.0)
    }
}
