//! What a daemon takes of the machine.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::Daemon;

impl Daemon {
    pub fn cpu_seconds(&self) -> Result<f64> {
        let clock = nix::time::clock_getcpuclockid(self.pid())?;
        Ok(Duration::from(clock.now()?).as_secs_f64())
    }

    pub fn resident_mib(&self) -> Result<f64> {
        self.mib_of("VmRSS:")
    }

    /// Its resident memory, less the pages of the program's file.
    pub fn anonymous_mib(&self) -> Result<f64> {
        self.mib_of("RssAnon:")
    }

    /// What each of its open descriptors refers to.
    pub fn descriptors(&self) -> Result<Vec<PathBuf>> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.pid()))?
            .flatten()
            .flat_map(|fd| fs::read_link(fd.path()))
            .collect())
    }

    pub fn sockets(&self) -> Result<usize> {
        Ok(self.descriptors()?.iter().filter(|target| target.to_string_lossy().starts_with("socket:")).count())
    }

    fn mib_of(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid()))?;
        let kib = status.split_whitespace().skip_while(|word| *word != field).nth(1).context("a daemon has died")?;
        Ok(kib.parse::<f64>()? / 1024.0)
    }
}
