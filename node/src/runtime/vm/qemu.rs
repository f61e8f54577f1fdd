//! A guest's process on the node.

use bourse_protocol::InstanceId;
use nix::unistd::Pid;
use procfs::process::{Process, all_processes};

use super::domain;

/// Reads all of `/proc`.
pub fn find(instance: InstanceId) -> Option<Pid> {
    let mut all = all_processes().ok()?.flatten().map(|process| Pid::from_raw(process.pid));
    all.find(|pid| runs(*pid, instance))
}

pub fn runs(pid: Pid, instance: InstanceId) -> bool {
    let identity = ["-uuid".to_owned(), domain::uuid(instance)];
    let words = Process::new(pid.as_raw()).and_then(|process| process.cmdline());
    words.is_ok_and(|words| words.windows(2).any(|pair| pair == identity))
}
