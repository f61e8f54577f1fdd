//! Keeps a guest's CPUs in step with its grant.
//!
//! vCPUs are added, but never unplugged, which guests often refuse or finish late. To shrink, the domain gets a quota,
//! and the guest's agent, if it has one, takes the rest offline. Within its vCPUs a guest may use what is idle.

use std::time::Duration;

use anyhow::{Context, Result};
use bourse_protocol::{AppSpec, Cores, Grant, InstanceId};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tracing::{debug, warn};
use virt::domain::{Domain, SchedBandwidth, SchedulerInfo};
use virt::sys::{VIR_DOMAIN_VCPU_GUEST, VIR_DOMAIN_VCPU_LIVE};

use super::domain;
use super::host::Host;
use super::link::Link;

/// A vCPU is added before the others are full.
const HEADROOM: f64 = 1.25;
/// How long a guest keeps vCPUs that it no longer needs, in case the lull is short.
const LINGER: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(1);
const QUOTA_PERIOD: Duration = Duration::from_millis(100);
const LEAST_QUOTA: Duration = Duration::from_millis(1);
/// The most that QEMU's `pc` machine takes.
const MOST_VCPUS: u32 = 255;

#[derive(Clone, Copy)]
pub struct CpuLimits {
    least_vcpus: u32,
    pub max_vcpus: u32,
    cap: Option<Cores>,
    has_cgroups: bool,
}

impl CpuLimits {
    pub fn new(host: Host, spec: &AppSpec) -> Self {
        let capped = spec.max_cpu.map_or(u32::MAX, |cap| cap.0.ceil() as u32);
        let elastic = (1, host.cpus.min(capped).clamp(1, MOST_VCPUS));
        let (least_vcpus, max_vcpus) = spec.machine.as_ref().map_or(elastic, |machine| (machine.cpus, machine.cpus));
        Self { least_vcpus, max_vcpus, cap: spec.max_cpu, has_cgroups: host.privileged }
    }

    pub fn vcpus_for(self, granted: Cores) -> u32 {
        ((granted.0 * HEADROOM).ceil() as u32).clamp(self.least_vcpus, self.max_vcpus)
    }

    fn quota(self, size: Size, plugged: u32) -> Option<Duration> {
        let cores = self.cap.map_or(f64::MAX, |cap| cap.0).min(size.ceiling.0).min(size.vcpus.into());
        (cores < plugged.max(size.vcpus).into()).then(|| QUOTA_PERIOD.mul_f64(cores).max(LEAST_QUOTA))
    }
}

