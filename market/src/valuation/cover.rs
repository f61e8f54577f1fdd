//! What a warm instance is worth as cover for demand that may come.

use bourse_protocol::Cover;

use crate::tuning::{COVER_FLOOR, COVER_RENT, COVER_VALUE, FULLEST_FOR_SPARES};

/// How much more the first instance is worth, since without it every request waits for a start.
const FIRST: f64 = 10.0;
/// A full node's memory costs e to this power times an empty one's.
const STEEPNESS: f64 = 5.0;
/// However small an instance is, it is priced as this part of a node.
const LEAST_PART: f64 = 0.005;

/// Its value on a node of `capacity` whose lowest priority is `unit`.
///
/// It is far below that of any real use. It falls steeply with rank, so that a quiet application gets few spares.
pub fn cover_value(cover: Cover, priority: f64, capacity: f64, unit: f64) -> f64 {
    let at_risk = cover.peak.0 + COVER_FLOOR * capacity;
    let first = if cover.rank == 1 { FIRST } else { 1.0 };
    COVER_VALUE * first * unit * (priority / unit).sqrt() * at_risk / f64::from(cover.rank.max(1)).powi(4)
}

/// What a spare must be worth to take `part` of a node's memory and leave it `filled` so far.
///
/// The price climbs as the node fills, so the last of the memory goes to the best cover, whoever asks first.
pub fn cover_price(part: f64, filled: f64, capacity: f64, unit: f64) -> f64 {
    if filled > FULLEST_FOR_SPARES {
        return f64::INFINITY;
    }
    COVER_VALUE * COVER_RENT * unit * capacity * part.max(LEAST_PART) * (STEEPNESS * filled).exp()
}
