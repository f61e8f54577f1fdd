//! How much of a node each instance may take, given what the others are using.

use std::time::Duration;

use bourse_protocol::{Cores, Grant, Mib, Resources};

use crate::runtime::cgroup::MEMORY_SLACK;

/// An instance that uses this much of its ceiling would probably use more.
const SATURATED: f64 = 0.85;
/// A node is full once its instances use this much of it.
const FULL: f64 = 0.95;
/// An instance may burst until it has overdrawn this many seconds of the node's CPU. Debt past twice that is forgotten.
const BURST_S: f64 = 1.0;
/// A smaller change is not worth a call to an engine.
const TOLERANCE: f64 = 0.05;

#[derive(Clone, Copy)]
pub struct Claim {
    pub grant: Grant,
    /// What the runtime takes on the host beside the instance's own memory.
    overhead: Mib,
    used: Resources,
    pub ceiling: Resources,
    /// Whether it may have no more CPU than its grant.
    pub yields: bool,
    /// Seconds of CPU that it has used beyond its part, and not yet made up for by using less.
    overdraft: f64,
    /// The most of its grant that it has used since the node filled. It may be using less only because it is squeezed.
    peak: f64,
}

impl Claim {
    pub fn new(grant: Grant, overhead: Mib, used: Resources, ceiling: Resources, yields: bool) -> Self {
        Self { grant, overhead, used, ceiling, yields, overdraft: 0.0, peak: 0.0 }
    }

    fn may_burst(&self, capacity: Cores) -> bool {
        self.overdraft < BURST_S * capacity.0
    }

    /// Whether its ceiling is close enough to `due` to be left alone.
    pub fn stands(&self, capacity: Cores, others: &[Claim], due: Resources) -> bool {
        let near = |a: f64, b: f64| (a - b).abs() <= TOLERANCE * b;
        let Resources { cpu, memory } = self.ceiling;
        // The little that it has too much may be all that another could repay with.
        let hinders = cpu > due.cpu && others.iter().any(|other| !other.may_burst(capacity));
        !hinders && near(cpu.0, due.cpu.0) && near(memory.0 as f64, due.memory.0 as f64) && memory >= self.grant.memory
    }

    fn is_saturated(&self) -> bool {
        self.used.cpu >= self.ceiling.cpu * SATURATED
    }

    /// Whether the others are what holds it back.
    pub fn is_throttled(&self, capacity: Cores) -> bool {
        self.is_saturated() && self.ceiling.cpu.0 < (1.0 - TOLERANCE) * capacity.0
    }

    fn cpu_wanted(&self) -> f64 {
        // What it leaves while it is overdrawn has been spent already, so nobody else can have it.
        let wanted =
            if self.is_saturated() { f64::INFINITY } else { self.used.cpu.0.max(self.peak) + self.overdraft / BURST_S };
        if self.yields { wanted.min(self.grant.cpu.0) } else { wanted }
    }

    /// Books what it has used over the last `span`.
    pub fn book(&mut self, capacity: Cores, others: &[Claim], used: Resources, span: Duration) {
        let idle = capacity.0 - used.cpu.0 - others.iter().map(|other| other.used.cpu.0).sum::<f64>();
        // What it leaves of its part repays nothing if another takes it.
        let beyond = (used.cpu.0 - cpu(capacity, self, others)).max(-idle.max(0.0));
        self.overdraft = (self.overdraft + beyond * span.as_secs_f64()).clamp(0.0, 2.0 * BURST_S * capacity.0);
        let is_full = idle < (1.0 - FULL) * capacity.0;
        self.peak = if is_full { self.peak.max(self.used.cpu.0).min(self.grant.cpu.0) } else { 0.0 };
        self.used = used;
    }
}