/// What the node allows a guest.
#[derive(Clone, Copy)]
pub struct Allowance {
    pub grant: Grant,
    /// What the node's other instances leave of the CPU that it sells.
    pub ceiling: Cores,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Size {
    vcpus: u32,
    weight: u32,
    ceiling: Cores,
}

/// Grows at once, and shrinks once the need has been lower for a while.
struct Lingering {
    vcpus: u32,
    needed: Instant,
}

impl Lingering {
    fn follow(&mut self, now: Instant, wanted: u32) -> u32 {
        if wanted >= self.vcpus || now - self.needed >= LINGER {
            *self = Self { vcpus: wanted, needed: now };
        }
        self.vcpus
    }
}

/// Runs until `allowances` closes. It has its own link, because a guest may take its time over any of this.
pub async fn follow(link: Link, instance: InstanceId, limits: CpuLimits, mut allowances: watch::Receiver<Allowance>) {
    let mut lingering = Lingering { vcpus: 1, needed: Instant::now() };
    let mut reached = Reached::default();
    let mut troubled = false;
    loop {
        let Allowance { grant, ceiling } = *allowances.borrow_and_update();
        let vcpus = lingering.follow(Instant::now(), limits.vcpus_for(grant.cpu));
        let size = Size { vcpus, weight: grant.cpu_weight, ceiling };
        if reached.scheduled != Some(size) || reached.online != Some(vcpus) {
            let outcome = link.call(move |connect| {
                domain::find(connect, instance)?.map_or(Ok(reached), |domain| resize(&domain, limits, size, reached))
            });
            let outcome = outcome.await;
            if let (Err(error), false) = (&outcome, troubled) {
                warn!(%instance, "cannot resize its CPUs yet: {error:#}");
            }
            troubled = outcome.is_err();
            reached = outcome.unwrap_or_default();
        }
        if let Ok(Err(_)) = timeout(RETRY, allowances.changed()).await {
            return;
        }
    }
}

/// What is known to be in force. The rest is tried again, since a guest's agent may come up at any time.
#[derive(Clone, Copy, Default)]
struct Reached {
    scheduled: Option<Size>,
    online: Option<u32>,
}

fn resize(domain: &Domain, limits: CpuLimits, size: Size, reached: Reached) -> Result<Reached> {
    let plugged = domain.get_vcpus_flags(VIR_DOMAIN_VCPU_LIVE)?;
    // A host that cannot limit a guest can still grow it.
    let scheduled = match limits.has_cgroups && reached.scheduled != Some(size) {
        true => schedule(domain, size, limits.quota(size, plugged)),
        false => Ok(()),
    };
    if plugged < size.vcpus {
        domain.set_vcpus_flags(size.vcpus, VIR_DOMAIN_VCPU_LIVE).context("cannot add a vCPU")?;
    }
    let online = reached.online == Some(size.vcpus)
        || plugged.max(size.vcpus) == 1
        || domain::has_agent(domain)? && bring_online(domain, size.vcpus)?;
    scheduled.map(|()| Reached { scheduled: Some(size), online: online.then_some(size.vcpus) })
}

fn schedule(domain: &Domain, size: Size, quota: Option<Duration>) -> Result<()> {
    const UNLIMITED: i64 = -1;
    let global_bw = SchedBandwidth {
        period: Some(QUOTA_PERIOD.as_micros() as u64),
        quota: Some(quota.map_or(UNLIMITED, |quota| quota.as_micros() as i64)),
    };
    // Version 1 of cgroups takes no less than 2, and version 2 no more than 10,000.
    let cpu_shares = Some(size.weight.clamp(2, 10_000).into());
    let parameters = SchedulerInfo { cpu_shares, global_bw, ..SchedulerInfo::default() };
    domain.set_scheduler_parameters(&parameters).context("cannot set its weight and quota")?;
    Ok(())
}

fn bring_online(domain: &Domain, vcpus: u32) -> Result<bool> {
    if domain.get_vcpus_flags(VIR_DOMAIN_VCPU_GUEST)? == vcpus {
        return Ok(true);
    }
    // This fails until the guest has noticed a new vCPU; the next round sees how it went.
    if let Err(error) = domain.set_vcpus_flags(vcpus, VIR_DOMAIN_VCPU_GUEST) {
        debug!("the guest agent has not set {vcpus} vCPUs online: {}", error.message());
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FREE: CpuLimits = CpuLimits { least_vcpus: 1, max_vcpus: 8, cap: None, has_cgroups: true };
    const TWO: Size = Size { vcpus: 2, weight: 100, ceiling: Cores(8.0) };

    #[test]
    fn vcpus_follow_the_grant_with_headroom() {
        assert_eq!([0.0, 0.7, 0.9, 3.0, 50.0].map(|cores| FREE.vcpus_for(Cores(cores))), [1, 1, 2, 4, 8]);
    }

    #[test]
    fn only_a_shrunk_or_capped_guest_has_a_quota() {
        assert_eq!(FREE.quota(TWO, 2), None);
        assert_eq!(FREE.quota(Size { ceiling: Cores(1.0), ..TWO }, 2), Some(QUOTA_PERIOD));
        assert_eq!(FREE.quota(TWO, 4), Some(2 * QUOTA_PERIOD));
        assert_eq!(CpuLimits { cap: Some(Cores(1.5)), ..FREE }.quota(TWO, 4), Some(QUOTA_PERIOD * 3 / 2));
    }

    #[test]
    fn a_short_lull_takes_no_vcpu_away() {
        let start = Instant::now();
        let mut lingering = Lingering { vcpus: 1, needed: start };
        let sizes = [(0, 3), (9, 1), (10, 3), (19, 1), (20, 1)]
            .map(|(second, wanted)| lingering.follow(start + Duration::from_secs(second), wanted));
        assert_eq!(sizes, [3, 3, 3, 3, 1]);
    }
}
