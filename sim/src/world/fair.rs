//! Weighted max-min fairness, which is how both a kernel shares CPU and a dispatcher spreads overflow.

/// A shortfall below this fraction is rounding.
pub const ROUNDING: f64 = 1e-9;

/// One party's claim on something that is divided.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub owner: usize,
    pub weight: f64,
    /// What it asks for, which may be infinite; after [`divide`], what it gets.
    pub amount: f64,
}

/// Divides `supply` by weight, passing on what a claim does not need. It may reorder the claims.
pub fn divide(mut supply: f64, claims: &mut [Claim]) {
    if claims.iter().map(|claim| claim.amount).sum::<f64>() <= supply {
        return;
    }
    claims.sort_unstable_by(|a, b| (a.amount / a.weight).total_cmp(&(b.amount / b.weight)));
    let mut weight: f64 = claims.iter().map(|claim| claim.weight).sum();
    for claim in claims {
        claim.amount = claim.amount.min(supply * (claim.weight / weight.max(claim.weight)));
        supply -= claim.amount;
        weight -= claim.weight;
    }
}

/// As a dispatcher does: by weight among the claims that have any, and what they leave equally among the spares.
pub fn spread(supply: f64, claims: &mut [Claim]) {
    if supply == 0.0 {
        return claims.iter_mut().for_each(|claim| claim.amount = 0.0);
    }
    claims.sort_unstable_by_key(|claim| claim.weight <= 0.0);
    let (holders, spares) = claims.split_at_mut(claims.partition_point(|claim| claim.weight > 0.0));
    divide(supply, holders);
    let left = supply - holders.iter().map(|claim| claim.amount).sum::<f64>();
    spares.iter_mut().for_each(|claim| claim.weight = 1.0);
    divide(if left > supply * ROUNDING { left } else { 0.0 }, spares);
}