/// Its grant and all that `others` leave. In a burst, those that are lighter do not count.
pub fn ceiling(capacity: Resources, claim: &Claim, others: &[Claim]) -> Resources {
    let held: Mib = others.iter().map(|other| other.used.memory.max(other.grant.memory) + other.overhead).sum();
    let least_memory = (claim.used.memory + MEMORY_SLACK).min(claim.ceiling.memory).max(claim.grant.memory);
    // A grant fits the mean load, so a burst must not have to wait behind lighter work.
    let is_rival = |other: &&Claim| !claim.may_burst(capacity.cpu) || other.grant.cpu_weight >= claim.grant.cpu_weight;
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
        Claim::new(grant, Mib(0), Resources { cpu: Cores(cpu), memory: Mib(memory) }, NODE, false)
    }

    #[test]
    fn an_instance_may_take_all_that_the_others_leave() {
        let others = [claim(900, 0.0, 10), claim(900, 1.0, 300)];
        assert_eq!(ceiling(NODE, &claim(1, 0.0, 10), &others), Resources { cpu: Cores(3.0), memory: Mib(600) });
    }

    /// The mean cores that a heavy and a light instance get over ten minutes, on a host that serves the heavy one first.
    fn mean_use(host: f64, mut claims: [Claim; 2], wanted: impl Fn(u32) -> [f64; 2]) -> [f64; 2] {
        let mut means = [0.0; 2];
        for second in 0..600 {
            let mut left = host;
            for index in 0..2 {
                let others = [claims[1 - index]];
                let claim = &mut claims[index];
                let cpu = wanted(second)[index].min(claim.ceiling.cpu.0).min(left);
                claim.book(NODE.cpu, &others, Resources { cpu: Cores(cpu), ..claim.used }, Duration::from_secs(1));
                let due = ceiling(NODE, claim, &others);
                if !claim.stands(NODE.cpu, &others, due) {
                    claim.ceiling = due;
                }
                left -= cpu;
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
        let [heavy, light] = mean_use(8.0, [holder(200, 0.5), holder(100, 0.5)], |_| [4.0, 4.0]);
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
        let [heavy, light] = mean_use(8.0, [holder(10_000, 1.0), holder(100, 3.0)], bursts);
        assert_near(heavy, 0.9);
        assert_near(heavy + light, 4.0);
    }

    #[test]
    fn a_heavy_hog_cannot_take_a_lighter_instances_grant_even_on_a_full_host() {
        for host in [4.0, 4.2, 8.0] {
            let wanted = |second| [if second < 5 { 0.5 } else { 4.0 }, 3.0];
            let [heavy, light] = mean_use(host, [holder(10_000, 1.0), holder(1, 3.0)], wanted);
            assert_near(heavy, 1.0);
            assert_near(light, 3.0);
        }
    }

    #[test]
    fn a_hog_gets_the_grant_of_an_instance_that_goes_idle() {
        let wanted = |second| [4.0, if second < 3 { 3.0 } else { 0.0 }];
        assert_near(mean_use(4.0, [holder(10_000, 1.0), holder(1, 3.0)], wanted)[0], 4.0);
    }

    #[test]
    fn a_small_margin_repays_one_burst_before_the_next() {
        let wanted = |second| [if second % 100 / 2 == 25 { 2.5 } else { 0.35 }, 4.0];
        let [heavy, _] = mean_use(8.0, [holder(10_000, 0.5), holder(1, 3.5)], wanted);
        assert!((heavy - (0.02 * 2.5 + 0.98 * 0.35)).abs() < 1e-6, "{heavy}");
    }

    #[test]
    fn only_an_instance_that_fills_a_lowered_ceiling_is_throttled() {
        let throttled = |(used, cap)| {
            Claim { ceiling: Resources { cpu: Cores(cap), ..NODE }, ..claim(100, used, 10) }.is_throttled(NODE.cpu)
        };
        assert_eq!([(1.0, 1.0), (0.5, 1.0), (3.9, 3.9)].map(throttled), [true, false, false]);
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
