//! Lets a burst of connections wait for a guest.
//!
//! QEMU's user-mode network listens with a backlog of one, so the host would drop most of a burst, and each client would
//! try again a second later. QEMU has no setting for it, but a second `listen` on the same socket changes it.

use std::net::SocketAddr;

use anyhow::{Context, Result, bail};
use bourse_protocol::InstanceId;
use procfs::process::{FDTarget, all_processes};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use socket2::Socket;

use super::domain;

const BACKLOG: i32 = 1024;

/// Needs the right to borrow a socket from the instance's QEMU, which root has.
pub fn deepen(instance: InstanceId, address: SocketAddr) -> Result<()> {
    let identity = ["-uuid".to_owned(), domain::uuid(instance)];
    let qemu = (all_processes()?.flatten())
        .find(|process| process.cmdline().is_ok_and(|words| words.windows(2).any(|pair| pair == identity)))
        .context("its QEMU is not among this machine's processes")?;
    let handle = pidfd_open(Pid::from_raw(qemu.pid).context("its QEMU has no process id")?, PidfdFlags::empty())?;
    let listeners = qemu.tcp()?.into_iter().filter(|it| it.local_address == address && it.remote_address.port() == 0);
    let inodes: Vec<u64> = listeners.map(|listener| listener.inode).collect();
    for file in qemu.fd()?.flatten() {
        if matches!(file.target, FDTarget::Socket(inode) if inodes.contains(&inode)) {
            return Ok(Socket::from(pidfd_getfd(&handle, file.fd, PidfdGetfdFlags::empty())?).listen(BACKLOG)?);
        }
    }
    bail!("its QEMU does not listen on {address}")
}
