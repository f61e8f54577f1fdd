//! A daemon as a child process.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::wait_for;

const POLL: Duration = Duration::from_millis(10);
const TIME_TO_END: Duration = Duration::from_secs(60);

/// Dropping it ends the daemon as Ctrl-C would, so that a node takes its instances with it.
pub struct Daemon {
    command: Command,
    child: Child,
    log: PathBuf,
    /// Where this run's lines begin in the log.
    log_start: usize,
    pub data_dir: PathBuf,
}

impl Daemon {
    pub(crate) fn spawn(mut command: Command, data_dir: PathBuf, log: PathBuf) -> Result<Self> {
        let output = File::options().create(true).append(true).open(&log)?;
        let log_start = output.metadata()?.len() as usize;
        // In a group of its own, so that a terminal's Ctrl-C leaves the order of stopping to the parent.
        command.process_group(0).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let child = command.spawn().with_context(|| format!("cannot run {:?}", command.get_program()))?;
        Ok(Self { command, child, log, log_start, data_dir })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    /// What it has logged since it last started.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()[self.log_start..]).into_owned()
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Waits for a line with `phrase` in it, and returns the next word.
    pub async fn word_after(&mut self, phrase: &str) -> Result<String> {
        wait_for(&format!("`{phrase}` in {}", self.log.display()), async || {
            let running = self.is_running();
            let log = self.log();
            let whole_lines = log.rsplit_once('\n').unwrap_or_default().0;
            match whole_lines.split_once(phrase) {
                Some((_, rest)) => Ok(Ok(rest.split_whitespace().next().unwrap_or_default().to_owned())),
                None if running => Err(anyhow!("so far it has:\n{log}")),
                None => Ok(Err(anyhow!("{}", log.trim()))),
            }
        })
        .await?
    }

    pub async fn address_after(&mut self, phrase: &str) -> Result<SocketAddr> {
        let word = self.word_after(phrase).await?;
        Ok(word.trim_start_matches("http://").trim_end_matches('/').parse()?)
    }

    pub async fn mesh_address(&mut self) -> Result<SocketAddr> {
        self.address_after("listening on ").await
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            let _ = kill(self.pid(), signal);
        }
    }

    /// Sends `signal` and waits for the daemon to end.
    pub fn end(&mut self, signal: Signal) {
        self.signal(signal);
        self.signal(Signal::SIGCONT);
        self.wait_while(Self::is_running);
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Runs the same command again, once the daemon has ended.
    pub fn restart(&mut self) -> Result<()> {
        self.log_start = fs::read(&self.log)?.len();
        self.child = self.command.spawn()?;
        Ok(())
    }

    fn wait_while(&mut self, condition: impl Fn(&mut Self) -> bool) {
        let began = Instant::now();
        while condition(self) && began.elapsed() < TIME_TO_END {
            std::thread::sleep(POLL);
        }
    }

    fn has_instances(&self) -> bool {
        fs::read_dir(self.data_dir.join("instances")).is_ok_and(|mut instances| instances.next().is_some())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.end(Signal::SIGINT);
        // A node that was killed left its instances running: one more run adopts them and stops them.
        if self.has_instances() && self.restart().is_ok() {
            self.wait_while(|daemon| daemon.is_running() && !daemon.log().contains("selling "));
            self.end(Signal::SIGINT);
        }
    }
}
