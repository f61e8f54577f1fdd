//! A running guest's disk as it was at one instant.

use std::ffi::CString;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tracing::debug;
use virt::domain::Domain;
use virt::sys;

use super::{checked, disk, has_job};
use crate::runtime::vm::domain;

const POLL: Duration = Duration::from_millis(100);

/// If the guest has an agent, its file systems are flushed and held still for the moment that the copy takes to begin.
pub fn take(domain: &Domain, copy: &Path) -> Result<()> {
    disk::create(copy, domain.get_block_info("vda", 0)?.capacity)?;
    let target = format!("<target file='{}'/><driver type='qcow2'/>", domain::path(copy)?);
    let xml = format!("<domainbackup><disks><disk name='vda' type='file'>{target}</disk></disks></domainbackup>");
    let xml = CString::new(xml)?;
    // SAFETY: the pointers are valid or null until each call returns. The `virt` crate has no wrappers for them.
    #[expect(unsafe_code)]
    let begun = unsafe {
        if domain::has_agent(domain)?
            && let Err(error) = checked(sys::virDomainFSFreeze(domain.as_ptr(), null_mut(), 0, 0))
        {
            debug!("taking a snapshot with no help from the guest: {error:#}");
        }
        let reuse = sys::VIR_DOMAIN_BACKUP_BEGIN_REUSE_EXTERNAL;
        checked(sys::virDomainBackupBegin(domain.as_ptr(), xml.as_ptr(), null(), reuse))
    };
    thaw(domain);
    begun.context("libvirt cannot take a snapshot")?;
    while has_job(domain)? {
        std::thread::sleep(POLL);
    }
    ensure!(
        last_job_succeeded(domain)?,
        "the snapshot was cut short; its node needs room for a second copy of the disk"
    );
    Ok(())
}

fn last_job_succeeded(domain: &Domain) -> Result<bool> {
    let (mut outcome, mut figures, mut count) = (0, null_mut(), 0);
    // SAFETY: libvirt frees what it allocated. The `virt` crate's wrapper would hand that to Rust's allocator.
    #[expect(unsafe_code)]
    unsafe {
        let completed = sys::VIR_DOMAIN_JOB_STATS_COMPLETED;
        checked(sys::virDomainGetJobStats(domain.as_ptr(), &mut outcome, &mut figures, &mut count, completed))?;
        sys::virTypedParamsFree(figures, count);
    }
    Ok(outcome.cast_unsigned() == sys::VIR_DOMAIN_JOB_COMPLETED)
}

pub fn thaw(domain: &Domain) {
    // SAFETY: the pointer is valid while `domain` is.
    #[expect(unsafe_code)]
    let thaw = || checked(unsafe { sys::virDomainFSThaw(domain.as_ptr(), null_mut(), 0, 0) });
    if domain::has_agent(domain).unwrap_or(false)
        && let Err(error) = thaw().or_else(|_| thaw())
    {
        debug!("cannot thaw a guest's file systems: {error:#}");
    }
}
