//! One server that is started by hand, in a cgroup.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bourse_lab::{Browser, lasting_address};
use tempfile::NamedTempFile;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep};

use crate::cgroup::Cgroup;
use crate::programs::Programs;
use crate::workload::App;

/// Joins three groups before the server can fork, or use memory.
const JOIN: &str = r#"echo $$ >"$1" && echo $$ >"$2" && echo $$ >"$3" && shift 3 && exec "$@""#;
/// Several emulated guests may be booting on a fraction of a core.
const TIME_TO_START: Duration = Duration::from_secs(600);

/// Dropping it ends the server.
pub struct Replica {
    pub address: SocketAddr,
    process: Child,
    pub group: Cgroup,
    log: NamedTempFile,
}

impl Replica {
    pub fn start(programs: &Programs, app: &App, address: SocketAddr, group: Cgroup) -> Result<Self> {
        group.cap_memory(programs.runtime.slot_mib())?;
        let log = NamedTempFile::new_in(programs.dir())?;
        let output = File::options().append(true).open(&log)?;
        let mut command = Command::new("sh");
        command.args(["-c", JOIN, "sh"]).args(group.member_lists()).args(programs.command(app, address));
        // As bare as an instance's environment.
        command.env_clear().env("PATH", "/usr/bin:/bin");
        command.env("HOST", address.ip().to_string()).env("PORT", address.port().to_string());
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).kill_on_drop(true);
        Ok(Self { address, process: command.spawn().context("cannot run sh")?, group, log })
    }

    pub async fn until_it_answers(&mut self) -> Result<()> {
        let began = Instant::now();
        while Browser::new(self.address).get("localhost", "/").await.is_err() {
            self.check()?;
            if began.elapsed() > TIME_TO_START {
                bail!("a server does not answer: {}", self.output());
            }
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    /// Fails if the server has ended.
    pub fn check(&mut self) -> Result<()> {
        match self.process.try_wait()? {
            Some(status) => bail!("a server ended with {status}: {}", self.output()),
            None => Ok(()),
        }
    }

    fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).trim().to_owned()
    }
}

/// An address that is free, and that none of `starting` is about to take.
pub fn address_beside(starting: &[Replica]) -> Result<SocketAddr> {
    loop {
        let address = lasting_address()?;
        if starting.iter().all(|replica| replica.address != address) {
            return Ok(address);
        }
    }
}
