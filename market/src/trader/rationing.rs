//! Deciding, from what instances really use, who has run out of CPU and who must be held to a rate.
//!
//! The kernel's CPU weights divide a full node at once and waste nothing. A rate rests on a mean cost, which real
//! requests do not have, so one is set only where the weights would not protect more valuable work.

use std::ops::Range;
use std::time::Duration;

use bourse_protocol::Moment;

use crate::pacing::Backoff;

/// The part of its CPU from which a node or application counts as full, and below which it does no longer.
const FULL: (f64, f64) = (0.88, 0.7);
/// An instance that uses this many cores may have only one thread that can run.
const ONE_CORE: Range<f64> = 0.85..1.1;

/// An application is short once it needs this many times what it uses.
const SHORT: f64 = 1.05;
/// A backlog outlasts its queue by over a second, so weights are taken to have failed only after this long.
const PROOF: Duration = Duration::from_secs(3);
/// The rate hides the evidence, which may have been chance. So the verdict lapses: soon at first, and later each time.
const VERDICT: (Duration, Duration) = (Duration::from_secs(30), Duration::from_secs(600));
/// Weights that have then held for this long are trusted afresh.
const ACQUITTAL: Duration = Duration::from_secs(30);
/// The room that failed weights must leave for the bursts of higher priorities, as a part of what they use.
const BURST_ROOM: f64 = 0.15;

