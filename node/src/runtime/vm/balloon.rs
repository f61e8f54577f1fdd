//! Reads a guest's memory, and decides where its balloon should be.

use anyhow::{Context, Result};
use bourse_protocol::Mib;
use virt::domain::Domain;
use virt::sys;

/// What a shrinking guest keeps beyond its working set, for its page cache and its next allocations.
const LEAST_SLACK: Mib = Mib(24);

#[derive(Clone, Copy)]
pub struct Reading {
    /// What the balloon leaves to the guest.
    size: Mib,
    /// QEMU's memory on the host, less its overhead.
    touched: Mib,
    /// There is none until the guest has loaded its balloon driver.
    report: Option<Report>,
}

#[derive(Clone, Copy)]
struct Report {
    /// What the guest could use without swapping.
    available: Mib,
    /// When it was made, in seconds.
    stamp: u64,
}

impl Reading {
    pub fn take(domain: &Domain, overhead: Mib) -> Result<Self> {
        let statistics = domain.memory_stats(0)?;
        let value = |tag| statistics.iter().find(|statistic| statistic.tag == tag).map(|statistic| statistic.val);
        let memory = |tag| value(tag).map(|kib| Mib(kib / 1024));
        let available = memory(sys::VIR_DOMAIN_MEMORY_STAT_USABLE).or(memory(sys::VIR_DOMAIN_MEMORY_STAT_UNUSED));
        Ok(Self {
            size: memory(sys::VIR_DOMAIN_MEMORY_STAT_ACTUAL_BALLOON).context("libvirt does not tell its size")?,
            touched: memory(sys::VIR_DOMAIN_MEMORY_STAT_RSS).unwrap_or_default().saturating_sub(overhead),
            report: available
                .zip(value(sys::VIR_DOMAIN_MEMORY_STAT_LAST_UPDATE))
                .map(|(available, stamp)| Report { available, stamp }),
        })
    }
}

#[derive(Debug, PartialEq)]
pub struct Estimate {
    pub working_set: Mib,
    pub held: Mib,
    /// Where to move the balloon, if anywhere.
    pub target: Option<Mib>,
}

/// A guest's size is always fresh, but its report may be from before the balloon last moved. Taking one from the other
/// would then mistake growth for need, so the working set is only read from a report made at the present size.
#[derive(Default)]
pub struct Balloon {
    /// The size, and the stamp of the latest report when that size was first seen.
    since: Option<(Mib, u64)>,
    working_set: Option<Mib>,
    target: Option<Mib>,
}

impl Balloon {
    pub fn estimate(&mut self, reading: Reading, granted: Mib) -> Estimate {
        let Reading { size, touched, report } = reading;
        let Some(report) = report else {
            // It sees all of `max_memory`, but holds only what it has touched.
            let working_set = touched.min(size);
            return Estimate { working_set, held: working_set.max(granted), target: None };
        };
        match self.since {
            Some((steady, stamp)) if steady == size => {
                if report.stamp > stamp {
                    self.working_set = Some(size.saturating_sub(report.available));
                }
            }
            before => {
                // A guest only grows past its target when it has run out.
                if before.is_some_and(|(before, _)| size > before) && self.target.is_some_and(|target| size > target) {
                    self.working_set = Some(size);
                }
                self.since = Some((size, report.stamp));
            }
        }
        let floor = self.working_set.map(|used| size.min(used + LEAST_SLACK.max(Mib(used.0 / 16))));
        let target = floor.map(|floor| granted.max(floor)).or((granted > size).then_some(granted));
        let working_set = self.working_set.unwrap_or(touched.min(granted)).min(size);
        Estimate { working_set, held: size, target: target.filter(|&target| Some(target) != self.target) }
    }

    pub fn moved_to(&mut self, target: Mib) {
        self.target = Some(target);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(size: u64, available: u64, stamp: u64) -> Reading {
        Reading { size: Mib(size), touched: Mib(50), report: Some(Report { available: Mib(available), stamp }) }
    }

    /// A guest of `size` whose working set is known to be 100 MiB.
    fn settled(size: u64) -> Balloon {
        let mut balloon = Balloon::default();
        balloon.estimate(reading(size, size - 100, 1), Mib(size));
        balloon.estimate(reading(size, size - 100, 2), Mib(size));
        balloon.moved_to(Mib(size));
        balloon
    }

    #[test]
    fn a_guest_is_never_asked_for_its_working_set() {
        let estimate = settled(512).estimate(reading(512, 412, 3), Mib(64));
        assert_eq!(estimate, Estimate { working_set: Mib(100), held: Mib(512), target: Some(Mib(100) + LEAST_SLACK) });
    }

    #[test]
    fn a_stale_report_does_not_turn_growth_into_need() {
        let mut balloon = settled(128);
        balloon.moved_to(Mib(512));
        for _ in 0..2 {
            assert_eq!(balloon.estimate(reading(512, 28, 2), Mib(512)).working_set, Mib(100));
        }
    }

    #[test]
    fn a_guest_that_ran_out_keeps_what_it_took() {
        let estimate = settled(128).estimate(reading(160, 28, 2), Mib(128));
        assert_eq!(estimate, Estimate { working_set: Mib(160), held: Mib(160), target: Some(Mib(160)) });
    }

    #[test]
    fn a_guest_with_no_balloon_holds_what_it_has_touched() {
        let reading = Reading { size: Mib(2048), touched: Mib(300), report: None };
        let estimate = Balloon::default().estimate(reading, Mib(128));
        assert_eq!(estimate, Estimate { working_set: Mib(300), held: Mib(300), target: None });
    }
}
