//! Lets a burst of connections wait for a guest.
//!
//! QEMU's user-mode network listens with a backlog of one, so the host would drop most of a burst, and each client would
//! try again a second later. QEMU has no setting for it, but a second `listen` on the same socket changes it.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use socket2::Socket;

use crate::runtime::listeners;

const BACKLOG: i32 = 1024;

/// Needs the right to borrow a socket from `qemu`, which root has.
pub fn deepen(qemu: nix::unistd::Pid, address: SocketAddr) -> Result<()> {
    let handle = pidfd_open(Pid::from_raw(qemu.as_raw()).context("its QEMU has no process id")?, PidfdFlags::empty())?;
    let listeners = listeners::of(&[qemu]).context("this user may not inspect its QEMU")?;
    let listener = listeners.iter().find(|listener| listener.address == address);
    let listener = listener.with_context(|| format!("its QEMU does not listen on {address}"))?;
    Ok(Socket::from(pidfd_getfd(&handle, listener.descriptor, PidfdGetfdFlags::empty())?).listen(BACKLOG)?)
}
