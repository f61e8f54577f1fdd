//! Stopping a server that runs behind a wrapper, such as `sh start.sh` or `npm start`.
//!
//! An engine signals only a container's first process, and the kernel kills the rest as soon as that ends. So a shell that
//! does not pass the signal on costs the server its chance to stop.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::Process;

use crate::runtime::{listeners, orphans, tree};

/// Stops all the processes beneath `first`, if `signal` to that one would not reach the server on `port`.
pub async fn stop_behind(first: Pid, port: u16, signal: Signal) {
    // Held still, it keeps the container up and takes in the orphans. A daemon that is not root may not do this.
    if wrappers(first, port).into_iter().any(|wrapper| is_deaf(wrapper, signal)) && kill(first, Signal::SIGSTOP).is_ok()
    {
        let ended = orphans::stop(first, signal).await;
        let _ = kill(first, if ended { Signal::SIGCONT } else { Signal::SIGKILL });
    }
}

/// The processes above the one that listens on `port`. If none listens, only the first is known to be above the work.
fn wrappers(first: Pid, port: u16) -> Vec<i32> {
    let rest = tree::stats_beneath(first);
    let all: Vec<_> = [first].into_iter().chain(rest.iter().map(|process| Pid::from_raw(process.pid))).collect();
    let listeners = listeners::of(&all).unwrap_or_default();
    let Some(server) = listeners.iter().find(|listener| listener.address.port() == port) else {
        return vec![first.as_raw()];
    };
    let parent = |pid: &i32| rest.iter().find(|process| process.pid == *pid).map(|process| process.ppid);
    std::iter::successors(parent(&server.process.as_raw()), parent).collect()
}

/// Whether it neither handles `signal` nor waits for it.
fn is_deaf(pid: i32, signal: Signal) -> bool {
    let Ok(process) = Process::new(pid) else { return false };
    let bit = 1 << (signal as i32 - 1);
    let handles = process.status().is_ok_and(|status| (status.sigcgt | status.sigblk) & bit != 0);
    // While an init such as tini waits for signals, it shows as blocking none.
    !handles && !process.wchan().is_ok_and(|place| place.contains("sigtimedwait"))
}
