//! Weighted max-min fairness, which is how both a kernel shares CPU and a dispatcher spreads overflow.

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
        claim.amount = claim.amount.min(supply * (claim.weight / weight).min(1.0));
        supply -= claim.amount;
        weight -= claim.weight;
    }
}
