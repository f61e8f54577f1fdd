//! The pool server in an emulated guest.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use bourse_lab::SmallGuest;
use nix::unistd::Pid;
use procfs::process::{Process, all_processes};
use procfs::{CpuInfo, Current};
use serde_json::json;
use tokio::process::Command;

use crate::hardware::pin;
use crate::programs::MEMORY_MIB;
use crate::workload::App;

const PIN_EVERY: Duration = Duration::from_millis(500);

pub struct Guest {
    kernel: PathBuf,
    initrd: PathBuf,
    host_cpus: usize,
}

impl Guest {
    /// Puts the executable `pool` in the small guest, and the result in `dir`.
    pub async fn build(pool: &Path, dir: &Path) -> Result<Self> {
        let small = SmallGuest::find_or_build(Path::new(env!("CARGO_TARGET_TMPDIR"))).await?;
        let initrd = dir.join("initrd");
        let mut script = Command::new("bash");
        script.args(["-c", include_str!("apps/add-to-guest"), "add-to-guest"]).args([&small.initrd, pool, &initrd]);
        let output = script.output().await?;
        ensure!(output.status.success(), "cannot build a guest: {}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(Self { kernel: small.kernel, initrd, host_cpus: CpuInfo::current()?.num_cores() })
    }

    pub fn manifest(&self, app: &App) -> String {
        let (kernel, initrd, cmdline) = (json!(self.kernel), json!(self.initrd), cmdline(app));
        format!("vm = {{ kernel = {kernel}, initrd = {initrd}, cmdline = '{cmdline}', port = 80 }}")
    }

    /// QEMU by hand, with the processor and the network that a node gives its guests.
    pub fn command(&self, app: &App, address: SocketAddr) -> Vec<String> {
        let options = [
            ("-accel", "tcg,tb-size=128".to_owned()),
            ("-cpu", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt".to_owned()),
            // Room for more vCPUs changes how the emulator translates, and so what a request costs.
            ("-smp", format!("1,maxcpus={}", self.host_cpus)),
            ("-m", MEMORY_MIB.to_string()),
            ("-display", "none".to_owned()),
            ("-serial", "stdio".to_owned()),
            ("-kernel", self.kernel.display().to_string()),
            ("-initrd", self.initrd.display().to_string()),
            ("-append", format!("console=ttyS0 panic=-1 {}", cmdline(app))),
            ("-netdev", format!("user,id=net,hostfwd=tcp:{address}-:80")),
            ("-device", "virtio-net-pci,netdev=net,romfile=".to_owned()),
        ];
        let mut words = ["qemu-system-x86_64", "-nodefaults", "-no-reboot"].map(str::to_owned).to_vec();
        for (option, value) in options {
            words.extend([option.to_owned(), value]);
        }
        words
    }
}

/// A guest that is held back as it boots can fail the check of its timer, and panic. One with a single vCPU has no use
/// for the agent. The kernel passes on what it does not know as variables.
fn cmdline(app: &App) -> String {
    format!("quiet no_timer_check agent=off WORKERS={}", app.workers)
}

/// Keeps each QEMU that boots from beneath `dir` on `cores`, for ever. libvirt lets a new guest run on any core.
pub async fn keep_pinned(dir: PathBuf, cores: Vec<usize>) {
    loop {
        for process in all_processes().into_iter().flatten().flatten() {
            if boots_from(&process, &dir) {
                for thread in process.tasks().into_iter().flatten().flatten() {
                    // It may have ended.
                    let _ = pin(Pid::from_raw(thread.tid), &cores);
                }
            }
        }
        tokio::time::sleep(PIN_EVERY).await;
    }
}

fn boots_from(process: &Process, dir: &Path) -> bool {
    let words = process.cmdline().unwrap_or_default();
    words.windows(2).any(|pair| pair[0] == "-kernel" && Path::new(&pair[1]).starts_with(dir))
}
