//! A libvirtd of one's own, which shares nothing with the machine's.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::Signal;

use crate::wait_for;

const SCRIPT: &str = include_str!("../../scripts/private-libvirtd");

/// Dropping it ends the daemon and any guests that are left.
pub struct Libvirtd {
    dir: PathBuf,
    script: Child,
}

impl Libvirtd {
    /// Needs root. Any user must be able to reach `dir`, which is made.
    pub async fn start(dir: &Path) -> Result<Self> {
        fs::create_dir_all(dir)?;
        let (script, log) = (dir.join("private-libvirtd"), dir.join("log"));
        fs::write(&script, SCRIPT)?;
        let output = File::create(&log)?;
        let mut command = Command::new("bash");
        command.arg(script).arg(dir).process_group(0).stdin(Stdio::piped()).stdout(output.try_clone()?).stderr(output);
        let mut libvirtd = Self { dir: dir.to_owned(), script: command.spawn().context("cannot run bash")? };

        wait_for("libvirtd's socket", async || match libvirtd.script.try_wait()? {
            Some(_) => Ok(Err(anyhow!("cannot start a libvirtd: {}", fs::read_to_string(&log)?.trim()))),
            None => Ok(Ok(fs::metadata(libvirtd.socket()).map(drop)?)),
        })
        .await??;
        Ok(libvirtd)
    }

    pub fn uri(&self) -> String {
        format!("qemu+unix:///system?socket={}", self.socket().display())
    }

    /// For a node's `--vm-dir`.
    pub fn vm_dir(&self) -> PathBuf {
        self.dir.join("vms")
    }

    /// Signals libvirtd alone, a moment later. If that ends it, another takes over its guests.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        Ok(writeln!(self.script.stdin.as_mut().context("it has ended")?, "{signal}")?)
    }

    pub async fn virsh(&self, args: &[&str]) -> Result<String> {
        let output = tokio::process::Command::new("virsh").args(["--connect", &self.uri()]).args(args).output().await?;
        ensure!(output.status.success(), "virsh {}: {}", args.join(" "), String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?.trim().to_owned())
    }

    fn socket(&self) -> PathBuf {
        self.dir.join("run/libvirt/libvirt-sock")
    }
}

impl Drop for Libvirtd {
    fn drop(&mut self) {
        // This closes its standard input first.
        let _ = self.script.wait();
    }
}
