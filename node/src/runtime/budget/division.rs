//! How much of a node each instance may take, given what the others are using.

use std::time::Duration;

use bourse_protocol::{Cores, Grant, Mib, Resources};

use crate::runtime::cgroup::MEMORY_SLACK;

/// An instance that uses this much of its ceiling would probably use more.
const SATURATED: f64 = 0.85;
/// An instance may overdraw by this many seconds of the node's CPU.
const BURST_S: f64 = 1.0;

#[derive(Clone, Copy)]
pub struct Claim {
    pub grant: Grant,
    /// What the runtime takes on the host beside the instance's own memory.
    pub overhead: Mib,
    pub used: Resources,
    pub ceiling: Resources,
    /// Whether it may have no more CPU than its grant.
    pub yields: bool,
    /// Seconds of CPU that it has used beyond its part, and not yet made up for by using less.
    pub overdraft: f64,
}

impl Claim {
    fn cpu_wanted(&self) -> f64 {
        let saturated = self.used.cpu >= self.ceiling.cpu * SATURATED;
        // What it leaves while it is overdrawn has been spent already, so nobody else can have it.
        let wanted = if saturated { f64::INFINITY } else { self.used.cpu.0 + self.overdraft / BURST_S };
        if self.yields { wanted.min(self.grant.cpu.0) } else { wanted }
    }

    /// Books what it has used over the last `span`.
    pub fn book(&mut self, capacity: Cores, others: &[Claim], used: Resources, span: Duration) {
        let idle = capacity.0 - used.cpu.0 - others.iter().map(|other| other.used.cpu.0).sum::<f64>();
        // What it leaves of its part repays nothing if another takes it.
        let beyond = (used.cpu.0 - cpu(capacity, self, others)).max(-idle.max(0.0));
        self.overdraft = (self.overdraft + beyond * span.as_secs_f64()).clamp(0.0, 2.0 * BURST_S * capacity.0);
        self.used = used;
    }
}

/// Its grant and all that `others` leave; CPU that several want is split by weight.
pub fn ceiling(capacity: Resources, claim: &Claim, others: &[Claim]) -> Resources {
    let held: Mib = others.iter().map(|other| other.used.memory.max(other.grant.memory) + other.overhead).sum();
    let least_memory = (claim.used.memory + MEMORY_SLACK).min(claim.ceiling.memory).max(claim.grant.memory);
    // A grant fits the mean load, so a burst must not have to wait behind lighter work.
    let may_burst = claim.overdraft < BURST_S * capacity.cpu.0;
    let is_rival = |other: &&Claim| !may_burst || other.grant.cpu_weight >= claim.grant.cpu_weight;
    let rivals: Vec<Claim> = others.iter().filter(is_rival).copied().collect();
    Resources {
        cpu: Cores(cpu(capacity.cpu, claim, &rivals).min(capacity.cpu.0)),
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
            overdraft: 0.0,
        }
    }

    #[test]
    fn an_instance_may_take_all_that_the_others_leave() {
        let others = [claim(900, 0.0, 10), claim(900, 1.0, 300)];
        assert_eq!(ceiling(NODE, &claim(1, 0.0, 10), &others), Resources { cpu: Cores(3.0), memory: Mib(600) });
    }

    /// The mean cores that each gets over ten minutes, if it asks for `wanted(second)`.
    fn mean_use<const N: usize>(mut claims: [Claim; N], wanted: impl Fn(u32) -> [f64; N]) -> [f64; N] {
        let mut means = [0.0; N];
        for second in 0..600 {
            for index in 0..N {
                let mut others = claims.to_vec();
                let mut claim = others.remove(index);
                let cpu = wanted(second)[index].min(claim.ceiling.cpu.0);
                claim.book(NODE.cpu, &others, Resources { cpu: Cores(cpu), ..claim.used }, Duration::from_secs(1));
                claim.ceiling = ceiling(NODE, &claim, &others);
                claims[index] = claim;
                means[index] += cpu / 600.0;
            }
        }
        means
    }

    fn holder(cpu_weight: u32, granted: f64) -> Claim {
        let claim = claim(cpu_weight, 0.0, 10);
        Claim { grant: Grant { cpu: Cores(granted), ..claim.grant }, ..claim }
    }

    #[track_caller]
    fn assert_near(cores: f64, right: f64) {
        assert!((cores - right).abs() < 0.05, "{cores} is not {right}");
    }

    #[test]
    fn greedy_instances_split_what_is_unsold_by_weight() {
        let [heavy, light] = mean_use([holder(200, 0.5), holder(100, 0.5)], |_| [4.0, 4.0]);
        assert_near(heavy, 2.5);
        assert_near(light, 1.5);
    }

    #[test]
    fn a_burst_does_not_wait_for_a_lighter_instance_but_does_for_an_equal() {
        let busy = |cpu_weight| Claim { used: NODE, ..holder(cpu_weight, 3.5) };
        assert_eq!(ceiling(NODE, &holder(10_000, 0.5), &[busy(100)]).cpu, NODE.cpu);
        assert_eq!(ceiling(NODE, &holder(10_000, 0.5), &[busy(10_000)]).cpu, Cores(0.5));
    }

    #[test]
    fn bursts_are_served_whole_and_the_total_stays_within_the_node() {
        let bursts = |second| [if second % 4 == 0 { 3.0 } else { 0.2 }, 4.0];
        let [heavy, light] = mean_use([holder(10_000, 1.0), holder(100, 3.0)], bursts);
        assert_near(heavy, 0.9);
        assert_near(heavy + light, 4.0);
    }

    #[test]
    fn a_heavy_hog_cannot_take_a_lighter_instances_grant() {
        let [heavy, light] = mean_use([holder(10_000, 1.0), holder(1, 3.0)], |_| [4.0, 4.0]);
        assert_near(heavy, 1.0);
        assert_near(light, 3.0);
    }

    #[test]
    fn a_job_at_its_limit_leaves_the_rest_to_others() {
        let job = Claim { used: NODE, yields: true, ..holder(10_000, 1.0) };
        assert_eq!(ceiling(NODE, &holder(100, 0.5), &[job]).cpu, Cores(3.0));
    }

    #[test]
    fn a_ceiling_never_falls_below_the_grant_or_what_is_in_use() {
        let crowd = [claim(10_000, 4.0, 900); 9];
        assert_eq!(ceiling(NODE, &claim(1, 0.0, 10), &crowd), Resources { cpu: Cores(0.5), memory: Mib(100) });
        assert_eq!(ceiling(NODE, &claim(1, 0.0, 400), &crowd).memory, Mib(400) + MEMORY_SLACK);
    }
}
