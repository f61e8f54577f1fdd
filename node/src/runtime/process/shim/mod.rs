//! The small process above each instance, which holds its output and exit status while daemons come and go.
//!
//! The daemon runs its own binary as `bourse shim supervise DIR`, which runs `bourse shim enter DIR`, which becomes the
//! application. They meet only through files in the instance's folder.

mod enter;
mod supervise;

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::runtime::Ending;

/// Locked for as long as the shim lives. Unlike a process id, that cannot come to mean another process.
const LOCK: &str = "shim.lock";
const PID: &str = "shim.pid";
const ENDING: &str = "ending";

const POLL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, clap::ValueEnum)]
enum Stage {
    Supervise,
    Enter,
}

/// The arguments of the `shim` verb.
#[derive(clap::Args)]
pub struct Args {
    stage: Stage,
    dir: PathBuf,
    /// The `cgroup.procs` files that the application joins.
    cgroups: Vec<PathBuf>,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let launch = crate::launches::load(&self.dir)?;
        match self.stage {
            Stage::Supervise => supervise::run(&launch, own_binary("enter", &self.dir, self.cgroups)).await,
            Stage::Enter => match enter::run(&launch, &self.cgroups)? {},
        }
    }
}

fn own_binary(stage: &str, dir: &Path, cgroups: impl IntoIterator<Item = PathBuf>) -> Command {
    // This path still works after an upgrade has replaced the file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("bourse").args(["shim", stage]).arg(dir).args(cgroups);
    command
}

/// The daemon's handle on a shim, which an earlier daemon may have started.
pub(super) struct Shim {
    dir: PathBuf,
}

impl Shim {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned() }
    }

    pub fn spawn(&self, cgroups: impl IntoIterator<Item = PathBuf>) -> Result<()> {
        // The shim inherits the lock, so there is no moment at which it runs unnoticed.
        let lock = File::create(self.dir.join(LOCK))?;
        lock.lock()?;
        let mut command = tokio::process::Command::from(own_binary("supervise", &self.dir, cgroups));
        command.stdin(lock).stdout(Stdio::null()).stderr(File::create(self.dir.join(ENDING))?);
        command.spawn().context("cannot start a shim")?;
        Ok(())
    }

    pub fn is_running(&self) -> bool {
        match File::open(self.dir.join(LOCK)) {
            Ok(lock) => lock.try_lock_shared().is_err(),
            Err(error) => error.kind() != std::io::ErrorKind::NotFound,
        }
    }

    /// Known once the shim can take signals.
    pub fn pid(&self) -> Option<Pid> {
        Some(Pid::from_raw(fs::read_to_string(self.dir.join(PID)).ok()?.parse().ok()?))
    }

    /// How the application ended: whatever the shim wrote to its standard error.
    pub fn ending(&self) -> Ending {
        let said = fs::read_to_string(self.dir.join(ENDING)).unwrap_or_default();
        let words = if said.is_empty() { "its shim was killed" } else { said.trim() };
        serde_json::from_str(&said).unwrap_or_else(|_| Ending::Other(words.to_owned()))
    }

    pub async fn stop(&self) {
        let mut told = false;
        while self.is_running() {
            told = told || self.pid().is_some_and(|pid| kill(pid, Signal::SIGTERM).is_ok());
            tokio::time::sleep(POLL).await;
        }
    }
}