/// One application on a node. CPU is in cores of that node.
pub struct Contender {
    pub priority: f64,
    pub weight: f64,
    pub instances: f64,
    /// What it has used lately, and at its last reading if that was more.
    pub used: f64,
    pub peak: f64,
    /// What it would use if it could.
    pub needed: f64,
    pub guaranteed: f64,
    /// The manifest's limit on its instances together.
    pub cap: f64,
    /// Whether the kernel holds it to its weight and its cap.
    pub enforced: bool,
    /// Whether the node holds one of its instances to what the others leave.
    pub throttled: bool,
    pub before: Supply,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Supply {
    pub rationed: bool,
    /// Since when it has taken CPU that a higher priority lacks.
    robs_since: Option<Moment>,
    /// Until when its weight is taken to do nothing, as on a node that sells only a part of a machine with idle cores.
    verdict: Backoff,
    /// The cores that it must leave idle, if no weight makes it yield to the bursts of its betters.
    pub withheld: f64,
    /// It uses all that its node can give it.
    pub starved: bool,
    /// It is starved, or uses all that its manifest or its one thread allows.
    pub exhausted: bool,
}

pub fn is_full(used: f64, capacity: f64, was_full: bool) -> bool {
    used > capacity * if was_full { FULL.1 } else { FULL.0 }
}

pub fn has_one_core(used: f64, instances: f64) -> bool {
    ONE_CORE.contains(&(used / instances))
}

/// The supply of each of `all`, which share `capacity`.
pub fn supplies(now: Moment, all: &[Contender], capacity: f64, node_is_full: bool) -> Vec<Supply> {
    let active = || all.iter().filter(|it| it.needed > 0.0);
    let all_weights: f64 = active().map(|it| it.weight).sum();
    let at_peak = node_is_full || is_full(all.iter().map(|it| it.peak).sum(), capacity, false);
    let used_above = |priority: f64| active().filter(|it| it.priority > priority).map(|it| it.used).sum::<f64>();
    // What the weights give to a priority if everything below it takes all that it can.
    let part_of = |priority: f64, weight: f64| {
        let rivals: f64 = active().filter(|it| it.priority <= priority).map(|it| it.weight).sum();
        (capacity - used_above(priority)) * weight / rivals.max(weight)
    };
    let mut protected_priority = 0.0_f64;
    let mut robbed_priority = 0.0_f64;
    let mut guarantee_at_risk = false;
    for contender in active().filter(|_| node_is_full) {
        let equals = active().filter(|it| it.priority == contender.priority);
        let (needed, weight) = equals.fold((0.0, 0.0), |(needed, weight), it| (needed + it.needed, weight + it.weight));
        if needed > part_of(contender.priority, weight) {
            protected_priority = protected_priority.max(contender.priority);
        }
        let lower = active().filter(|it| it.priority < contender.priority);
        let (taken, their_weight) = lower.fold((0.0, 0.0), |(used, weight), it| (used + it.used, weight + it.weight));
        let taken_by_weight = contender.used * their_weight / contender.weight;
        if contender.needed > SHORT * contender.used && taken > 2.0 * taken_by_weight + 0.2 * capacity {
            robbed_priority = robbed_priority.max(contender.priority);
        }
        guarantee_at_risk |= contender.needed.min(contender.guaranteed) > capacity * contender.weight / all_weights;
    }
    let supply = |it: &Contender| {
        let at_cap = is_full(it.used, it.cap, it.before.exhausted);
        let robs_since = (it.enforced && it.priority < robbed_priority).then(|| it.before.robs_since.unwrap_or(now));
        let mut verdict = it.before.verdict;
        if now >= verdict.due() && robs_since.is_some_and(|since| now - since >= PROOF) {
            verdict.pause(now, VERDICT);
        } else if now - verdict.due() > ACQUITTAL {
            verdict.reset(now);
        }
        let unchecked = now < verdict.due() && (node_is_full || it.needed > it.used);
        let withheld = if unchecked { BURST_ROOM * used_above(it.priority) } else { 0.0 };
        let rationed = match it.enforced {
            true if unchecked => true,
            true => it.priority < protected_priority || guarantee_at_risk && it.needed > it.guaranteed,
            false => node_is_full || at_cap,
        };
        let starved = it.throttled || at_peak && (rationed || it.peak > FULL.1 * part_of(it.priority, it.weight));
        Supply {
            rationed,
            robs_since,
            verdict,
            withheld,
            starved,
            exhausted: starved || at_cap || has_one_core(it.peak, it.instances),
        }
    };
    all.iter().map(supply).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is a priority, and the cores used and needed, on a node of one core.
    type Node<'a> = &'a [(f64, f64, f64)];

    fn contender((priority, used, needed): (f64, f64, f64)) -> Contender {
        Contender {
            priority,
            weight: priority * priority,
            instances: 1.0,
            used,
            peak: used,
            needed,
            guaranteed: 0.0,
            cap: f64::INFINITY,
            enforced: true,
            throttled: false,
            before: Supply::default(),
        }
    }

    fn rationed(node: Node, enforced: bool) -> Vec<bool> {
        rationed_after(&[(Duration::ZERO, node), (PROOF, node)], enforced)
    }

    fn rationed_after(history: &[(Duration, Node)], enforced: bool) -> Vec<bool> {
        let contender = |(&load, before)| Contender { enforced, before, ..contender(load) };
        let mut latest = vec![Supply::default(); history[0].1.len()];
        for (now, node) in history {
            let all: Vec<_> = node.iter().zip(latest).map(contender).collect();
            latest = supplies(Moment(*now), &all, 1.0, is_full(all.iter().map(|it| it.used).sum(), 1.0, false));
        }
        latest.iter().map(|supply| supply.rationed).collect()
    }

    #[test]
    fn nothing_is_rationed_beside_idle_cpu_whatever_it_is_thought_to_need() {
        assert_eq!(rationed(&[(2.0, 0.2, 50.0), (1.0, 0.2, 50.0)], true), [false, false]);
    }

    #[test]
    fn only_what_the_weights_would_let_harm_its_betters_is_rationed() {
        assert_eq!(rationed(&[(25.0, 0.5, 0.5), (5.0, 0.48, 0.6), (1.0, 0.02, 0.5)], true), [false, false, true]);
        assert_eq!(rationed(&[(2.0, 0.8, 0.9), (1.0, 0.2, 0.9)], true), [false, true]);
    }

    #[test]
    fn so_is_what_the_weights_are_seen_not_to_hold_back() {
        assert_eq!(rationed(&[(4.0, 0.5, 0.7), (1.0, 0.5, 1.0)], true), [false, true]);
    }

    #[test]
    fn weights_are_tried_again_after_they_seemed_to_fail() {
        let (robbed, content): (Node, Node) =
            (&[(4.0, 0.5, 0.7), (1.0, 0.5, 1.0)], &[(4.0, 0.5, 0.5), (1.0, 0.5, 1.0)]);
        let after =
            |pause| rationed_after(&[(Duration::ZERO, robbed), (PROOF, robbed), (PROOF + pause, content)], true);
        assert_eq!([after(VERDICT.0 / 2)[1], after(VERDICT.0)[1]], [true, false]);
    }

    #[test]
    fn an_instance_at_its_nodes_cap_lacks_cpu_and_not_workers_whatever_its_weight() {
        let starved = |throttled| {
            let all = [Contender { throttled, ..contender((16.0, 0.3, 0.5)) }, contender((1.0, 0.7, 0.7))];
            supplies(Moment::default(), &all, 1.0, true)[0].starved
        };
        assert_eq!([starved(true), starved(false)], [true, false]);
    }

    #[test]
    fn without_cgroups_a_full_node_rations_everything() {
        assert_eq!(rationed(&[(2.0, 0.9, 0.9), (1.0, 0.9, 0.9)], false), [true, true]);
    }
}
