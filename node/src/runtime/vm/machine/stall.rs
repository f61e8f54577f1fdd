//! A machine that QEMU has paused because its disk could not be written. No write is lost, and resuming tries it again.

use std::time::Duration;

use anyhow::Result;
use bourse_protocol::InstanceId;
use tokio::time::Instant;
use tracing::warn;
use virt::connect::Connect;
use virt::domain::Domain;
use virt::sys;

use super::{has_job, running};
use crate::runtime::vm::link::Link;

const RETRY: Duration = Duration::from_secs(5);
/// A pause within this time of the last is the same trouble.
const QUIET: Duration = Duration::from_secs(60);

/// When the guest was last resumed.
#[derive(Default)]
pub struct Stall(Option<Instant>);

impl Stall {
    /// Call it whenever the guest is seen to be stalled.
    pub async fn retry(&mut self, link: &Link, guest: InstanceId) -> Result<()> {
        let since = self.0.map_or(Duration::MAX, |at| at.elapsed());
        if since < RETRY {
            return Ok(());
        }
        if since > QUIET {
            warn!(instance = %guest, "this machine is paused until it can write to its disk; the node's may be full");
        }
        self.0 = Some(Instant::now());
        link.call(move |connect: &Connect| resume_if_stalled(&running(connect, guest)?)).await
    }
}

pub fn is_stalled(domain: &Domain) -> Result<bool> {
    let (state, reason) = domain.get_state()?;
    Ok((state, reason.cast_unsigned()) == (sys::VIR_DOMAIN_PAUSED, sys::VIR_DOMAIN_PAUSED_IOERROR))
}

/// One that a move has paused, or is copying, is left to the move.
pub fn resume_if_stalled(domain: &Domain) -> Result<()> {
    if is_stalled(domain)? && !has_job(domain)? {
        domain.resume()?;
    }
    Ok(())
}
