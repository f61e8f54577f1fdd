//! The small process above each instance, which holds its output and exit status while daemons come and go.
//!
//! The daemon runs its own binary as `bourse shim supervise DIR`, which runs `bourse shim enter DIR`, which becomes the
//! application. Their brief comes in the environment, which is never on disk; all else is in the instance's folder.

mod enter;
mod supervise;

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::sandbox::Sandbox;
use crate::runtime::{Ending, SecretEnv};

/// Locked for as long as the shim lives. Unlike a process id, that cannot come to mean another process.
const LOCK: &str = "shim.lock";
const PID: &str = "shim.pid";
const ENDING: &str = "ending";

const BRIEF: &str = "BOURSE_SHIM_BRIEF";
/// Goes before each secret's name, so that one such as `LD_PRELOAD` means nothing to a shim that is still root.
const SECRET: &str = "BOURSE_SHIM_SECRET_";

/// This path still works after an upgrade has replaced the file.
pub const OWN_BINARY: &str = "/proc/self/exe";

/// A job's exit code, so that it is not taken for a failure of the program's own.
const NOT_STARTED: i32 = 125;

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
}

/// What a shim is told beyond the launch's record.
#[derive(Serialize, Deserialize)]
pub(super) struct Brief {
    /// The `cgroup.procs` files that the application joins.
    pub cgroups: Vec<PathBuf>,
    pub sandbox: Sandbox,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let mut launch = crate::launches::load(&self.dir)?;
        let secret = |(name, value): (OsString, OsString)| {
            Some((name.to_str()?.strip_prefix(SECRET)?.to_owned(), value.into_string().ok()?))
        };
        launch.secret_env.0.extend(env::vars_os().filter_map(secret));
        match self.stage {
            Stage::Supervise => supervise::run(&launch, command(Path::new(OWN_BINARY), "enter", &self.dir)).await,
            Stage::Enter => {
                let Brief { cgroups, sandbox } = serde_json::from_str(&env::var(BRIEF)?)?;
                let Err(error) = enter::run(&launch, &cgroups, &sandbox);
                if launch.app.spec.job.is_some() {
                    eprintln!("bourse: cannot start the job: {error:#}");
                    std::process::exit(NOT_STARTED);
                }
                Err(error)
            }
        }
    }
}

fn command(bourse: &Path, stage: &str, dir: &Path) -> Command {
    let mut command = Command::new(bourse);
    command.arg0("bourse").args(["shim", stage]).arg(dir);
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

    /// Returns its process id.
    pub fn spawn(&self, bourse: &Path, brief: &Brief, secrets: &SecretEnv) -> Result<u32> {
        // The shim inherits the lock, so there is no moment at which it runs unnoticed.
        let lock = File::create(self.dir.join(LOCK))?;
        lock.lock()?;
        let mut command = tokio::process::Command::from(command(bourse, "supervise", &self.dir));
        command.env(BRIEF, serde_json::to_string(brief)?);
        command.envs(secrets.0.iter().map(|(name, value)| (format!("{SECRET}{name}"), value)));
        command.stdin(lock).stdout(Stdio::null()).stderr(File::create(self.dir.join(ENDING))?);
        command.spawn().context("cannot start a shim")?.id().context("the shim ended at once")
    }

    pub fn was_spawned(&self) -> bool {
        self.dir.join(LOCK).exists()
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
