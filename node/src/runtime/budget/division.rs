//! How much of a node each instance may take, given what the others are using.

use bourse_protocol::{Cores, Grant, Mib, Resources};

use crate::runtime::cgroup::MEMORY_SLACK;

/// An instance that uses this much of its ceiling would probably use more.
const SATURATED: f64 = 0.85;

#[derive(Clone, Copy)]
pub struct Claim {
    pub grant: Grant,
    /// What the runtime takes on the host beside the instance's own memory.
    pub overhead: Mib,
    pub used: Resources,
    pub ceiling: Resources,
    /// Whether it may have no more CPU than its grant.
    pub yields: bool,
}

impl Claim {
    fn cpu_wanted(&self) -> f64 {
        if self.used.cpu >= self.ceiling.cpu * SATURATED { f64::INFINITY } else { self.used.cpu.0 }
    }
}

/// All that `others` leave; CPU that several want is split by weight.
pub fn ceiling(capacity: Resources, claim: &Claim, others: &[Claim]) -> Resources {
    let held: Mib = others.iter().map(|other| other.used.memory.max(other.grant.memory) + other.overhead).sum();
    let least_memory = (claim.used.memory + MEMORY_SLACK).min(claim.ceiling.memory).max(claim.grant.memory);
    Resources {
        cpu: Cores(cpu(capacity.cpu, claim, others).min(capacity.cpu.0)),
        memory: capacity.memory.saturating_sub(held + claim.overhead).max(least_memory),
    }
}

fn cpu(capacity: Cores, claim: &Claim, others: &[Claim]) -> f64 {
    let weight = |claim: &Claim| f64::from(claim.grant.cpu_weight.max(1));
    // A grant fits the mean load. As within one cgroup, a burst of heavier work must be able to use a lighter one's.
    let heaviest = others.iter().map(weight).fold(weight(claim), f64::max);
    let kept = |claim: &Claim| claim.grant.cpu.0 * weight(claim) / heaviest;
    let kept_by_others: f64 = others.iter().map(|other| other.cpu_wanted().min(kept(other))).sum();
    let mut spare = (capacity.0 - kept(claim) - kept_by_others).max(0.0);

    // Water-filling: the most modest take what they want beyond what they keep, and the rest share what is left.
    let mut rivals: Vec<(f64, f64)> =
        others.iter().map(|other| ((other.cpu_wanted() - kept(other)).max(0.0), weight(other))).collect();
    rivals.sort_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
    let mut weights = weight(claim) + rivals.iter().map(|(_, weight)| weight).sum::<f64>();
    for (wanted, weight) in rivals {
        spare -= wanted.min(spare * weight / weights);
        weights -= weight;
    }
    kept(claim) + spare
}

#[cfg(test)]
mod tests {
    use super::*;

    const NODE: Resources = Resources { cpu: Cores(4.0), memory: Mib(1000) };

    fn claim(cpu_weight: u32, cpu: f64, memory: u64) -> Claim {
        let grant = Grant { cpu: Cores(0.5), cpu_weight, memory: Mib(100) };
        Claim {
            grant,
            overhead: Mib(0),
            used: Resources { cpu: Cores(cpu), memory: Mib(memory) },
            ceiling: NODE,
            yields: false,
        }
    }

    fn assert_close(cpu: Cores, right: f64) {
        assert!((cpu.0 - right).abs() < 1e-9, "{cpu:?} is not {right}");
    }

    #[test]
    fn an_instance_may_take_all_that_the_others_leave() {
        let others = [claim(900, 0.0, 10), claim(900, 1.0, 300)];
        assert_eq!(ceiling(NODE, &claim(900, 0.0, 10), &others), Resources { cpu: Cores(3.0), memory: Mib(600) });
    }

    #[test]
    fn greedy_instances_split_the_node_by_weight() {
        let (heavy, light) = (claim(300, 4.0, 10), claim(100, 4.0, 10));
        assert_close(ceiling(NODE, &heavy, &[light]).cpu, 3.0);
        assert_close(ceiling(NODE, &light, &[heavy]).cpu, 1.0);
    }

    #[test]
    fn a_burst_may_use_a_lighter_instances_grant_but_not_an_equals() {
        let holder = |cpu_weight| {
            let claim = claim(cpu_weight, 4.0, 10);
            Claim { grant: Grant { cpu: Cores(3.5), ..claim.grant }, ..claim }
        };
        let bursty = claim(10_000, 0.4, 10);
        assert!(ceiling(NODE, &bursty, &[holder(100)]).cpu > Cores(3.9));
        assert_close(ceiling(NODE, &holder(100), &[bursty]).cpu, 3.6);
        assert_close(ceiling(NODE, &bursty, &[holder(10_000)]).cpu, 0.5);
    }

    #[test]
    fn among_equals_a_ceiling_never_falls_below_the_grant_or_the_memory_in_use() {
        let crowd = [claim(10_000, 4.0, 900); 9];
        assert_eq!(ceiling(NODE, &claim(10_000, 0.0, 10), &crowd), Resources { cpu: Cores(0.5), memory: Mib(100) });
        assert_eq!(ceiling(NODE, &claim(10_000, 0.0, 400), &crowd).memory, Mib(400) + MEMORY_SLACK);
    }
}
