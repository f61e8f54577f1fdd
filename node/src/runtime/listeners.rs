//! The TCP addresses on which an instance's processes listen.

use std::net::SocketAddr;

use nix::unistd::Pid;
use procfs::net::TcpState;
use procfs::process::{FDTarget, Process};

pub struct Listener {
    pub process: Pid,
    /// The process's own number for the socket.
    #[cfg_attr(not(feature = "vm"), expect(dead_code))]
    pub descriptor: i32,
    /// As the process sees it.
    pub address: SocketAddr,
}

/// In the order of `processes`, which must share a network. `None` if none of them can be inspected.
pub fn of(processes: &[Pid]) -> Option<Vec<Listener>> {
    let inspectable = |pid: &Pid| {
        let process = Process::new(pid.as_raw()).ok()?;
        let files: Vec<_> = process.fd().ok()?.flatten().collect();
        Some((process, files))
    };
    let processes: Vec<_> = processes.iter().filter_map(inspectable).collect();
    let (any, _) = processes.first()?;
    let mut sockets = any.tcp().ok()?;
    sockets.extend(any.tcp6().unwrap_or_default());
    sockets.retain(|socket| socket.state == TcpState::Listen);

    let mut listeners = Vec::new();
    for (process, files) in &processes {
        for file in files {
            if let FDTarget::Socket(inode) = file.target
                && let Some(socket) = sockets.iter().find(|socket| socket.inode == inode)
            {
                let process = Pid::from_raw(process.pid);
                listeners.push(Listener { process, descriptor: file.fd, address: socket.local_address });
            }
        }
    }
    Some(listeners)
}

/// Each address once, for a sentence.
pub fn addresses(listeners: &[Listener]) -> String {
    const MOST: usize = 4;
    let addresses: std::collections::BTreeSet<_> = listeners.iter().map(|listener| listener.address).collect();
    addresses.iter().take(MOST).map(SocketAddr::to_string).collect::<Vec<_>>().join(" and ")
}
