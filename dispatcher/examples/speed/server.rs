//! A proxy under measurement. It has the first core; the load and the backends have the others.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sched::{sched_getaffinity, sched_setaffinity};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

/// Goes before the command of a proxy.
pub const PINNED: [&str; 3] = ["taskset", "--cpu-list", "0"];

pub fn leave_the_proxys_core() -> Result<()> {
    let mut cores = sched_getaffinity(Pid::this())?;
    cores.unset(0)?;
    Ok(sched_setaffinity(Pid::this(), &cores)?)
}

#[derive(Clone)]
pub struct Server {
    pub name: String,
    pub pid: Pid,
    pub http: SocketAddr,
    pub https: SocketAddr,
}

impl Server {
    /// Of all its threads, in the kernel too.
    pub fn cpu_time(&self) -> Result<Duration> {
        Ok(clock_getcpuclockid(self.pid)?.now()?.into())
    }

    /// Of its first thread, where a dispatcher talks to the cluster.
    pub fn main_thread_time(&self) -> Result<Duration> {
        let text = std::fs::read_to_string(format!("/proc/{}/schedstat", self.pid))?;
        Ok(Duration::from_nanos(text.split(' ').next().unwrap_or_default().parse()?))
    }

    /// `VmRSS` or `VmHWM`.
    pub fn memory_mib(&self, field: &str) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid))?;
        let kib = status.split_whitespace().skip_while(|word| !word.starts_with(field)).nth(1);
        Ok(kib.context("the process has ended")?.parse::<f64>()? / 1024.0)
    }
}
