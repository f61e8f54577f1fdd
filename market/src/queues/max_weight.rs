//! MaxWeight: how many jobs to start from each queue, so that the sum of their queues' weights is greatest.

use bourse_protocol::Amounts;

use crate::tuning::KNAPSACK_BRANCHES;

/// What jobs take of a node, or what is left of it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Claim {
    pub booked: Amounts,
    pub used: Amounts,
}

impl Claim {
    pub fn fits(&self, left: &Self) -> bool {
        self.booked.excess_over(&left.booked).is_none() && self.used.excess_over(&left.used).is_none()
    }

    /// Never below nothing, so that a resource which is overdrawn holds back only the jobs that need it.
    pub fn less(&self, other: &Self) -> Self {
        self.each(other, |a, b| (a - b).max(0.0))
    }

    pub fn min(&self, other: &Self) -> Self {
        self.each(other, f64::min)
    }

    fn each(&self, other: &Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        let both = |a: &Amounts, b: &Amounts| Amounts::from_fn(|it| combine(a[it], b[it]));
        Self { booked: both(&self.booked, &other.booked), used: both(&self.used, &other.used) }
    }
}

/// The front of one queue.
pub struct Line {
    weight: f64,
    /// What its first one, two, three... jobs take together, for as many as could start.
    totals: Vec<Claim>,
}

impl Line {
    pub fn new(weight: f64, jobs: impl Iterator<Item = Claim>, left: &Claim) -> Self {
        let totals = jobs.scan(Claim::default(), |total, job| {
            *total = total.each(&job, |a, b| a + b);
            total.fits(left).then_some(*total)
        });
        Self { weight, totals: totals.collect() }
    }

    /// What it would be worth with the node to itself.
    fn most(&self) -> f64 {
        self.weight * self.totals.len() as f64
    }
}

/// A count for each line. No further job fits beside them, even if the search is cut short.
pub fn heaviest_mix(lines: &[Line], left: &Claim) -> Vec<usize> {
    let mut order: Vec<_> = (0..lines.len()).filter(|at| !lines[*at].totals.is_empty()).collect();
    order.sort_by(|a, b| lines[*b].most().total_cmp(&lines[*a].most()));
    let none = vec![0; lines.len()];
    let mut search = Search { lines, counts: none.clone(), best: (0.0, none), branches: 0 };
    search.descend(&order, left, 0.0);
    search.best.1
}

struct Search<'a> {
    lines: &'a [Line],
    counts: Vec<usize>,
    best: (f64, Vec<usize>),
    branches: u32,
}

impl Search<'_> {
    fn descend(&mut self, order: &[usize], left: &Claim, weight: f64) {
        let bound = weight + order.iter().map(|at| self.lines[*at].most()).sum::<f64>();
        if bound <= self.best.0 {
            return;
        }
        let Some((&at, rest)) = order.split_first() else {
            self.best = (weight, self.counts.clone());
            return;
        };
        let line = &self.lines[at];
        for count in (0..=line.totals.partition_point(|total| total.fits(left))).rev() {
            self.counts[at] = count;
            let left = line.totals[..count].last().map_or(*left, |total| left.less(total));
            self.descend(rest, &left, weight + line.weight * count as f64);
            self.branches += 1;
            if self.branches >= KNAPSACK_BRANCHES {
                return;
            }
        }
    }
}
