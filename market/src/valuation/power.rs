//! What it is worth to keep a node awake.

use crate::tuning::POWER_COST;

/// The supply at which one more node of `cores` would just earn what it costs to keep awake.
///
/// Demand may be any of `outcomes`, with equal chance. What a shortage loses is the least valuable work, so both sides
/// are in units of the lowest priority.
pub fn break_even(mut outcomes: Vec<f64>, cores: f64) -> f64 {
    outcomes.sort_by(|a, b| b.total_cmp(a));
    let cost = POWER_COST * cores * outcomes.len() as f64;
    // With a supply between two outcomes, the shortfall is the sum of those above it, less that supply for each.
    let sums = outcomes.iter().scan(0.0, |sum, outcome| {
        *sum += outcome;
        Some(*sum)
    });
    sums.zip(1..).map(|(sum, count)| (sum - cost) / f64::from(count)).fold(0.0, f64::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn at_the_break_even_the_expected_shortfall_equals_the_cost_of_a_node() {
        let outcomes: Vec<f64> = (0..200).map(|step| 100.0 + f64::from(step * 37 % 50)).collect();
        let supply = break_even(outcomes.clone(), 16.0);
        let shortfall = outcomes.iter().map(|demand| (demand - supply).max(0.0)).sum::<f64>() / 200.0;
        assert!((shortfall - POWER_COST * 16.0).abs() < 1e-9, "{shortfall} at {supply}");
    }
}
