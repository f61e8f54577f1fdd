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

/// Its grant and all that `others` leave; CPU that several want is split by weight.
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
    let within_grants: f64 = others.iter().map(|other| other.cpu_wanted().min(other.grant.cpu.0)).sum();
    let mut spare = (capacity.0 - claim.grant.cpu.0 - within_grants).max(0.0);

    // Water-filling: the most modest take what they want beyond their grant, and the rest share what is left.
    let mut rivals: Vec<(f64, f64)> =
        others.iter().map(|other| ((other.cpu_wanted() - other.grant.cpu.0).max(0.0), weight(other))).collect();
    rivals.sort_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
    let mut weights = weight(claim) + rivals.iter().map(|(_, weight)| weight).sum::<f64>();
    for (wanted, weight) in rivals {
        spare -= wanted.min(spare * weight / weights);
        weights -= weight;
    }
    claim.grant.cpu.0 + spare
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

    #[test]
    fn an_instance_may_take_all_that_the_others_leave() {
        let others = [claim(900, 0.0, 10), claim(900, 1.0, 300)];
        assert_eq!(ceiling(NODE, &claim(1, 0.0, 10), &others), Resources { cpu: Cores(3.0), memory: Mib(600) });
    }

    #[test]
    fn greedy_instances_split_what_is_unsold_by_weight() {
        let (heavy, light) = (claim(200, 4.0, 10), claim(100, 4.0, 10));
        assert_eq!(
            [ceiling(NODE, &heavy, &[light]).cpu, ceiling(NODE, &light, &[heavy]).cpu],
            [Cores(2.5), Cores(1.5)]
        );
    }

    #[test]
    fn a_ceiling_never_falls_below_the_grant_or_what_is_in_use() {
        let crowd = [claim(10_000, 4.0, 900); 9];
        assert_eq!(ceiling(NODE, &claim(1, 0.0, 10), &crowd), Resources { cpu: Cores(0.5), memory: Mib(100) });
        assert_eq!(ceiling(NODE, &claim(1, 0.0, 400), &crowd).memory, Mib(400) + MEMORY_SLACK);
    }
}
